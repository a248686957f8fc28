// Times the matrix product under the language-model head, alone: [M, K] times the transpose of
// [N, K], in float32 or bfloat16, packing included. Prints the median, in seconds.
//
// OARLOCK_NUM_THREADS and OARLOCK_CPU_ISA apply.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <random>
#include <vector>

#include "backends/cpu/backend.h"
#include "backends/cpu/matmul/kernels.h"
#include "platform/thread_pool.h"

namespace {

using oar::cpu::MatrixView;
using oar::cpu::matmul::Format;

const Format& default_format(oar::DType dtype) {
  const std::string name = oar::cpu::backend().providers.front().name;
  size_t target = 0;
  while (oar::cpu::kTargets.at(target).name != name) ++target;
  return oar::cpu::matmul::kKernels.at(target)().format_for(dtype, dtype, dtype);
}

// Random numbers, on huge pages as the head's workspace is.
class Memory {
 public:
  Memory(oar::DType dtype, int64_t bytes) {
    constexpr int64_t kHugePage = 2 << 20;
    bytes = oar::round_up(bytes, kHugePage);
    memory_.reset(static_cast<std::byte*>(std::aligned_alloc(kHugePage, bytes)));
    if (memory_ == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(data(), bytes, MADV_HUGEPAGE);
#endif
    std::minstd_rand random(bytes);
    for (int64_t at = 0; at < kHugePage; at += size_of(dtype)) {
      store_element(data() + at, dtype, static_cast<double>(random()) * 0x1p-30 - 1);
    }
    for (int64_t at = kHugePage; at < bytes; at += kHugePage) {
      std::copy_n(data(), kHugePage, data() + at);
    }
  }

  std::byte* data() const { return memory_.get(); }

 private:
  std::unique_ptr<std::byte, decltype(&std::free)> memory_ = {nullptr, std::free};
};

double median_seconds(oar::DType dtype, int64_t m, int64_t n, int64_t k, int64_t runs) {
  const Format& format = default_format(dtype);
  const oar_executor executor = oar::pool_executor();
  const std::array<Memory, 4> memory = {
      {{dtype, m * k * size_of(dtype)},
       {dtype, n * k * size_of(dtype)},
       {format.input, format.packed_bytes(k, m)},
       {format.sum, n * oar::round_up(m, format.strip) * size_of(format.sum)}}};
  const MatrixView input = {memory[0].data(), dtype, m, k, k, 1};
  const MatrixView weight = {memory[1].data(), dtype, n, k, k, 1};
  const MatrixView packed = format.packed_view(memory[2].data(), k, m);
  const MatrixView result = MatrixView::in_strips(memory[3].data(), format.sum, n, m, format.strip);
  std::vector<double> seconds;
  for (int64_t run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    format.pack(input.transposed(), packed);
    format.multiply(executor, weight, packed, result, oar::Store::kOverwrite);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  const bool narrow = argc > 1 && argv[argc - 1] == std::string_view("bfloat16");
  std::vector<int64_t> numbers;
  for (int i = 1; i < argc - (narrow ? 1 : 0); ++i) {
    numbers.push_back(std::strtoll(argv[i], nullptr, 10));
  }
  if (numbers.size() == 3) numbers.push_back(5);
  if (numbers.size() != 4 || std::ranges::min(numbers) < 1) {
    std::cerr << "usage: bench_product M N K [RUNS] [bfloat16], with positive numbers\n";
    return 2;
  }
  const oar::DType dtype = narrow ? oar::DType::kBF16 : oar::DType::kF32;
  std::cout << median_seconds(dtype, numbers[0], numbers[1], numbers[2], numbers[3]) << '\n';
} catch (const std::exception& error) {
  std::cerr << "bench_product: " << error.what() << '\n';
  return 1;
}
