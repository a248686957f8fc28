// Runs a grid's threads. The one that was woken last goes first, so a warp gets as far ahead of the
// others as its barriers let it.
#include "grid.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "fibre.h"

dim3 threadIdx;
dim3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace emulator {
namespace {

constexpr unsigned kWarpSize = 32;
constexpr int kNaNByte = 0xff;  // in every float type

struct Thread;

struct Barrier {
  std::vector<Thread*> waiting;
  int site = 0;
};

struct Warp {
  Barrier barrier;
  // A lane may reach the next shuffle before the others have read this one.
  std::array<std::array<uint64_t, kWarpSize>, 2> values = {};
};

struct Block {
  unsigned index = 0;
  unsigned live_threads = 0;
  std::unique_ptr<char[]> shared;
  Barrier barrier;
  std::vector<Warp> warps;
};

struct Copy {
  void* to;
  const void* from;
  int bytes;
};

struct Thread {
  Block* block = nullptr;
  unsigned index = 0;
  unsigned shuffles = 0;
  Fibre* fibre = nullptr;
  const char* waits_at = nullptr;
  std::vector<Copy> copies;  // they land as late as they may
};

struct Grid {
  const Kernel& kernel;
  Shape shape;
  Order order;
  std::vector<Block> blocks = std::vector<Block>(shape.cluster);
  std::vector<Thread> threads = std::vector<Thread>(size_t{shape.cluster} * shape.threads);
  std::vector<Thread*> ready = {};  // the last is next
  Barrier cluster_barrier = {};
  std::string failure = {};
};

Grid* grid = nullptr;
Thread* current = nullptr;
std::deque<Fibre> fibres;
std::vector<Fibre*> idle_fibres;
std::minstd_rand shuffler;  // NOLINT(bugprone-random-generator-seed): every run is the same

// Leaves the one that goes first at the end.
template <class T>
void arrange(std::vector<T>& items) {
  if (grid->order == Order::kShuffled) return std::shuffle(items.begin(), items.end(), shuffler);
  if (!std::ranges::is_sorted(items)) std::ranges::sort(items);
  if (grid->order == Order::kForwards) std::ranges::reverse(items);
}

void note_failure(const Thread& thread, const char* reason, const char* detail = "") {
  grid->failure = "thread " + std::to_string(thread.index) + " of block " +
                  std::to_string(thread.block->index) + " " + reason + detail;
}

// A thread that fails is never resumed.
void require(bool condition, const char* reason) {
  if (condition) return;
  note_failure(*current, reason);
  current->fibre->yield();
}

void wait_at(Barrier& barrier, size_t members, const char* name, int site) {
  require(barrier.waiting.empty() || barrier.site == site,
          "waits at another barrier or shuffle than the threads before it");
  barrier.site = site;
  barrier.waiting.push_back(current);
  current->waits_at = name;
  if (barrier.waiting.size() == members) {
    arrange(barrier.waiting);
    grid->ready.insert(grid->ready.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
  }
  current->fibre->yield();
}

Warp& own_warp(unsigned mask) {
  require(mask == 0xffffffff, "names part of a warp, which is not emulated");
  return current->block->warps[current->index / kWarpSize];
}

void run_thread() {
  grid->kernel.run_thread(grid->kernel.arguments);
  require(current->copies.empty(), "ends without waiting for its copies");
  // A block that has ended has no memory for the rest of its cluster to read.
  if (--current->block->live_threads == 0) current->block->shared.reset();
  Fibre* fibre = std::exchange(current->fibre, nullptr);
  idle_fibres.push_back(fibre);
  fibre->yield();
}

Fibre* fresh_fibre() {
  if (idle_fibres.empty()) idle_fibres.push_back(&fibres.emplace_back());
  Fibre* fibre = idle_fibres.back();
  idle_fibres.pop_back();
  fibre->restart(run_thread);
  return fibre;
}

void start_cluster(unsigned cluster) {
  const Shape& shape = grid->shape;
  Thread* thread = grid->threads.data();
  for (unsigned rank = 0; rank < shape.cluster; ++rank) {
    Block& block = grid->blocks[rank];
    block.index = cluster * shape.cluster + rank;
    block.live_threads = shape.threads;
    block.shared = std::make_unique<char[]>(shape.shared_bytes);
    std::memset(block.shared.get(), kNaNByte, shape.shared_bytes);
    block.warps.resize((shape.threads + kWarpSize - 1) / kWarpSize);
    for (unsigned index = 0; index < shape.threads; ++index, ++thread) {
      thread->block = &block;
      thread->index = index;
      thread->shuffles = 0;
      grid->ready.push_back(thread);
    }
  }
  arrange(grid->ready);
}

void run_cluster(unsigned cluster) {
  start_cluster(cluster);
  while (!grid->ready.empty() && grid->failure.empty()) {
    current = grid->ready.back();
    grid->ready.pop_back();
    threadIdx.x = current->index;
    blockIdx.x = current->block->index;
    if (current->fibre == nullptr) current->fibre = fresh_fibre();
    current->fibre->resume();
  }
  for (const Thread& thread : grid->threads) {
    if (thread.fibre == nullptr) continue;
    idle_fibres.push_back(thread.fibre);
    if (grid->failure.empty()) note_failure(thread, "is in a deadlock at ", thread.waits_at);
  }
}

}  // namespace

std::string run_grid(const Kernel& kernel, const Shape& shape, Order order) {
  Grid state = {kernel, shape, order};
  grid = &state;
  gridDim.x = shape.blocks;
  blockDim.x = shape.threads;
  std::vector<unsigned> clusters(shape.blocks / shape.cluster);
  std::iota(clusters.begin(), clusters.end(), 0U);
  arrange(clusters);
  for (; !clusters.empty() && state.failure.empty(); clusters.pop_back()) {
    run_cluster(clusters.back());
  }
  grid = nullptr;
  return state.failure;
}

char* shared_memory() { return current->block->shared.get(); }

void require_aligned(const void* address, int bytes) {
  require(reinterpret_cast<uintptr_t>(address) % bytes == 0, "uses a misaligned address");
}

void start_copy(void* shared, const void* global, int bytes) {
  require_aligned(shared, bytes);
  require_aligned(global, bytes);
  const auto offset = static_cast<size_t>(static_cast<char*>(shared) - shared_memory());
  require(offset < grid->shape.shared_bytes && offset + bytes <= grid->shape.shared_bytes,
          "copies to an address outside its shared memory");
  current->copies.push_back({shared, global, bytes});
}

// This file is not instrumented, but the sanitiser checks the memmove that a variable size makes.
void wait_for_copies() {
  for (const Copy& copy : current->copies) std::memmove(copy.to, copy.from, copy.bytes);
  current->copies.clear();
}

void sync_cluster() { wait_at(grid->cluster_barrier, grid->threads.size(), "sync_cluster", 0); }

const void* in_cluster_block(const void* shared, int block) {
  require(static_cast<unsigned>(block) < grid->shape.cluster, "names a block outside its cluster");
  const char* other = grid->blocks[block].shared.get();
  require(other != nullptr, "reads the shared memory of a block that has ended");
  return other + (static_cast<const char*>(shared) - shared_memory());
}

uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane) {
  Warp& warp = own_warp(mask);
  auto& values = warp.values[current->shuffles++ % 2];
  values[current->index % kWarpSize] = value;
  wait_at(warp.barrier, kWarpSize, "a shuffle", 0);
  return values[source_lane];
}

}  // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.

void __syncthreads(int line) {
  emulator::wait_at(emulator::current->block->barrier, blockDim.x, "__syncthreads", line);
}

void __syncwarp(unsigned mask) {
  emulator::wait_at(emulator::own_warp(mask).barrier, emulator::kWarpSize, "__syncwarp", 1);
}

// NOLINTEND(bugprone-reserved-identifier)
