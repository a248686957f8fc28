#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/cross_entropy.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/rows/cross_entropy_rows-inl.h"
#include "ops/cross_entropy.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;

// Returns nothing if a label is out of range.
template <class T, class Operands>
std::optional<CrossEntropy> find_objective(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const auto options = arguments.options<oar_cross_entropy_options>();
  const auto rows = static_cast<double>(call.loop->count);
  const std::optional<KeptRows> kept =
      is_float(arguments[Operands::kTarget].dtype)
          ? KeptRows{rows, rows}
          : find_kept_rows<T>(call, {Operands::kTarget, Operands::kWeight});
  if (!kept) return std::nullopt;
  const std::optional<double> fixed = fixed_divisor(
      options, arguments.has(Operands::kDivisor) ? &arguments[Operands::kDivisor] : nullptr);
  return CrossEntropy{options.z_loss, Denominator::of(fixed.value_or(kept->weight)),
                      Denominator::of(fixed.value_or(kept->count))};
}

template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const KernelCall& call, const CrossEntropy& objective)
      : call_(call),
        objective_(objective),
        rows_(call, call.arguments.options<oar_cross_entropy_options>(), Forward::kLogits,
              {Forward::kTarget, Forward::kWeight}),
        softmax_(call, Forward::kSoftmax),
        gradient_(call, Forward::kGradLogits) {}

  void measure(const Tile& tile) {
    rows_.start(tile);
    if (rows_.all_ignored() && !softmax_) return rows_.clear_stats();
    rows_.measure(tile, gradient_ ? &gradient_ : nullptr, [](const Panel&, Matrix<T>) {});
  }
  RowStats stats_of(int row) const { return rows_.stats_of(row); }
  void adopt(const Tile& tile, const MergedStats& stats) { rows_.adopt(tile, stats.whole); }

  double finish(const Tile& tile) {
    if (softmax_) rows_.write_softmax(tile, softmax_);
    if (gradient_) {
      rows_.find_slopes(objective_, [](int /*row*/) { return 1.0; });
      rows_.write_gradient(tile, nullptr, gradient_);
    }
    if (!tile.is_first_part()) return 0;
    PerRow<T> loss;
    loss.set(
        tile.rows(),
        [objective = objective_](auto... stats) OAR_LAMBDA { return objective.value(stats...); },
        rows_.softmax, rows_.target_weight, rows_.target_gap);
    rows_.zero_ignored(loss);
    if (call_.arguments.has(Forward::kStats)) {
      rows_.zero_ignored(rows_.softmax.max);
      rows_.zero_ignored(rows_.softmax.log_sum);
      write_rows(rows_.softmax.max, call_, Forward::kStats, tile, 0);
      write_rows(rows_.softmax.log_sum, call_, Forward::kStats, tile, 1);
    }
    if (call_.arguments.reduction() != OAR_REDUCTION_NONE) return sum_of(loss.data(), tile.rows());
    write_rows(loss, call_, Forward::kLoss, tile);
    return 0;
  }

 private:
  const KernelCall& call_;
  CrossEntropy objective_;
  CrossEntropyRows<T> rows_;
  Operand<T> softmax_;
  Operand<T> gradient_;
};

template <class T, bool kFromSoftmax>
class BackwardWorker {
 public:
  BackwardWorker(const KernelCall& call, const CrossEntropy& objective)
      : call_(call),
        objective_(objective),
        rows_(call, call.arguments.options<oar_cross_entropy_options>(), Backward::kLogits,
              {Backward::kTarget, Backward::kWeight}),
        softmax_upstream_(call, Backward::kSoftmaxUpstream),
        gradient_(call, Backward::kGradLogits),
        target_gradient_(call, Backward::kGradTarget) {}

  void measure(const Tile& tile) {
    rows_.start(tile);
    rows_.clear_stats();
    const bool needs_softmax = softmax_upstream_ || !rows_.all_ignored();
    if (!kFromSoftmax && needs_softmax && !uses_saved_stats()) rows_.measure_softmax(tile);
    if (!gradient_) return;
    rows_.find_target_weight(tile);
    if (softmax_upstream_) rows_.measure_softmax_upstream(tile, softmax_upstream_);
  }
  RowStats stats_of(int row) const { return rows_.stats_of(row); }
  void adopt(const Tile& tile, const MergedStats& stats) { rows_.adopt(tile, stats.whole); }

  void finish(const Tile& tile) {
    if (uses_saved_stats()) {
      read_rows(call_, Backward::kStats, tile, rows_.softmax.max, 0);
      read_rows(call_, Backward::kStats, tile, rows_.softmax.log_sum, 1);
    }
    if (call_.arguments.reduction() == OAR_REDUCTION_NONE) {
      PerRow<T> upstream;
      read_rows(call_, Backward::kUpstream, tile, upstream);
      rows_.find_slopes(objective_, [&](int row) OAR_LAMBDA { return upstream.vector(row); });
    } else {
      const double upstream = scalar_of(call_.arguments[Backward::kUpstream]);
      rows_.find_slopes(objective_, [upstream](int /*row*/) { return upstream; });
    }
    if constexpr (!kFromSoftmax) {
      if (target_gradient_) rows_.write_target_gradient(tile, target_gradient_);
    }
    if (gradient_) {
      rows_.write_gradient(tile, softmax_upstream_ ? &softmax_upstream_ : nullptr, gradient_);
    }
  }

 private:
  // Saved statistics are 0 for ignored rows, through which the softmax's gradient still flows.
  bool uses_saved_stats() const {
    return call_.arguments.has(Backward::kStats) && (kFromSoftmax || !softmax_upstream_);
  }

  const KernelCall& call_;
  CrossEntropy objective_;
  CrossEntropyRows<T, kFromSoftmax> rows_;
  Operand<T> softmax_upstream_;
  Operand<T> gradient_;
  Operand<T> target_gradient_;
};

template <class T>
oar_status forward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const std::optional<CrossEntropy> objective = find_objective<T, Forward>(call);
  if (!objective) return OAR_OUT_OF_RANGE;
  const double sum = sum_over_tiles<ForwardWorker<T>>(call, *objective);
  if (call.arguments.reduction() != OAR_REDUCTION_NONE) {
    const Tensor& loss = call.arguments[Forward::kLoss];
    store_element(loss.data, loss.dtype, sum / objective->denominator.value);
  }
  return OAR_OK;
}

template <class T, bool kFromSoftmax>
oar_status backward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const std::optional<CrossEntropy> objective = find_objective<T, Backward>(call);
  if (!objective) return OAR_OUT_OF_RANGE;
  sum_over_tiles<BackwardWorker<T, kFromSoftmax>>(call, *objective);
  return OAR_OK;
}

void add_cross_entropy(std::vector<Kernel>& kernels) {
  add_rows(kernels, "cross_entropy", forward<float>, forward<double>);
  add_rows(kernels, "cross_entropy_grad", backward<float, false>, backward<double, false>);
  add_rows(kernels, "cross_entropy_grad_from_softmax", backward<float, true>,
           backward<double, true>);
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kCrossEntropy = OAR_FOR_EACH_TARGET(add_cross_entropy);
}
#endif
