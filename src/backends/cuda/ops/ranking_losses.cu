// The cosine, triplet and multilabel margin losses. Each kernel serves both directions.
//
// A team of threads sweeps a row several times, straight from global memory. The rows are short, so
// the later sweeps find them in the cache.
#include <oarlock/ranking_loss_options.h>

#include <bit>
#include <limits>

#include "backends/cuda/ops/families.h"
#include "backends/cuda/rows/row_loss.cuh"

namespace oar::cuda {
namespace {

template <class T>
OAR_DEVICE Real<T> square_root(Real<T> x) {
  return std::sqrt(x.raw);
}

#include "formulas/losses/ranking_losses.inc"

constexpr int kThreads = 256;

// The three ops have their inputs, and their gradients, in the same places.
struct RankingLoss {
  Loop loop;
  int team_size;
  RowLoss loss;
  View inputs[3];
  View gradients[3];
  Number margin = 0;
  Number eps = 0;  // for the cosine, its root
  double p = 2;
  bool swaps = false;
  unsigned* label_counts = nullptr;  // for each block, how often its row lists each class
  int target = 0;
  Faults faults = {};
};

// One row of an operand.
template <class T>
struct Vector {
  const View& view;
  int64_t first;

  OAR_DEVICE int64_t offset(int64_t j) const { return first + j * view.axis_stride; }
  OAR_DEVICE Real<T> operator[](int64_t j) const { return load_float<T>(view, offset(j)); }
};

// A thread's view of its team's row. Every thread of a block makes the same reductions, whether or
// not it has a row.
template <class T>
class TeamRow {
 public:
  using V = Real<T>;

  OAR_DEVICE TeamRow(const RankingLoss& op, int64_t index)
      : op_(op),
        index_(index),
        position_(op.loop.locate(exists() ? index : 0)),
        length_(exists() ? op.loop.axis_size : 0),
        member_(static_cast<int>(threadIdx.x) & (op.team_size - 1)) {}

  OAR_DEVICE bool exists() const { return index_ < op_.loop.count; }
  OAR_DEVICE bool leads() const { return exists() && member_ == 0; }
  OAR_DEVICE Vector<T> of(const View& view) const { return {view, view.offset(position_)}; }

  // Calls visit(j) for this thread's classes.
  template <class Visit>
  OAR_DEVICE void for_each(Visit visit) const {
#pragma unroll 1
    for (int64_t j = member_; j < length_; j += op_.team_size) visit(j);
  }

  template <class R, class Combine>
  OAR_DEVICE R reduce(const R& value, Combine combine) const {
    return Team{1, op_.team_size}.reduce(value, combine, shared_memory());
  }

  template <class Value>
  OAR_DEVICE V largest(Value value) const {
    V result = 0;
    for_each([&](int64_t j) { result = Max{}(result, abs(value(j))); });
    return reduce(result, Max{});
  }

  // A long chain of additions would lose accuracy, so this starts a new one every few terms.
  template <class R, class Term>
  OAR_DEVICE R own_sum(Term term) const {
    constexpr int kChain = 16;
    R total = {};
    R chain = {};
    int count = 0;
    for_each([&](int64_t j) {
      chain = chain + term(j);
      if (++count % kChain != 0) return;
      total = total + chain;
      chain = {};
    });
    return total + chain;
  }

  OAR_DEVICE V upstream() const {
    const View& given = op_.loss.upstream;
    const double value = given && exists() ? load_float<double>(given, of(given).first) : 1;
    return value * op_.loss.divisor.factor();
  }

  OAR_DEVICE void write_loss(V value) const {
    const View& loss = op_.loss.loss;
    if (loss && leads()) store(loss, op_.loss.reduced ? index_ : of(loss).first, value.raw);
  }

