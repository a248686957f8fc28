#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/top_k.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/decoding_options.h>

#include <cstring>

#include "backends/cpu/decoding/selection-inl.h"
#include "ops/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using decoding::TopK;
using Rows = std::array<StridedRow, 3>;  // by the operands' numbers

// Values are copied bit for bit, so that -0 and each NaN stay as they are.
template <int kBytes, class Index>
HWY_INLINE void write_results(const Rows& rows, const Index* chosen) {
  const auto [x, values, indices] = rows;
  for (int64_t j = 0; j < values.length; ++j) {
    const int64_t index = chosen[j];
    std::memcpy(values.data + j * values.stride * kBytes, x.data + index * x.stride * kBytes,
                kBytes);
    reinterpret_cast<int64_t*>(indices.data)[j * indices.stride] = index;
  }
}

template <class T>
void top_k(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const int64_t k = arguments.options<oar_top_k_options>().k;
  const StridedRows<3> all(
      {&arguments[TopK::kX], &arguments[TopK::kValues], &arguments[TopK::kIndices]},
      arguments.axis.value_or(0));
  const int64_t row_cost = 64 + arguments.classes() / 2 + 16 * std::min<int64_t>(k, INT32_MAX);
  sum_over_rows(call, row_cost, [&](int64_t begin, int64_t end, std::byte* workspace) HWY_ATTR {
    Selection<T> selection(k, workspace);
    all.for_each(begin, end, [&](int64_t, const Rows& rows) HWY_ATTR {
      const auto* chosen = selection.indices_of_largest(rows[TopK::kX]);
      switch (size_of(rows[TopK::kX].dtype)) {
        case 2: return write_results<2>(rows, chosen);
        case 4: return write_results<4>(rows, chosen);
        default: return write_results<8>(rows, chosen);
      }
    });
    return 0.0;
  });
}

oar_status run(const KernelCall& call) {
  needs_wide_keys(call.arguments) ? top_k<double>(call) : top_k<float>(call);
  return OAR_OK;
}

size_t workspace_bytes(const Arguments& arguments) {
  return selection_bytes(arguments, arguments.options<oar_top_k_options>().k);
}

void add_top_k(std::vector<Kernel>& kernels) {
  for (const DType dtype : kFloatTypes) {
    kernels.push_back({"top_k", dtype, LoopShape::kStrided, run, workspace_bytes});
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kTopK = OAR_FOR_EACH_TARGET(add_top_k);
}
#endif
