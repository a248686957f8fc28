// Softmax cross-entropy, forward and backward. docs/ops.md defines the terms.
#include "ops/cross_entropy.h"

#include "backends/cuda/ops/families.h"
#include "backends/cuda/rows/row_loss.cuh"

namespace oar::cuda {
namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;

enum { kLogits, kSoftTarget, kClassWeights, kSoftmaxUpstream };  // the streams

struct CrossEntropy {
  Labels labels;
  RowLoss loss;
  View stats;  // an input, unless this is the forward op
  View softmax = {};
  View grad_logits = {};
  View grad_target = {};
  bool measures = true;
  // If false, the target weights that are spread over the classes add up to `smoothing`.
  bool sums_weights = false;
  bool from_softmax = false;  // the "logits" are probabilities

  Number smoothing = 0;
  Number keep = 1;    // 1 - smoothing
  Number spread = 0;  // smoothing / classes
  Number z_loss = 0;
  Number scale = 1;
  Number cap = 0;
  Number gain = 0;  // scale / cap
};

// The numbers of a row that its loss and gradients are made from.
template <class T>
struct RowTerms {
  using V = Real<T>;

  V max = 0;
  V log_sum = 0;
  V inverse_sum = 1;
  V total;
  V z_loss_slope = 0;

  // Also writes the loss and the statistics.
  OAR_DEVICE RowTerms(const CrossEntropy& op, const Row& row, const Label<T>& label,
                      const Summary<T>& summary) {
    if (op.measures && !op.from_softmax) {
      max = summary.max;
      log_sum = row.classes() == 0 ? V(0) : nan_if_infinite(max, summary.log_sum());
      inverse_sum = summary.inverse_sum();
    } else if (op.stats && row.exists()) {
      const T* saved = reinterpret_cast<const T*>(op.stats.data) + row.offset(op.stats);
      max = saved[0];
      log_sum = saved[op.stats.axis_stride];
      if (!op.from_softmax) inverse_sum = exp_nonpositive(-log_sum);
    }
    total = op.sums_weights ? keeping_nan(label.weight, summary.total)
                            : mul_add(label.weight, V(op.keep.as<T>()), V(op.smoothing.as<T>()));
    const V z_loss = op.z_loss.as<T>();
    V loss = total * log_sum + summary.gaps;
    if (op.z_loss.wide != 0) {
      z_loss_slope = (z_loss + z_loss) * (max + log_sum);
      loss = mul_add(z_loss * (max + log_sum), max + log_sum, loss);
    }
    op.loss.write(row, label.ignored ? V(0) : loss);
    if (!op.loss.loss || !op.stats || !row.leads()) return;
    T* saved = reinterpret_cast<T*>(op.stats.data) + row.offset(op.stats);
    saved[0] = label.ignored ? 0 : max.raw;
    saved[op.stats.axis_stride] = label.ignored ? 0 : log_sum.raw;
  }