 private:
  const RankingLoss& op_;
  int64_t index_;
  Position position_;
  int64_t length_;
  int member_;
};

template <class T>
OAR_DEVICE void write(const Vector<T>& output, int64_t j, Real<T> value) {
  if (output.view) store(output.view, output.offset(j), value.raw);
}

OAR_DEVICE int64_t row_of_team(const RankingLoss& op) {
  return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / op.team_size;
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1) cosine(const __grid_constant__ RankingLoss op) {
  using V = Real<T>;
  using Sums = Array<V, 3>;
  const TeamRow<T> row(op, row_of_team(op));
  const Vector<T> x = row.of(op.inputs[0]);
  const Vector<T> other = row.of(op.inputs[1]);
  const V root_of_eps = op.eps.as<T>();
  const auto scale_of = [&](const Vector<T>& vector) {
    const V largest = row.largest([&](int64_t j) { return vector[j]; });
    return scale_for_squares(at_least(largest, root_of_eps));
  };
  const V x_scale = scale_of(x);
  const V other_scale = scale_of(other);
  const auto terms = [&](int64_t j) {
    const V a = x[j] * x_scale;
    const V b = other[j] * other_scale;
    return Sums{a * b, a * a, b * b};
  };
  const Sums sums = row.reduce(row.template own_sum<Sums>(terms), Add{});
  if (!row.exists()) return;

  const CosineSums<V> totals = {sums.at[0], sums.at[1] + scaled_eps(root_of_eps, x_scale),
                                sums.at[2] + scaled_eps(root_of_eps, other_scale)};
  const V target = load<T>(op.inputs[2], row.of(op.inputs[2]).first);
  const CosineRow<V> found = cosine_row(totals, target, V(op.margin.as<T>()), row.upstream());
  row.write_loss(found.loss);
  if (!op.gradients[0] && !op.gradients[1]) return;
  const Vector<T> grad_x = row.of(op.gradients[0]);
  const Vector<T> grad_other = row.of(op.gradients[1]);
  row.for_each([&](int64_t j) {
    const V a = x[j];
    const V b = other[j];
    write(grad_x, j, cosine_gradient(a, x_scale, found.x_own, b, other_scale, found.cross));
    write(grad_other, j, cosine_gradient(b, other_scale, found.other_own, a, x_scale, found.cross));
  });
}

template <class T, class Norm>
OAR_DEVICE void run_triplet(const RankingLoss& op, Norm norm) {
  using V = Real<T>;
  struct Edge {
    V scale;
    Distance<V> distance;
  };
  const TeamRow<T> row(op, row_of_team(op));
  const Vector<T> anchor = row.of(op.inputs[0]);
  const Vector<T> positive = row.of(op.inputs[1]);
  const Vector<T> negative = row.of(op.inputs[2]);
  const V eps = op.eps.as<T>();
  const auto measure = [&](const Vector<T>& from, const Vector<T>& to) -> Edge {
    const auto difference = [&](int64_t j) { return (from[j] - to[j]) + eps; };
    V scale = 1;
    if constexpr (Norm::kScales) scale = norm.scale(row.largest(difference));
    const auto term = [&](int64_t j) { return norm.term(difference(j), scale); };
    return {scale, norm.distance(row.reduce(row.template own_sum<V>(term), Add{}), scale)};
  };
  const Edge near = measure(anchor, positive);
  const Edge far = measure(anchor, negative);
  const Edge swapped = op.swaps ? measure(positive, negative) : far;
  const TripletRow<V> found = triplet_row(near.distance, far.distance, swapped.distance, op.swaps,
                                          V(op.margin.as<T>()), row.upstream());
  row.write_loss(found.loss);
  if (!op.gradients[0] && !op.gradients[1] && !op.gradients[2]) return;
  const Vector<T> grad_anchor = row.of(op.gradients[0]);
  const Vector<T> grad_positive = row.of(op.gradients[1]);
  const Vector<T> grad_negative = row.of(op.gradients[2]);
  row.for_each([&](int64_t j) {
    const V a = anchor[j];
    const V p = positive[j];
    const V n = negative[j];
    const V of_near = pulled(found.of_positive, norm.slope((a - p) + eps, near.scale));
    const V of_far = pulled(found.of_negative, norm.slope((a - n) + eps, far.scale));
    const V of_swapped =
        op.swaps ? pulled(found.of_swapped, norm.slope((p - n) + eps, swapped.scale)) : V(0);
    write(grad_anchor, j, of_near + of_far);
    write(grad_positive, j, of_swapped - of_near);
    write(grad_negative, j, (0 - of_far) - of_swapped);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1) triplet(const __grid_constant__ RankingLoss op) {
  if (op.p == 1) return run_triplet<T>(op, ManhattanNorm{});
  if (op.p == 2) return run_triplet<T>(op, EuclideanNorm{});
  run_triplet<T>(op, MinkowskiNorm{op.p});
}

// The team is the whole block, because rows differ in how many reductions they need.
template <class T>
OAR_DEVICE void run_multilabel_row(const RankingLoss& op, const TeamRow<T>& row) {
  using V = Real<T>;
  const int64_t classes = op.loop.axis_size;
  const Vector<T> x = row.of(op.inputs[0]);
  const Vector<T> target = row.of(op.inputs[1]);
  const Vector<T> gradient = row.of(op.gradients[0]);
  unsigned* counts = op.label_counts + blockIdx.x * classes;
  const auto label_at = [&](int64_t k) {
    return load_integer(target.view.data, target.view.dtype, target.offset(k));
  };

  // The list ends at the first label that is no class, which must be -1.
  int64_t end = classes;
  row.for_each([&](int64_t k) {
    counts[k] = 0;
    if (k < end && (label_at(k) < 0 || label_at(k) >= classes)) end = k;
  });
  end = row.reduce(end, Least{});
  if (end < classes && label_at(end) != -1) {
    if (row.leads()) report_class(op.faults, op.target, target.offset(end), label_at(end), classes);
    row.write_loss(kNaN);
    return row.for_each([&](int64_t j) { write(gradient, j, V(kNaN)); });
  }
  __syncthreads();
  row.for_each([&](int64_t k) {
    if (k < end) atomicAdd(&counts[label_at(k)], 1U);
  });
  __syncthreads();

  const V factor = row.upstream() / classes;
  const auto term = [&](int64_t j, V own) { return relu((x[j] - own) + 1); };
  Compensated loss = {};
#pragma unroll 1
  for (int64_t k = 0; k < end; ++k) {
    const int64_t label = label_at(k);
    const V own = x[label];
    const auto sums = row.template own_sum<Array<V, 2>>([&](int64_t j) {
      const V shortfall = counts[j] == 0 ? term(j, own) : V(0);
      return Array<V, 2>{shortfall, relu_grad(V(1), shortfall)};
    });
    loss = loss + Compensated{sums.at[0].raw, 0};
    if (!gradient.view) continue;
    const V violations = row.reduce(sums.at[1], Add{});
    if (row.leads()) write(gradient, label, weighted(0 - violations * counts[label], factor));
  }
  row.write_loss(end == 0 ? 0 : row.reduce(loss, Add{}).value() / static_cast<double>(classes));
  if (!gradient.view) return;
  row.for_each([&](int64_t j) {
    if (counts[j] != 0) return;
    V violations = 0;
#pragma unroll 1
    for (int64_t k = 0; k < end; ++k) {
      violations = violations + relu_grad(V(1), term(j, x[label_at(k)]));
    }
    write(gradient, j, weighted(violations, factor));
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    multilabel_margin(const __grid_constant__ RankingLoss op) {
#pragma unroll 1
  for (int64_t index = blockIdx.x; index < op.loop.count; index += gridDim.x) {
    run_multilabel_row(op, TeamRow<T>(op, index));
    __syncthreads();  // the next row clears the counts
  }
}

RankingLoss describe(Call& call, int64_t reduction) {
  constexpr int64_t kClassesPerThread = 4;
  const Loop loop = call.loop();
  const int64_t members = lesser<int64_t>(ceil_div(loop.axis_size, kClassesPerThread), kThreads);
  const Divisor rows = known_divisor(reduction == OAR_REDUCTION_MEAN ? loop.count : 1);
  const int input = call.raw.primary;
  const int gradient = call.raw.input_count + (call.is_forward() ? 1 : 0);
  return {loop,
          static_cast<int>(std::bit_ceil<uint64_t>(members)),
          RowLoss::start(call, reduction, rows),
          {call.view(input), call.view(input + 1), call.view(input + 2)},
          {call.view(gradient), call.view(gradient + 1), call.view(gradient + 2)}};
}

void launch_teams(Call& call, void (*kernel)(RankingLoss), const RankingLoss& op) {
  const int64_t members = op.loop.count * op.team_size;
  const int threads = threads_for(members, kThreads);
  const int bytes = block_scratch_bytes<Array<double, 3>>(threads);
  call.launch(kernel, {ceil_div(members, threads), threads, bytes}, op);
  op.loss.finish(call);
}

void cosine_embedding_loss(Call& call) {
  const auto& options = call.options<oar_cosine_embedding_loss_options>();
  RankingLoss op = describe(call, options.reduction);
  op.margin = options.margin;
  op.eps = std::sqrt(options.eps);
  with_compute_type(call.dtype(), [&]<class T>(T) { launch_teams(call, cosine<T>, op); });
}

void triplet_margin_loss(Call& call) {
  const auto& options = call.options<oar_triplet_margin_loss_options>();
  RankingLoss op = describe(call, options.reduction);
  op.margin = options.margin;
  op.eps = options.eps;
  op.p = options.p;
  op.swaps = options.swap != 0;
  with_compute_type(call.dtype(), [&]<class T>(T) { launch_teams(call, triplet<T>, op); });
}

void multilabel_margin_loss(Call& call) {
  constexpr int64_t kMostBlocks = 2048;  // enough for any device, and it bounds the workspace
  RankingLoss op = describe(call, call.options<oar_multilabel_margin_loss_options>().reduction);
  const int64_t blocks = lesser(op.loop.count, kMostBlocks);
  op.team_size = greater(op.team_size, kWarpSize);
  op.label_counts = call.reserve<unsigned>(blocks * op.loop.axis_size);
  op.target = call.raw.primary + 1;
  op.faults = call.faults();
  const Grid grid = {blocks, op.team_size, block_scratch_bytes<Compensated>(op.team_size)};
  with_compute_type(call.dtype(), [&]<class T>(T) { call.launch(multilabel_margin<T>, grid, op); });
  op.loss.finish(call);
}

}  // namespace

void add_ranking_losses(Kernels& kernels) {
  for (const std::string suffix : {"", "_grad"}) {
    kernels.add_rows("cosine_embedding_loss" + suffix, cosine_embedding_loss);
    kernels.add_rows("triplet_margin_loss" + suffix, triplet_margin_loss);
    kernels.add_rows("multilabel_margin_loss" + suffix, multilabel_margin_loss);
  }
}

}  // namespace oar::cuda
