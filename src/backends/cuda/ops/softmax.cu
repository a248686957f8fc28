// softmax, softmin, log_softmax and logsumexp, and their gradients.
#include "backends/cuda/ops/families.h"
#include "backends/cuda/rows/row.cuh"

namespace oar::cuda {
namespace {

// For logits that a kernel has transformed and cached.
template <class T>
OAR_DEVICE Stats<T> measure_cached(const Row& row, Line<T> z) {
  using Sums = Array<Real<T>, 2>;
  const Real<T> max = row.max_of(z);
  const Sums own = row.fold(Sums{0, 0}, Add{}, [&](int j) { return sum_terms<T>(z[j], max); });
  const Sums sums = row.reduce(own, Add{});
  return {.max = max, .maxima = sums.at[0], .others = sums.at[1]};
}

template <class S>
OAR_DEVICE Stats<Compute<S>> measure_logits(const Row& row, Line<S> z) {
  using V = Real<Compute<S>>;
  const V max = row.max_in_packets(z);
  const auto own = row.sum_in_packets<S>([&](V logit) { return sum_terms<S>(logit, max); }, z);
  const auto sums = row.reduce(own, Add{});
  return {.max = max, .maxima = sums.at[0], .others = sums.at[1]};
}

// ---- The ops that start from logits ----

enum class Result : uint8_t { kProbabilities, kLogProbabilities, kLogSumExp };

struct Normalize {
  Result result;
  View output;
  View factor = {};  // for each row's probabilities
  bool zeros_if_masked = false;
  bool negates = false;
  Number scale = 1;
};

// The probabilities are exp(z - max) times the factor.
template <class T>
OAR_DEVICE Pair<Real<T>> max_and_factor(const Stats<T>& stats, bool zeros_if_masked) {
  // A NaN among masked classes reaches `others`.
  if (zeros_if_masked && stats.max == -kInfinity) return {0, stats.others};
  return {stats.max, stats.over_sum(1)};
}

template <class S>
__global__ void __launch_bounds__(kMostRowThreads, 2)
    normalize(const __grid_constant__ Tiling tiling, const __grid_constant__ Normalize op) {
  using T = Compute<S>;
  using V = Real<T>;
  const Row row(tiling);
  row.read<S>();
  const Line<S> x = row.line<S>(0);
  Stats<T> stats;
  if (!row.measure(stats, [&] { return measure_logits(row, x); })) return;

  if (op.result == Result::kProbabilities) {
    const Pair<V> found = max_and_factor(stats, op.zeros_if_masked);
    V factor = found.second;
    if (op.factor && row.exists())
      factor = factor * load_float<T>(op.factor, row.offset(op.factor));
    return row.write<S>(
        op.output, [&](int, V z) { return exponential<S>(z - found.first) * factor; }, x);
  }
  if (op.result == Result::kLogProbabilities) {
    const Normaliser<V> softmax = stats.normaliser();
    row.write<S>(
        op.output, [&](int, V z) { return softmax.log_p(z); }, x);
  } else if (row.leads()) {
    store(op.output, row.offset(op.output), (stats.max + stats.log_sum()).raw);
  }
}

// Softmax with a scale, a mask or a change of sign.
template <class T>
__global__ void __launch_bounds__(kMostRowThreads, 2)
    transformed_softmax(const __grid_constant__ Tiling tiling,
                        const __grid_constant__ Normalize op) {
  using V = Real<T>;
  const Row row(tiling);
  row.read_any();
  const AnyLine<T> x = row.any_line<T>(0);
  const AnyLine<T> mask = row.any_line<T>(1);
  const Line<T> z = row.cache<T>([&](int j) {
    const V logit = op.negates ? -x[j] : scaled_logit(x[j], V(op.scale.as<T>()));
    if (!mask.present) return logit;
    const V term = mask[j];
    return mask.dtype == DType::kBool ? select(term == 0, V(-kInfinity), logit) : logit + term;
  });
  Stats<T> stats;
  if (!row.measure(stats, [&] { return measure_cached(row, z); })) return;
  const Pair<V> found = max_and_factor(stats, op.zeros_if_masked);
  row.write_each(op.output, [&](int j) { return exp_of_gap(z[j] - found.first) * found.second; });
}

void run_normalize(Call& call, const Normalize& op, const View& mask = {}) {
  const RowWork work = {.streams = {call.view(call.raw.primary), mask},
                        .caches = mask || op.negates || op.scale.wide != 1,
                        .writes = op.result != Result::kLogSumExp};
  with_float_type(call.dtype(), [&]<class S>(S) {
    run_rows(call, work.caches ? transformed_softmax<Compute<S>> : normalize<S>, work, op);
  });
}

void softmax(Call& call) {
  enum { kX, kMask, kY };
  const auto& options = call.options<oar_softmax_options>();
  run_normalize(call,
                {.result = Result::kProbabilities,
                 .output = call.view(kY),
                 .zeros_if_masked = options.masked_rows == OAR_MASKED_ROWS_ZERO,
                 .scale = options.scale},
                call.view(kMask));
}

void softmin(Call& call) {
  run_normalize(call, {.result = Result::kProbabilities, .output = call.view(1), .negates = true});
}

void log_softmax(Call& call) { run_normalize(call, {Result::kLogProbabilities, call.view(1)}); }
void logsumexp(Call& call) { run_normalize(call, {Result::kLogSumExp, call.view(1)}); }

void logsumexp_grad(Call& call) {
  enum { kUpstream, kX, kGradX };
  run_normalize(call, {Result::kProbabilities, call.view(kGradX), call.view(kUpstream)});
}

// ---- The gradients that start from the output ----

struct Differentiate {
  View outputs[2];
  Number scales[2] = {1, 1};
};

// Eight exponentials at once do not fit the registers of two of the largest blocks.
template <class S, bool kOfLog>
__global__ void __launch_bounds__(kMostRowThreads, (kOfLog && sizeof(S) == 2) ? 1 : 2)
    differentiate(const __grid_constant__ Tiling tiling, const __grid_constant__ Differentiate op) {
  using T = Compute<S>;
  using V = Real<T>;
  const Row row(tiling);
  row.read<S, 2>();
  const Line<S> upstream = row.line<S>(0);
  const Line<S> saved = row.line<S>(1);
  const auto term = [](V dy, V y) { return Array<V, 1>{kOfLog ? dy : weighted(y, dy)}; };
  Array<V, 1> sums;
  if (!row.sum_shares(sums, [&] { return row.sum_in_packets<S>(term, upstream, saved); })) return;

  const V sum = sums.at[0];
#pragma unroll 1
  for (int i = 0; i < (kOfLog ? 1 : 2); ++i) {
    if (!op.outputs[i]) continue;
    const V scale = op.scales[i].as<T>();
    const auto gradient = [&](int, V dy, V y) {
      return kOfLog ? probability_minus_target(exp_parts(y), -dy, -sum)
                    : weighted(y, dy - sum) * scale;
    };
    row.write<S>(op.outputs[i], gradient, upstream, saved);
  }
}

template <bool kOfLog>
void run_differentiate(Call& call, const Differentiate& op) {
  with_float_type(call.dtype(), [&]<class S>(S) {
    run_rows(call, differentiate<S, kOfLog>, {.streams = {call.view(0), call.view(1)}}, op);
  });
}

void softmax_grad(Call& call) {
  enum { kUpstream, kY, kGradX, kGradMask };
  const double scale = call.options<oar_softmax_options>().scale;
  run_differentiate<false>(call, {{call.view(kGradX), call.view(kGradMask)}, {scale, 1}});
}

void softmin_grad(Call& call) { run_differentiate<false>(call, {{call.view(2)}, {-1, 1}}); }
void log_softmax_grad(Call& call) { run_differentiate<true>(call, {{call.view(2)}}); }

}  // namespace

void add_softmax(Kernels& kernels) {
  kernels.add_rows("softmax", softmax);
  kernels.add_rows("softmax_grad", softmax_grad);
  kernels.add_rows("softmin", softmin);
  kernels.add_rows("softmin_grad", softmin_grad);
  kernels.add_rows("log_softmax", log_softmax);
  kernels.add_rows("log_softmax_grad", log_softmax_grad);
  kernels.add_rows("logsumexp", logsumexp);
  kernels.add_rows("logsumexp_grad", logsumexp_grad);
}

}  // namespace oar::cuda
