// Reductions among the threads of a block. The order depends only on the launch's shape, so results
// are repeatable.
#pragma once

#include "backends/cuda/primitives/scalar.cuh"

namespace oar::cuda {

struct Least {
  template <class T>
  OAR_DEVICE T operator()(T a, T b) const {
    return lesser(a, b);
  }
};

struct Add {
  template <class T>
  OAR_DEVICE T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

// The maximum, ignoring NaN.
struct Max {
  template <class T>
  OAR_DEVICE T operator()(T a, T b) const {
    return std::fmax(a, b);
  }
  template <class T>
  OAR_DEVICE Real<T> operator()(Real<T> a, Real<T> b) const {
    return std::fmax(a.raw, b.raw);
  }
};

// The value of the lane whose number differs by `lanes`, for any struct of whole words.
template <class T>
OAR_DEVICE T shuffle_xor(const T& value, int lanes) {
  struct Words {
    unsigned word[sizeof(T) / 4];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (unsigned& word : words.word) word = __shfl_xor_sync(0xffffffff, word, lanes);
  return bit_cast<T>(words);
}

// A block's threads form teams of `size`, whose members' numbers are `stride` apart. Both are
// powers of two, and the block is whole warps.
struct Team {
  int stride;
  int size;

  OAR_HOST_DEVICE bool spans_warps() const { return size > 1 && stride * size > kWarpSize; }

  // How many values the `scratch` of a reduction holds, in shared memory.
  OAR_HOST_DEVICE int scratch_count(int threads) const {
    return spans_warps() ? threads / kWarpSize * lesser(stride, kWarpSize) : 0;
  }

  // Every thread of the block calls this, and gets its team's result. `combine` is commutative.
  template <class T, class Combine>
  OAR_DEVICE T reduce(T value, Combine combine, void* scratch) const {
    const int span = stride * size;
    for (int lanes = stride; lanes < lesser(span, kWarpSize); lanes *= 2) {
      value = combine(value, shuffle_xor(value, lanes));
    }
    if (!spans_warps()) return value;
    // Each warp writes one partial result for each team that has threads in it.
    const int teams = lesser(stride, kWarpSize);
    const int lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int warp = static_cast<int>(threadIdx.x / kWarpSize);
    T* values = static_cast<T*>(scratch) + (lane & (teams - 1));
    if (lane < teams) values[warp * teams] = value;
    __syncthreads();
    const int step = greater(stride / kWarpSize, 1);
    const int warps = span / kWarpSize;
    values += (warp & ~(warps - step)) * teams;
    value = values[0];
#pragma unroll 1
    for (int other = step; other < warps; other += step) {
      value = combine(value, values[other * teams]);
    }
    __syncthreads();
    return value;
  }
};

template <class T, class Combine>
OAR_DEVICE T warp_reduce(T value, Combine combine) {
  return Team{1, kWarpSize}.reduce(value, combine, nullptr);
}

template <class T>
constexpr int block_scratch_bytes(int threads) {
  return threads / kWarpSize * static_cast<int>(sizeof(T));
}

// The block's size is a power of two.
template <class T, class Combine>
OAR_DEVICE T block_reduce(T value, Combine combine, void* scratch) {
  return Team{1, static_cast<int>(blockDim.x)}.reduce(value, combine, scratch);
}

}  // namespace oar::cuda
