// Finds the k-th largest value of a row by radix selection: a histogram of the highest byte tells
// which bin holds it, a histogram of the next byte within that bin narrows it down, and so on.
#pragma once

#include "backends/cuda/decoding/rows.cuh"
#include "backends/cuda/primitives/reduce.cuh"

namespace oar::cuda {

// An unsigned integer that sorts as a value does, with NaN highest and both zeros equal.
template <class T>
using Key = typename Real<T>::Bits;

template <class T>
inline constexpr Key<T> kKeyOfZero = Key<T>{1} << (8 * sizeof(T) - 1);

template <class T>
OAR_DEVICE Key<T> key_of(T value) {
  const Key<T> magnitude = bit_cast<Key<T>>(std::isnan(value) ? T(kNaN) : std::fabs(value));
  return value < 0 ? kKeyOfZero<T> - magnitude : kKeyOfZero<T> + magnitude;
}

// Any key below that of -inf also gives -inf.
template <class T>
OAR_DEVICE T value_of_key(Key<T> key) {
  if (key >= kKeyOfZero<T>) return bit_cast<T>(key - kKeyOfZero<T>);
  return -bit_cast<T>(lesser(kKeyOfZero<T> - key, bit_cast<Key<T>>(T(kInfinity))));
}

// A class, in the order of `top_k`.
template <class T>
struct Entry {
  Key<T> key;
  Key<T> index;

  OAR_DEVICE bool precedes(const Entry& other) const {
    return key > other.key || (key == other.key && index < other.index);
  }
};

// In shared memory.
struct alignas(16) Histogram {
  static constexpr int kBins = 256;

  unsigned bins[kBins];
  // The bin that holds the key which is looked for, its count, and the count of all higher bins.
  unsigned chosen;
  unsigned inside;
  unsigned above;
};

// The k largest keys are those above `floor`, and `ties` of those that equal it. If `ties` is 0,
// they are simply all that are not below it.
template <class Bits>
struct Cut {
  Bits floor;
  unsigned ties;
};

// The first warp calls this. Each lane takes a few bins, from the top down.
OAR_DEVICE void choose_bin(Histogram& histogram, unsigned k) {
  constexpr int kEach = Histogram::kBins / kWarpSize;
  const unsigned lane = threadIdx.x;
  unsigned bin = Histogram::kBins - 1 - lane * kEach;
  unsigned own = 0;
  for (int i = 0; i < kEach; ++i) own += histogram.bins[bin - i];
  unsigned through = own;
  for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
    const unsigned earlier = __shfl_sync(0xffffffff, through, (lane - distance) % kWarpSize);
    if (lane >= distance) through += earlier;
  }
  unsigned above = through - own;
  if (above >= k || through < k) return;
  while (above + histogram.bins[bin] < k) above += histogram.bins[bin--];
  histogram.chosen = bin;
  histogram.inside = histogram.bins[bin];
  histogram.above = above;
}

// The whole block calls this. `key_at(j, key)` sets a class's key, and returns whether the class
// takes part. Only the bytes from `high_byte` down to `low_byte` may be other than 0.
template <class Bits, class KeyAt>
OAR_DEVICE Cut<Bits> radix_select(int classes, unsigned k, int high_byte, int low_byte,
                                  Histogram& histogram, KeyAt key_at) {
  const int threads = static_cast<int>(blockDim.x);
  Bits prefix = 0;
  Bits mask = 0;
#pragma unroll 1
  for (int shift = 8 * high_byte; shift >= 8 * low_byte; shift -= 8) {
    for (int bin = static_cast<int>(threadIdx.x); bin < Histogram::kBins; bin += threads) {
      histogram.bins[bin] = 0;
    }
    __syncthreads();
    for (int j = static_cast<int>(threadIdx.x); j < classes; j += threads) {
      Bits key = 0;
      if (key_at(j, key) && (key & mask) == prefix)
        atomicAdd(&histogram.bins[key >> shift & 255], 1U);
    }
    __syncthreads();
    if (threadIdx.x < kWarpSize) choose_bin(histogram, k);
    __syncthreads();
    prefix |= Bits{histogram.chosen} << shift;
    mask |= Bits{255} << shift;
    k -= histogram.above;
    if (k == histogram.inside) return {prefix, 0};
  }
  return {prefix, k};
}

template <class T>
OAR_DEVICE Cut<Key<T>> cut_at_kth_largest(const StridedRow& row, int classes, int k,
                                          Histogram& histogram) {
  // The keys of 16-bit values end in zeros.
  const int low_byte = row.dtype == DType::kBF16 ? 2 : (row.dtype == DType::kF16 ? 1 : 0);
  return radix_select<Key<T>>(classes, k, sizeof(T) - 1, low_byte, histogram,
                              [&](int j, Key<T>& key) {
                                key = key_of(row.load<T>(j));
                                return true;
                              });
}

}  // namespace oar::cuda
