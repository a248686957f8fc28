// Softmax cross-entropy, forward and backward. docs/ops.md defines the terms.
#include "ops/cross_entropy.h"

#include "backends/cuda/ops/families.h"
#include "backends/cuda/rows/row_loss.cuh"

namespace oar::cuda {
namespace {

using cross_entropy::Backward;
using cross_entropy::Forward;

enum { kLogits, kSoftTarget, kClassWeights, kSoftmaxUpstream };  // the streams

struct Problem {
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
  double z_loss = 0;
  Divisor z_divisor = {};
  Number scale = 1;
  Number cap = 0;
  Number gain = 0;  // scale / cap

  OAR_DEVICE CrossEntropy objective() const {
    return {z_loss, loss.divisor.get(), z_divisor.get()};
  }
};

// The numbers of a row that its loss and gradients are made from.
template <class T>
struct RowTerms {
  using V = Real<T>;

  Normaliser<V> softmax;
  V inverse_sum = 1;
  V target_weight;

  // Also writes the loss, and saves the normaliser.
  OAR_DEVICE RowTerms(const Problem& op, const Row& row, const Label<T>& label,
                      const Stats<T>& stats) {
    if (op.measures && !op.from_softmax) {
      softmax = stats.normaliser();
      if (row.classes() == 0) softmax.log_sum = 0;
      inverse_sum = stats.over_sum(1);
    } else if (op.stats && row.exists()) {
      const T* saved = reinterpret_cast<const T*>(op.stats.data) + row.offset(op.stats);
      softmax = {saved[0], saved[op.stats.axis_stride]};
      if (!op.from_softmax) inverse_sum = exp_nonpositive(-softmax.log_sum);
    }
    target_weight = op.sums_weights
                        ? keeping_nan(label.weight, stats.target_weight)
                        : mul_add(label.weight, V(op.keep.as<T>()), V(op.smoothing.as<T>()));
    if (!op.loss.loss || !row.leads()) return;
    op.loss.write(
        row, label.ignored ? V(0) : op.objective().value(softmax, target_weight, stats.target_gap));
    if (!op.stats) return;
    T* saved = reinterpret_cast<T*>(op.stats.data) + row.offset(op.stats);
    saved[0] = label.ignored ? 0 : softmax.max.raw;
    saved[op.stats.axis_stride] = label.ignored ? 0 : softmax.log_sum.raw;
  }

