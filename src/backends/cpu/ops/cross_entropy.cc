#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/cross_entropy.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include "backends/cpu/rows/cross_entropy_rows-inl.h"
#include "ops/cross_entropy.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;

// What the sum of the rows' losses is divided by, or nothing if a label is out of range.
template <class T, class Operands>
std::optional<double> find_divisor(const KernelCall& call) {
  const Arguments& arguments = call.arguments;
  const auto options = arguments.options<oar_cross_entropy_options>();
  const std::optional<double> kept =
      is_float(arguments[Operands::kTarget].dtype)
          ? static_cast<double>(call.loop->count)
          : kept_weight<T>(call, {Operands::kTarget, Operands::kWeight});
  if (!kept) return std::nullopt;
  if (options.reduction != OAR_REDUCTION_MEAN) return 1;
  if (arguments.has(Operands::kDivisor)) return scalar_of(arguments[Operands::kDivisor]);
  return options.divisor != 0 ? options.divisor : *kept;
}

template <class T>
class ForwardWorker {
 public:
  ForwardWorker(const KernelCall& call, double divisor)
      : call_(call),
        rows_(call, Forward::kLogits, {Forward::kTarget, Forward::kWeight}),
        softmax_(call, Forward::kSoftmax),
        gradient_(call, Forward::kGradLogits),
        factor_(gradient_factor(divisor)) {}

  double operator()(const Tile& tile) {
    rows_.start(tile);
    PerRow<T> loss;
    if (rows_.all_ignored() && !softmax_) {
      for (PerRow<T>* values : {&loss, &rows_.stats.max, &rows_.stats.log_sum}) {
        values->fill(tile.rows(), 0);
      }
    } else {
      rows_.find_loss(tile, loss, gradient_);
    }
    if (softmax_) rows_.write_softmax(tile, softmax_);
    if (gradient_) {
      PerRow<T> upstream;
      upstream.fill(tile.rows(), factor_);
      rows_.write_gradient(tile, upstream, nullptr, gradient_);
    }
    if (call_.arguments.has(Forward::kStats)) {
      rows_.zero_ignored(rows_.stats.max);
      rows_.zero_ignored(rows_.stats.log_sum);
      write_rows(rows_.stats.max, call_, Forward::kStats, tile, 0);
      write_rows(rows_.stats.log_sum, call_, Forward::kStats, tile, 1);
    }
    if (call_.arguments.reduction() != OAR_REDUCTION_NONE) return sum_of(loss.data(), tile.rows());
    write_rows(loss, call_, Forward::kLoss, tile);
    return 0;
  }

 private:
  const KernelCall& call_;
  CrossEntropyRows<T> rows_;
  Operand<T> softmax_;
  Operand<T> gradient_;
  double factor_;
};

template <class T, bool kFromSoftmax>
class BackwardWorker {
 public:
  BackwardWorker(const KernelCall& call, double divisor)
      : call_(call),
        rows_(call, Backward::kLogits, {Backward::kTarget, Backward::kWeight}),
        softmax_upstream_(call, Backward::kSoftmaxUpstream),
        gradient_(call, Backward::kGradLogits),
        target_gradient_(call, Backward::kGradTarget),
        factor_(gradient_factor(divisor)) {}

  void operator()(const Tile& tile) {
    rows_.start(tile);
    find_stats(tile);
    PerRow<T> upstream;
    if (call_.arguments.reduction() == OAR_REDUCTION_NONE) {
      read_rows(call_, Backward::kUpstream, tile, upstream);
    } else {
      upstream.fill(tile.rows(), scalar_of(call_.arguments[Backward::kUpstream]) * factor_);
    }
    if constexpr (!kFromSoftmax) {
      if (target_gradient_) rows_.write_target_gradient(tile, upstream, target_gradient_);
    }
    if (gradient_) {
      rows_.write_gradient(tile, upstream, softmax_upstream_ ? &softmax_upstream_ : nullptr,
                           gradient_);
    }
  }

 private:
  void find_stats(const Tile& tile) {
    // Saved statistics are 0 for ignored rows, through which the softmax's gradient still flows.
    if (call_.arguments.has(Backward::kStats) && (kFromSoftmax || !softmax_upstream_)) {
      read_rows(call_, Backward::kStats, tile, rows_.stats.max, 0);
      read_rows(call_, Backward::kStats, tile, rows_.stats.log_sum, 1);
    } else if (kFromSoftmax || (rows_.all_ignored() && !softmax_upstream_)) {
      rows_.stats.max.fill(tile.rows(), 0);
      rows_.stats.log_sum.fill(tile.rows(), 0);
    } else {
      rows_.measure(tile);
    }
  }

  const KernelCall& call_;
  CrossEntropyRows<T, kFromSoftmax> rows_;
  Operand<T> softmax_upstream_;
  Operand<T> gradient_;
  Operand<T> target_gradient_;
  double factor_;
};

template <class T>
oar_status forward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const std::optional<double> divisor = find_divisor<T, Forward>(call);
  if (!divisor) return OAR_OUT_OF_RANGE;
  const double sum = sum_over_tiles<ForwardWorker<T>>(call, *divisor);
  if (call.arguments.reduction() != OAR_REDUCTION_NONE) {
    const Tensor& loss = call.arguments[Forward::kLoss];
    store_element(loss.data, loss.dtype, sum / *divisor);
  }
  return OAR_OK;
}

template <class T, bool kFromSoftmax>
oar_status backward(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const std::optional<double> divisor = find_divisor<T, Backward>(call);
  if (!divisor) return OAR_OUT_OF_RANGE;
  sum_over_tiles<BackwardWorker<T, kFromSoftmax>>(call, *divisor);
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

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kCrossEntropy = OAR_FOR_EACH_TARGET(add_cross_entropy);
}
#endif
