// Times the matrix product under the language-model head, alone: [M, K] times the transpose of
// [N, K], in float32, packing included. Prints the median, in seconds.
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

const Format& default_format() {
  const std::string name = oar::cpu::backend().providers.front().name;
  size_t target = 0;
  while (oar::cpu::kTargets.at(target).name != name) ++target;
  constexpr oar::DType kF32 = oar::DType::kF32;
  return oar::cpu::matmul::kKernels.at(target)().format_for(kF32, kF32, kF32);
}

// Random numbers, on huge pages as the head's workspace is.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, int64_t strip = 0) {
    constexpr int64_t kHugePage = 2 << 20;
    const int64_t elements = rows * (strip != 0 ? oar::round_up(columns, strip) : columns);
    const int64_t bytes = oar::round_up(elements * int64_t{sizeof(float)}, kHugePage);
    memory_.reset(static_cast<float*>(std::aligned_alloc(kHugePage, bytes)));
    if (memory_ == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(memory_.get(), bytes, MADV_HUGEPAGE);
#endif
    std::minstd_rand random(rows + columns);
    std::generate_n(memory_.get(), elements,
                    [&] { return static_cast<float>(random()) * 0x1p-30F - 1; });
    view_ = {reinterpret_cast<std::byte*>(memory_.get()),
             oar::DType::kF32,
             rows,
             columns,
             strip != 0 ? strip : columns,
             1,
             strip,
             rows * strip};
  }

  const MatrixView& view() const { return view_; }

 private:
  std::unique_ptr<float, decltype(&std::free)> memory_ = {nullptr, std::free};
  MatrixView view_;
};

double median_seconds(int64_t m, int64_t n, int64_t k, int64_t runs) {
  const Format& format = default_format();
  const oar_executor executor = oar::pool_executor();
  const Matrix input(m, k);
  const Matrix weight(n, k);
  const Matrix packed(k, m, format.strip);
  const Matrix result(n, m, format.strip);
  std::vector<double> seconds;
  for (int64_t run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    format.pack(input.view().transposed(), packed.view());
    format.multiply(executor, weight.view(), packed.view(), result.view(), oar::Store::kOverwrite);
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<int64_t> numbers;
  for (int i = 1; i < argc; ++i) numbers.push_back(std::strtoll(argv[i], nullptr, 10));
  if (numbers.size() == 3) numbers.push_back(5);
  if (numbers.size() != 4 || std::ranges::min(numbers) < 1) {
    std::cerr << "usage: bench_product M N K [RUNS], all positive\n";
    return 2;
  }
  std::cout << median_seconds(numbers[0], numbers[1], numbers[2], numbers[3]) << '\n';
} catch (const std::exception& error) {
  std::cerr << "bench_product: " << error.what() << '\n';
  return 1;
}