  OAR_DEVICE Slope<V> slope(const Problem& op, const Row& row) const {
    return op.objective().slope(softmax, target_weight, op.loss.given_upstream(row));
  }
  OAR_DEVICE ExpParts<V> probability(V z) const { return exp_parts(softmax.log_p(z)); }
};

// Class labels, untransformed logits, and no dense input besides: most calls.
template <class S>
__global__ void __launch_bounds__(kMostRowThreads, sizeof(S) == 8 ? 1 : 2)
    plain_cross_entropy(const __grid_constant__ Tiling tiling, const __grid_constant__ Problem op) {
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

  const auto measure_part = [&] {
    const V max = row.max_in_packets(z);
    const V origin = gap_origin(max);
    const auto exps = row.sum_in_packets<S>([&](V logit) { return sum_terms<S>(logit, max); }, z);
    V target_gap = 0;
    if (spread.raw != 0) {  // a sweep of its own, so that other calls do not pay for smoothing
      target_gap = row.sum_in_packets<S>([&](V logit) { return spread * (origin - logit); }, z);
    }
    if (row.visits(own)) target_gap = target_gap + weighted_gap(own_weight, origin - z[own]);
    const auto sums = row.reduce(Array<V, 3>{exps.at[0], exps.at[1], target_gap}, Add{});
    return Stats<T>{.max = max,
                    .maxima = sums.at[0],
                    .others = sums.at[1],
                    .target_weight = spread * row.length() + (own < 0 ? V(0) : own_weight),
                    .target_gap = sums.at[2]};
  };
  Stats<T> stats;
  if (op.measures && !row.measure(stats, measure_part)) return;
  const RowTerms<T> terms(op, row, label, stats);

  // Only the label's own class can cancel. The others take a quicker formula.
  const Slope<V> slope = terms.slope(op, row);
  const V factor = slope.of_p() * terms.inverse_sum;
  const V offset = -(slope.upstream * spread);
  const V at_label = own < 0 ? V(0) : slope.at(terms.probability(z[own]), own_weight + spread);

  if (op.softmax) {
    row.write<S>(
        op.softmax,
        [&](int, V logit) { return exponential<S>(logit - terms.softmax.max) * terms.inverse_sum; },
        z);
  }
  if (!op.grad_logits) return;
  if (label.ignored) return row.write<S>(op.grad_logits, [](int) { return V(0); });
  row.write<S>(
      op.grad_logits,
      [&](int, V logit) {
        return mul_add(exponential<S>(logit - terms.softmax.max), factor, offset);
      },
      z);
  row.rewrite<S>(op.grad_logits, own, at_label);
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    any_cross_entropy(const __grid_constant__ Tiling tiling, const __grid_constant__ Problem op) {
  using V = Real<T>;
  Row row(tiling);
  const Label<T> label = op.labels.of<T>(row);
  const bool idle = label.ignored && !op.softmax && !tiling.streams[kSoftmaxUpstream].view;
  if (idle) row.skip_reading();
  row.read_any();
  const AnyLine<T> x = row.any_line<T>(kLogits);
  const AnyLine<T> soft = row.any_line<T>(kSoftTarget);
  const AnyLine<T> weights = row.any_line<T>(kClassWeights);
  const AnyLine<T> of_softmax = row.any_line<T>(kSoftmaxUpstream);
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

  const auto measure_part = [&] {
    using Sums = Array<V, 5>;
    const V max = op.from_softmax ? V(0) : row.max_of(z);
    const V origin = gap_origin(max);
    const Sums own_sums = row.fold(Sums{0, 0, 0, 0, 0}, Add{}, [&](int j) {
      const V logit = z[j];
      const V e = op.from_softmax ? logit : exp_of_gap(logit - origin);
      const V a = target_weight(j);
      const auto one = Stats<T>::of_logit(logit, max, e);
      return Sums{one.maxima, one.others, of_softmax.present ? weighted(e, of_softmax[j]) : V(0), a,
                  weighted_gap(a, origin - logit)};
    });
    const Sums sums = row.reduce(own_sums, Add{});
    return Stats<T>{.max = max,
                    .maxima = sums.at[0],
                    .others = sums.at[1],
                    .exp_upstream = sums.at[2],
                    .target_weight = sums.at[3],
                    .target_gap = sums.at[4]};
  };
  Stats<T> stats;
  if (op.measures && !row.measure(stats, measure_part)) return;
  const RowTerms<T> terms(op, row, label, stats);
  const Slope<V> slope = terms.slope(op, row);

  if (op.softmax) {
    row.write_each(op.softmax,
                   [&](int j) { return exp_of_gap(z[j] - terms.softmax.max) * terms.inverse_sum; });
  }
  if (op.grad_target) {
    row.write_each(op.grad_target, [&](int j) {
      return weighted(slope.upstream * keep * weights[j], 0 - terms.softmax.log_p(z[j]));
    });
  }
  if (!op.grad_logits) return;
  const V mean_upstream = stats.exp_upstream * terms.inverse_sum;
  row.write_each(op.grad_logits, [&](int j) {
    if (idle || (label.ignored && !of_softmax.present)) return V(0);
    const ExpParts<V> p = op.from_softmax ? ExpParts<V>{z[j], V(0)} : terms.probability(z[j]);
    V dz = label.ignored ? V(0) : slope.at(p, target_weight(j));
    if (of_softmax.present) dz = dz + weighted(value_of(p), of_softmax[j] - mean_upstream);
    return dz * (capped ? scale * cap_slope(x[j], gain) : scale);
  });
}

template <class Operands>
Problem describe(Call& call) {
  const auto& options = call.options<oar_cross_entropy_options>();
  const Labels labels = labels_of(call, Operands::kTarget, &options.ignore_index);
  const auto divisor_for = [&](const View& weights) {
    Labels counted = labels;
    counted.weights = weights;
    return find_divisor(call, counted, options.reduction, options.divisor, Operands::kDivisor);
  };
  const Divisor divisor = divisor_for(labels.weights);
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
          .z_divisor = options.z_loss != 0 && labels.weights ? divisor_for({}) : divisor,
          .scale = options.logit_scale,
          .cap = options.softcap,
          .gain = options.softcap == 0 ? 0 : options.logit_scale / options.softcap};
}

template <class Operands>
void run(Call& call, const Problem& op, const View& softmax_upstream = {}) {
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
  Problem op = describe<Forward>(call);
  op.softmax = call.view(Forward::kSoftmax);
  run<Forward>(call, op);
}

template <bool kFromSoftmax>
void backward(Call& call) {
  Problem op = describe<Backward>(call);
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
