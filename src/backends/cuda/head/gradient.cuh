// How a segment's gradient gets into the chunk's.
#pragma once

#include "backends/cuda/head/segment.cuh"

namespace oar::cuda::head {

// `x` are the logits before the transform.
template <class T>
OAR_DEVICE void chain_cap(const Transform<T>& transform, const Lane<T>& x, Lane<T>& g) {
  if (!transform.caps()) return;
#pragma unroll
  for (int i = 0; i < kLaneClasses; ++i) g[i] = weighted(cap_slope(x[i], transform.gain), g[i]);
}

// The maximum of integers repeats, whatever the order.
OAR_DEVICE void raise_peak(const Lane<float>& g, unsigned* peak) {
  Real<float> largest = 0;
#pragma unroll
  for (const Real<float> value : g) {
    largest = Max{}(largest, zero_if(abs(value) == kInfinity, abs(value)));
  }
  const unsigned bits = bits_of(warp_reduce(largest, Max{}));
  if (lane_number() == 0 && bits > *static_cast<volatile unsigned*>(peak)) atomicMax(peak, bits);
}

// Most gradients are far below float16's range. A power of two brings the largest to its top.
OAR_DEVICE void scale_for_half(Lane<float>& g, unsigned peak, const Place& place,
                               Factors& factors) {
  constexpr unsigned kBias = 127;
  constexpr unsigned kTop = 14;
  const unsigned exponent = lesser(2 * kBias + kTop - (peak >> 23), 2 * kBias - 1);
  const Real<float> scale = bit_cast<float>(exponent << 23);
#pragma unroll
  for (Real<float>& value : g) value = value * scale;
  if (place.number != 0 || lane_number() != 0) return;
  factors = {bit_cast<float>((2 * kBias - exponent) << 23), 0, 1};
}

template <class T>
OAR_DEVICE void write_gradient(const Scratch& scratch, const Chunk& chunk, const Place& place,
                               [[maybe_unused]] bool only_peak, Lane<T>& g) {
  const LogitsGradient& out = chunk.gradient;
  if constexpr (std::is_same_v<T, float>) {
    if (only_peak) return raise_peak(g, &scratch.totals->peak);
    if (out.dtype() == DType::kBF16) {
      return place.store(out.at<__nv_bfloat16>(place.token, place.start), g);
    }
    if (out.dtype() == DType::kF16) {
      scale_for_half(g, scratch.totals->peak, place, *chunk.factors);
      return place.store(out.at<__half>(place.token, place.start), g);
    }
  }
  place.store(out.at<T>(place.token, place.start), g);
}

// Calls sweep(only_peak). A float16 gradient is made twice, since its scale must be known first.
template <class Sweep>
void in_gradient_sweeps(const Chunk& chunk, Sweep sweep) {
  if (chunk.gradient.dtype() == DType::kF16) sweep(true);
  sweep(false);
}

}  // namespace oar::cuda::head
