#pragma once

#include <cuda_runtime.h>

#include <string>

namespace emulator {

// Of the threads that can run, and of the blocks. A correct kernel gives the same bits in each.
enum class Order : uint8_t { kForwards, kBackwards, kShuffled };

struct Shape {
  unsigned blocks;
  unsigned threads;
  unsigned cluster;
  size_t shared_bytes;
};

// Returns what went wrong, or nothing. One grid runs at a time.
std::string run_grid(const Kernel& kernel, const Shape& shape, Order order);

using Observer = void (*)(const Shape&);

}  // namespace emulator

// Shows a test each launch from now on.
extern "C" [[gnu::visibility("default")]] void oar_emulator_observe(emulator::Observer observer);