  // p (total + z_loss_slope) - target weight, precise where p is near 1.
  OAR_DEVICE V slope(ExpParts<V> p, V target_weight) const {
    return probability_minus_target(p, target_weight, total, z_loss_slope);
  }
  OAR_DEVICE ExpParts<V> probability(V z) const { return exp_parts((z - max) - log_sum); }
};

// What gaps are measured from. A part that is all masked then has gaps of +inf, not NaN.
template <class V>
OAR_DEVICE V gap_origin(V max) {
  return zero_if(max == -kInfinity, max);
}

// A target weight of 0 gives 0 even for a masked class. A NaN still reaches the loss, through the
// sum.
template <class V>
OAR_DEVICE V weighted_gap(V target_weight, V gap) {
  return zero_if(target_weight == 0, target_weight * gap);
}

// Class labels, untransformed logits, and no dense input besides: most calls.
template <class S>
__global__ void __launch_bounds__(kMostRowThreads, sizeof(S) == 8 ? 1 : 2)
    plain_cross_entropy(const __grid_constant__ Tiling tiling,
                        const __grid_constant__ CrossEntropy op) {
  using T = Compute<S>;
  using V = Real<T>;
  Row row(tiling);
  const Label<T> label = op.labels.of<T>(row);
  if (label.ignored && !op.softmax) row.skip_reading();
  row.read<S>();
  const Line<S> z = row.line<S>(kLogits);
  const int own = row.find(label.index);
  const V spread = op.spread.as<T>();
  const V own_weight = label.weight * op.keep.as<T>();

  const auto measure = [&] {
    using Sums = Array<V, 3>;
    const V max = row.max_of(z);
    const V origin = gap_origin(max);
    Sums sums = row.fold(Sums{0, 0, 0}, Add{}, [&](int j) {
      const V logit = z[j];
      const V gap = logit - origin;
      return Sums{one_if(logit == max), zero_if(logit == max, exponential<S>(gap)), -spread * gap};
    });
    sums.at[2] = zero_if(spread == 0, sums.at[2]);
    if (row.visits(own)) sums.at[2] = sums.at[2] + weighted_gap(own_weight, origin - z[own]);
    sums = row.reduce(sums, Add{});
    return Summary<T>{.max = max,
                      .maxima = sums.at[0],
                      .others = sums.at[1],
                      .total = spread * row.length() + (own < 0 ? V(0) : own_weight),
                      .gaps = sums.at[2]};
  };
  Summary<T> summary;
  if (op.measures && !row.summarize(summary, measure)) return;
  const RowTerms<T> terms(op, row, label, summary);

  if (op.softmax) {
    row.write<S>(
        op.softmax,
        [&](int, V logit) { return exponential<S>(logit - terms.max) * terms.inverse_sum; }, z);
  }
  if (!op.grad_logits) return;
  if (label.ignored) return row.write<S>(op.grad_logits, [](int) { return V(0); });
  // Only the label's own class can cancel. The others take a quicker formula.
  const V upstream = op.loss.upstream_of<T>(row);
  const V factor = upstream * (terms.total + terms.z_loss_slope) * terms.inverse_sum;
  const V offset = -(upstream * spread);
  const V at_label =
      own < 0 ? V(0) : upstream * terms.slope(terms.probability(z[own]), own_weight + spread);
  row.write<S>(
      op.grad_logits,
      [&](int j, V logit) {
        const V other = mul_add(exponential<S>(logit - terms.max), factor, offset);
        return j == own ? at_label : other;
      },
      z);
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    any_cross_entropy(const __grid_constant__ Tiling tiling,
                      const __grid_constant__ CrossEntropy op) {
  using V = Real<T>;
  Row row(tiling);
  const Label<T> label = op.labels.of<T>(row);
  const bool idle = label.ignored && !op.softmax && !tiling.streams[kSoftmaxUpstream].view;
  if (idle) row.skip_reading();
  row.read_any();
  const AnyLine<T> x = row.any_line<T>(kLogits);
  const AnyLine<T> soft = row.any_line<T>(kSoftTarget);
  const AnyLine<T> weights = row.any_line<T>(kClassWeights);
  const AnyLine<T> flows = row.any_line<T>(kSoftmaxUpstream);
  const int own = row.find(label.index);
  const bool capped = op.cap.wide != 0;
  const V scale = op.scale.as<T>();
  const V gain = op.gain.as<T>();
  const V keep = op.keep.as<T>();

  const Line<T> z = row.cache<T>([&](int j) {
    if (op.from_softmax) return x[j];
    return capped ? capped_logit(x[j], gain, V(op.cap.as<T>())) : scaled_logit(x[j], scale);
  });
  const auto target_weight = [&](int j) {
    const V target = soft.present ? soft[j] : V(j == own ? 1 : 0);
    const V weight = !weights.present && j == own ? label.weight : weights[j];
    return weight * mul_add(target, keep, V(op.spread.as<T>()));
  };

  const auto measure = [&] {
    using Sums = Array<V, 5>;
    const V max = op.from_softmax ? V(0) : row.max_of(z);
    const V origin = gap_origin(max);
    const Sums own_sums = row.fold(Sums{0, 0, 0, 0, 0}, Add{}, [&](int j) {
      const V logit = z[j];
      const V e = op.from_softmax ? logit : exp_of_gap(logit - origin);
      const V a = target_weight(j);
      return Sums{one_if(logit == max), zero_if(logit == max, e),
                  flows.present ? weighted(e, flows[j]) : V(0), a, weighted_gap(a, origin - logit)};
    });
    const Sums sums = row.reduce(own_sums, Add{});
    return Summary<T>{max, sums.at[0], sums.at[1], sums.at[2], sums.at[3], sums.at[4]};
  };
  Summary<T> summary;
  if (op.measures && !row.summarize(summary, measure)) return;
  const RowTerms<T> terms(op, row, label, summary);
  const V upstream = op.loss.upstream_of<T>(row);

  if (op.softmax) {
    row.write_each(op.softmax,
                   [&](int j) { return exp_of_gap(z[j] - terms.max) * terms.inverse_sum; });
  }
  if (op.grad_target) {
    row.write_each(op.grad_target, [&](int j) {
      return weighted(upstream * keep * weights[j], (terms.max - z[j]) + terms.log_sum);
    });
  }
  if (!op.grad_logits) return;
  const V mean_flow = summary.flow * terms.inverse_sum;
  row.write_each(op.grad_logits, [&](int j) {
    if (idle || (label.ignored && !flows.present)) return V(0);
    const ExpParts<V> p = op.from_softmax ? ExpParts<V>{z[j], V(0)} : terms.probability(z[j]);
    V slope = label.ignored ? V(0) : upstream * terms.slope(p, target_weight(j));
    if (flows.present) slope = slope + weighted(value_of(p), flows[j] - mean_flow);
    return slope * (capped ? scale * cap_slope(x[j], gain) : scale);
  });
}

template <class Operands>
CrossEntropy describe(Call& call) {
  const auto& options = call.options<oar_cross_entropy_options>();
  const Labels labels = labels_of(call, Operands::kTarget, &options.ignore_index);
  const Divisor divisor =
      find_divisor(call, labels, options.reduction, options.divisor, Operands::kDivisor);
  const double smoothing = options.label_smoothing;
  return {.labels = labels,
          .loss = RowLoss::start(call, options.reduction, divisor),
          .stats = call.view(Operands::kStats),
          .grad_logits = call.view(Operands::kGradLogits),
          .sums_weights = !labels.labels || (labels.weights && smoothing != 0),
          .smoothing = smoothing,
          .keep = 1 - smoothing,
          .spread = smoothing / static_cast<double>(greater<int64_t>(call.raw.loop->axis_size, 1)),
          .z_loss = options.z_loss,
          .scale = options.logit_scale,
          .cap = options.softcap,
          .gain = options.softcap == 0 ? 0 : options.logit_scale / options.softcap};
}

template <class Operands>
void run(Call& call, const CrossEntropy& op, const View& softmax_upstream = {}) {
  const bool plain = !op.sums_weights && !softmax_upstream && !op.from_softmax &&
                     op.scale.wide == 1 && op.cap.wide == 0;
  const RowWork work = {
      .streams = {call.view(Operands::kLogits),
                  op.labels.labels ? View{} : call.view(Operands::kTarget),
                  op.sums_weights ? call.view(Operands::kWeight) : View{}, softmax_upstream},
      .caches = !plain,
      .measures = op.measures,
      .writes = op.softmax || op.grad_logits || op.grad_target};
  with_float_type(call.dtype(), [&]<class S>(S) {
    run_rows(call, plain ? plain_cross_entropy<S> : any_cross_entropy<Compute<S>>, work, op);
  });
  op.loss.finish(call);
}

void forward(Call& call) {
  CrossEntropy op = describe<Forward>(call);
  op.softmax = call.view(Forward::kSoftmax);
  run<Forward>(call, op);
}

template <bool kFromSoftmax>
void backward(Call& call) {
  CrossEntropy op = describe<Backward>(call);
  const View softmax_upstream = call.view(Backward::kSoftmaxUpstream);
  op.grad_target = call.view(Backward::kGradTarget);
  op.from_softmax = kFromSoftmax;
  op.measures = op.sums_weights || softmax_upstream || !(kFromSoftmax || op.stats);
  run<Backward>(call, op, softmax_upstream);
}

}  // namespace

void add_cross_entropy(Kernels& kernels) {
  kernels.add_rows("cross_entropy", forward);
  kernels.add_rows("cross_entropy_grad", backward<false>);
  kernels.add_rows("cross_entropy_grad_from_softmax", backward<true>);
}

}  // namespace oar::cuda
