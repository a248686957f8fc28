#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/prepared/kernels.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/decoding/noise-inl.h"
#include "backends/cpu/matmul/kernels-inl.h"
#include "backends/cpu/prepared/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

#include "formulas/rows/logits.inc"

void round_rows(const MatrixView& weight, const prepared::Columns& columns,
                const prepared::RoundedRows& rows, int64_t first, int64_t end) {
  const auto round = rows.bits == 6 ? Codes<6>::round_rows : Codes<8>::round_rows;
  for (int64_t block = first; block < end; ++block) round(weight, columns, rows, block);
}

void bound_rows(const prepared::RoundedRows& rows, std::span<const prepared::Query> queries,
                int64_t classes, int64_t first, int64_t end) {
  const auto bound = rows.bits == 6 ? Codes<6>::bound_rows : Codes<8>::bound_rows;
  for (int64_t block = first; block < end; ++block) bound(rows, queries, classes, block);
}

template <class T>
void finish_as(const prepared::Layer& layer, const MatrixView& bias, T* products, int64_t count) {
  using V = Vec<T>;
  constexpr int64_t kChunk = 1024;
  Buffer<T, kChunk> values;
  Buffer<T, kChunk> biases;
  values.fill(0);
  biases.fill(0);
  for (int64_t first = 0; first < count; first += kChunk) {
    const int64_t length = std::min(kChunk, count - first);
    if (bias.columns != 0) read_matrix(bias.column_range(first, length), biases.data(), 0);
    std::copy_n(products + first, length, values.data());
    for (int64_t i = 0; i < length; i += V::kLanes) {
      const V x = V::load(values.data() + i) + V::load(biases.data() + i);
      const V logit = layer.softcap == 0
                          ? scaled_logit(x, V(layer.scale))
                          : capped_logit(x, V(layer.scale / layer.softcap), V(layer.softcap));
      logit.store(values.data() + i);
    }
    std::copy_n(values.data(), length, products + first);
  }
}

void finish(const prepared::Layer& layer, const MatrixView& bias, const MatrixView& products) {
  if (bias.columns == 0 && layer.scale == 1 && layer.softcap == 0) return;
  if (products.dtype == DType::kF64) {
    finish_as(layer, bias, reinterpret_cast<double*>(products.data), products.columns);
  } else {
    finish_as(layer, bias, reinterpret_cast<float*>(products.data), products.columns);
  }
}

int64_t first_not_below(const float* values, int64_t first, int64_t end, float least) {
  using V = Vec<float>;
  while (first + V::kLanes <= end && hn::AllTrue(V::Tag(), (V::load(values + first) < least).raw)) {
    first += V::kLanes;
  }
  while (first < end && values[first] < least) ++first;
  return first;
}

}  // namespace

const prepared::Kernels& prepared_kernels() {
  static constexpr prepared::Kernels kTable = {Vec<float>::kLanes, matmul_kernels, round_rows,
                                               bound_rows,         finish,         first_not_below,
                                               write_gumbel_noise};
  return kTable;
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
decltype(prepared::kKernels) prepared::kKernels = OAR_FOR_EACH_TARGET(prepared_kernels);
}  // namespace oar::cpu
#endif
