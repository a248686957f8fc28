// What the schedules of a product share: how they cut the depth (the shared dimension) into blocks,
// and how they read a block of the left factor.
//
// An element of the result is the sum of its blocks, in order. Each block is summed apart, from 0
// and in order of depth, which rounds less than one long chain of additions would. The blocks
// depend only on the depth, so neither the schedule, the batch nor the thread count changes a bit.
//
// The schedules are templates over an `Instruction`, which adds products to a vector of sums. What
// one lane takes from a factor is a "word": one number, or two bfloat16 that are neighbours in
// depth. A word is as wide as a sum, and is moved around as one. An Instruction has these members:
//
//   Sum, kInput, kTerms   the type of the sums, that of the factors, and how many are in a word
//   add_products(words, word, sums)  multiplies a vector of words by one word
//   read_rows(from, to, stride)      converts a matrix into a line of words for each row
//   read_columns(from, to, stride)   the same words, transposed
//
// If the depth is odd, those two fill the last word up with 0, as packing does for the right
// factor.
#if defined(OAR_CPU_MATMUL_BLOCKS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_MATMUL_BLOCKS_INL_H_
#undef OAR_CPU_MATMUL_BLOCKS_INL_H_
#else
#define OAR_CPU_MATMUL_BLOCKS_INL_H_
#endif

#include <cstring>

#include "backends/cpu/matmul/kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Reads a word as bytes, since it may have been written as two bfloat16.
template <class T>
HWY_INLINE T word_at(const T* address) {
  T word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

template <class Instruction>
struct Blocks {
  using T = typename Instruction::Sum;
  static constexpr int kTerms = Instruction::kTerms;
  static constexpr int kLineWords = kCacheLine / sizeof(T);
  // The most words in a block. That many rows of a strip fit in the L1 cache.
  static constexpr int kWords = (24 << 10) / sizeof(T) / std::max(kStrip<T>, 16);
  // For a buffer of a block's rows. The extra cache line keeps them in different cache sets.
  static constexpr int kStride = kWords + kLineWords;
  // A block's depth is a multiple of this, so that it starts at the edge of a strip, and is a whole
  // number of cache lines in any dtype.
  static constexpr int kDepthUnit = 32;
  static_assert(kDepthUnit % kStrip<T> == 0 && kWords * kTerms % kDepthUnit == 0);

  // The depth of every block but the last.
  static int64_t depth_step(int64_t depth) {
    depth = std::max<int64_t>(depth, 1);
    return round_up(ceil_div(depth, ceil_div(depth, kWords * kTerms)), kDepthUnit);
  }
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
