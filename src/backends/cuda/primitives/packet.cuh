// Converts between values and packets, the 128-bit units in which kernels load and store.
#pragma once

#include "backends/cuda/primitives/element.cuh"
#include "backends/cuda/primitives/scalar.cuh"

namespace oar::cuda {

template <class T, int kCount>
struct Array {
  T at[kCount];

  friend OAR_DEVICE Array operator+(Array a, const Array& b) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) a.at[i] = a.at[i] + b.at[i];
    return a;
  }
};

template <class S>
inline constexpr int kPacketSize = kPacketBytes / sizeof(S);

template <class S>
using Unpacked = Array<Compute<S>, kPacketSize<S>>;

template <class S>
OAR_DEVICE Unpacked<S> unpack(Packet packet) {
  if constexpr (sizeof(S) > 2) {
    return bit_cast<Unpacked<S>>(packet);
  } else {
    const auto words = bit_cast<Array<uint32_t, 4>>(packet);
    Unpacked<S> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = words.at[i];
      if constexpr (std::is_same_v<S, __half>) {
        values.at[2 * i] = widen(bit_cast<S>(static_cast<uint16_t>(word)));
        values.at[2 * i + 1] = widen(bit_cast<S>(static_cast<uint16_t>(word >> 16)));
      } else {
        values.at[2 * i] = bit_cast<float>(word << 16);
        values.at[2 * i + 1] = bit_cast<float>(word & 0xffff0000);
      }
    }
    return values;
  }
}

template <class S>
OAR_DEVICE Packet pack(const Unpacked<S>& values) {
  if constexpr (sizeof(S) > 2) {
    return bit_cast<Packet>(values);
  } else {
    Array<uint32_t, 4> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float low = values.at[2 * i];
      const float high = values.at[2 * i + 1];
      if constexpr (std::is_same_v<S, __half>) {
        words.at[i] = bit_cast<uint32_t>(__floats2half2_rn(low, high));
      } else {
        words.at[i] = bit_cast<uint32_t>(__floats2bfloat162_rn(low, high));
      }
    }
    return bit_cast<Packet>(words);
  }
}

}  // namespace oar::cuda
