#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/head/kernels.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/head/differentiate-inl.h"
#include "backends/cpu/head/measure-inl.h"
#include "backends/cpu/head/objective.h"
#include "backends/cpu/head/rounding-inl.h"
#include "backends/cpu/head/sparse-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr head::Engine kEngine = {.dtype = kDTypeOf<T>,
                                  .strip = kStrip<T>,
                                  .lanes = Vec<T>::kLanes,
                                  .matmul = matmul_kernels,
                                  .copy = copy_matrix<T>,
                                  .measure = Measurer<T>::measure,
                                  .compare = Measurer<T>::compare,
                                  .differentiate = Differentiator<T>::differentiate,
                                  .sum_rounding_errors = sum_rounding_errors,
                                  .sample = Sparse<T>::sample,
                                  .add_by_class = Sparse<T>::add_by_class,
                                  .add_by_token = Sparse<T>::add_by_token,
                                  .add_multiple = Sparse<T>::add_multiple};

const head::Engine& engine_for(DType dtype) {
  return dtype == DType::kF64 ? kEngine<double> : kEngine<float>;
}

template <const head::Op& kOp>
oar_status run(const KernelCall& call) {
  kOp.run(call, engine_for(call.arguments.primary().dtype));
  return OAR_OK;
}

template <const head::Op& kOp>
size_t workspace_bytes(const Arguments& arguments) {
  return kOp.workspace_bytes(arguments, engine_for(arguments.primary().dtype));
}

template <const head::Op& kOp>
void add_pair(std::vector<Kernel>& kernels, std::string_view forward, std::string_view backward) {
  for (const std::string_view op : {forward, backward}) {
    for (const DType dtype : kFloatTypes) {
      kernels.push_back({op, dtype, LoopShape::kStrided, run<kOp>, workspace_bytes<kOp>});
    }
  }
}

void add_head(std::vector<Kernel>& kernels) {
  add_pair<head::kLinearCrossEntropy>(kernels, "linear_cross_entropy", "linear_cross_entropy_grad");
  add_pair<head::kTokenScores>(kernels, "token_scores", "token_scores_grad");
  add_pair<head::kTokenStatistics>(kernels, "token_statistics", "token_statistics_grad");
  add_pair<head::kLinearKlDiv>(kernels, "linear_kl_div", "linear_kl_div_grad");
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kHead = OAR_FOR_EACH_TARGET(add_head);
}  // namespace oar::cpu
#endif
