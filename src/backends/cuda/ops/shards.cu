// One shard's statistics, their merge, and the shard's gradient. <oarlock/shards.h> defines the
// terms.
//
// A team of threads takes each row straight from memory. The statistics read it twice, the second
// time from the cache.
#include <oarlock/shards.h>

#include "backends/cuda/ops/families.h"

#include "backends/cuda/rows/stats.cuh"
#include "ops/shard_operands.h"

namespace oar::cuda {
namespace {

#include "formulas/rows/shard_stats.inc"

using shards::Backward;
using shards::Merge;

constexpr int kThreads = 256;

struct Shard {
  Loop loop;
  int team_size;
  View logits;
  View target;
  View weights;
  View stats;
  Faults faults;
  int target_operand;
  oar_shard_options options;  // with total_classes filled in
  double keep;                // 1 - smoothing
  double spread;              // smoothing / all classes
  double scale;
  double cap;
  double gain;  // scale / cap

  View upstream = {};
  View entropy_upstream = {};
  View grad_logits = {};

  Grid grid(int shared_bytes) const {
    return {ceil_div(loop.count, kThreads / team_size), kThreads, shared_bytes};
  }
};

// A thread's part in its team's row.
template <class T>
class ShardRow {
 public:
  using V = Real<T>;

  OAR_DEVICE explicit ShardRow(const Shard& shard) : shard_(shard) {
    const int thread = static_cast<int>(threadIdx.x);
    const int64_t row =
        int64_t{blockIdx.x} * (kThreads / shard.team_size) + thread / shard.team_size;
    member = thread % shard.team_size;
    exists = row < shard.loop.count;
    classes = exists ? shard.loop.axis_size : 0;
    position_ = shard.loop.locate(exists ? row : 0);
    logits_ = offset(shard.logits);
    target_ = offset(shard.target);
    if (!exists || is_float(shard.target.dtype)) return;
    const int64_t label = load_integer(shard.target.data, shard.target.dtype, target_);
    ignored = label == shard.options.ignore_index;
    faulty = !ignored && (label < 0 || label >= shard.options.total_classes);
    if (!ignored && !faulty) own_label = label - shard.options.first_class;
    if (faulty && member == 0) {
      report_class(shard.faults, shard.target_operand, target_, label, shard.options.total_classes);
    }
  }

  OAR_DEVICE int64_t offset(const View& view, int64_t j = 0) const {
    return view.offset(position_) + j * view.axis_stride;
  }
  OAR_DEVICE V at(const View& view, int64_t j = 0) const {
    return load_float<T>(view, offset(view, j));
  }

  OAR_DEVICE V raw(int64_t j) const {
    return load_float<T>(shard_.logits, logits_ + j * shard_.logits.axis_stride);
  }
  OAR_DEVICE V transformed(V x) const {
    if (shard_.cap == 0) return scaled_logit(x, V(shard_.scale));
    return capped_logit(x, V(shard_.gain), V(shard_.cap));
  }

  OAR_DEVICE V target_weight(int64_t j) const {
    const bool soft = is_float(shard_.target.dtype);
    if (ignored || (!soft && j != own_label && shard_.spread == 0)) return 0;
    const V q = soft ? load_float<T>(shard_.target, target_ + j * shard_.target.axis_stride)
                     : T(j == own_label ? 1 : 0);
    const V weight =
        shard_.weights ? load_float<T>(shard_.weights, j * shard_.weights.axis_stride) : T{1};
    return weight * mul_add(q, V(shard_.keep), V(shard_.spread));
  }

  int member;
  bool exists;
  int64_t classes;
  int64_t own_label = -1;  // it may lie outside the shard
  bool ignored = false;
  bool faulty = false;

 private:
  const Shard& shard_;
  Position position_;
  int64_t logits_;
  int64_t target_;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2) measure_shard(const __grid_constant__ Shard shard) {
  using V = Real<T>;
  const ShardRow<T> row(shard);
  const Team team = {1, shard.team_size};
  V own_max = -kInfinity;
  int64_t argmax = -1;
#pragma unroll 4
  for (int64_t j = row.member; j < row.classes; j += team.size) {
    const V z = row.transformed(row.raw(j));
    if (z > own_max) {
      own_max = z;
      argmax = j;
    }
  }
  const V max = team.reduce(own_max, Max{}, shared_memory());
  argmax = team.reduce(own_max == max ? argmax : INT64_MAX, Least{}, shared_memory());

  const V origin = gap_origin(max);
  // Short runs are summed in T and the rest in double, so the error does not grow with the row.
  constexpr int kRun = 8;
  using Sums = Array<V, 4>;
  Array<double, 4> sums = {};
  for (int64_t j = row.member; j < row.classes;) {
    Sums run = {};
    for (int i = 0; i < kRun && j < row.classes; ++i, j += team.size) {
      const V gap = origin - row.transformed(row.raw(j));
      const V e = exp_of_gap(-gap);
      const V a = row.target_weight(j);
      // With the argmax known, it alone is kept apart as a maximum, and ties need no count.
      run = run + Sums{j == argmax ? V(0) : e, weighted_gap(e, gap), a, weighted_gap(a, gap)};
    }
    sums = sums + Array<double, 4>{run.at[0].raw, run.at[1].raw, run.at[2].raw, run.at[3].raw};
  }
  sums = team.reduce(sums, Add{}, shared_memory());
  if (!row.exists || row.member != 0) return;

  const SoftmaxStats<double> stats = {
      .max = row.faulty ? kNaN : max.raw,
      .maxima = 1,
      .others = sums.at[0],
      .exp_gap = sums.at[1],
      .target_weight = sums.at[2],
      .target_gap = sums.at[3],
      .argmax = static_cast<double>(shard.options.first_class + argmax)};
  write_shard_stats(stats, shard.options.scores != 0, [&](int which, double value) {
    store(shard.stats, row.offset(shard.stats, which), value);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    differentiate_shard(const __grid_constant__ Shard shard) {
  using V = Real<T>;
  const ShardRow<T> row(shard);
  if (!row.exists) return;
  const Normaliser<V> softmax = {row.at(shard.stats, OAR_STAT_MAX),
                                 row.at(shard.stats, OAR_STAT_LOG_SUM)};
  Slope<V> slope = CrossEntropy{shard.options.z_loss}.slope(
      softmax, row.at(shard.stats, OAR_STAT_SHARE), row.faulty ? V(kNaN) : row.at(shard.upstream));
  if (shard.entropy_upstream) {
    slope.add_entropy(row.at(shard.stats, OAR_STAT_ENTROPY), row.at(shard.entropy_upstream));
  }
  const V scale = shard.scale;
  const auto gradient = [&](int64_t j) {
    const V x = row.raw(j);
    const V log_p = softmax.log_p(row.transformed(x));
    const ExpParts<V> p = exp_parts(log_p);
    V dz = slope.at(p, row.target_weight(j));
    if (shard.entropy_upstream) dz = add_log_term(dz, slope.of_log_p, value_of(p), log_p);
    return dz * (shard.cap != 0 ? scale * cap_slope(x, V(shard.gain)) : scale);
  };
  const int64_t start = row.offset(shard.grad_logits);
  for (int64_t j = row.member; j < row.classes; j += shard.team_size) {
    store(shard.grad_logits, start + j * shard.grad_logits.axis_stride,
          row.ignored ? T{0} : gradient(j).raw);
  }
}

struct Gathered {
  Loop loop;
  View shards;
  View target;
  View stats;
  View loss;
  oar_merge_shard_stats_options options;
};

// A thread for each row.
__global__ void __launch_bounds__(kThreads) merge_rows(const __grid_constant__ Gathered op) {
  const int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (row >= op.loop.count) return;
  const Position position = op.loop.locate(row);
  const bool scores = op.options.scores != 0;
  const int64_t start = op.shards.offset(position);
  const auto merged = merge_shards(op.loop.axis_size, scores, [&](int64_t i) {
    return load_float<double>(op.shards, start + i * op.shards.axis_stride);
  });
  write_shard_stats(merged, scores, [&](int which, double value) {
    store(op.stats, op.stats.offset(position) + which * op.stats.axis_stride, value);
  });
  if (!op.loss) return;
  const bool ignored =
      op.target && load_integer(op.target.data, op.target.dtype, op.target.offset(position)) ==
                       op.options.ignore_index;
  const double loss = CrossEntropy{op.options.z_loss}.value(
      merged.normaliser(), merged.target_weight, merged.target_gap);
  store(op.loss, op.loss.offset(position), ignored ? 0.0 : loss);
}

template <class Operands>
Shard describe(const Call& call) {
  const Loop loop = call.loop();
  oar_shard_options options = call.options<oar_shard_options>();
  options.total_classes = greater(options.total_classes, options.first_class + loop.axis_size);
  // Along an inner axis, a thread for each row coalesces the accesses, unless the rows are long.
  const int64_t classes_each = call.raw.loop->shape == OAR_LOOP_ROWS ? 8 : 256;
  int team_size = 1;
  while (team_size < kThreads && team_size * classes_each < loop.axis_size) team_size *= 2;
  return {.loop = loop,
          .team_size = team_size,
          .logits = call.view(Operands::kLogits),
          .target = call.view(Operands::kTarget),
          .weights = call.view(Operands::kWeight),
          .stats = call.view(Operands::kStats),
          .faults = call.faults(),
          .target_operand = Operands::kTarget,
          .options = options,
          .keep = 1 - options.label_smoothing,
          .spread = options.label_smoothing /
                    static_cast<double>(greater<int64_t>(options.total_classes, 1)),
          .scale = options.logit_scale,
          .cap = options.softcap,
          .gain = options.softcap == 0 ? 0 : options.logit_scale / options.softcap};
}

void shard_stats(Call& call) {
  const Shard shard = describe<shards::Stats>(call);
  with_compute_type(call.dtype(), [&]<class T>(T) {
    call.launch(measure_shard<T>, shard.grid(block_scratch_bytes<Array<double, 4>>(kThreads)),
                shard);
  });
}

void merge_shard_stats(Call& call) {
  const Gathered op = {call.loop(),
                       call.view(Merge::kShards),
                       call.view(Merge::kTarget),
                       call.view(Merge::kStats),
                       call.view(Merge::kLoss),
                       call.options<oar_merge_shard_stats_options>()};
  call.launch(merge_rows, {ceil_div(op.loop.count, kThreads), kThreads}, op);
}

void shard_backward(Call& call) {
  Shard shard = describe<Backward>(call);
  shard.upstream = call.view(Backward::kUpstream);
  shard.entropy_upstream = call.view(Backward::kEntropyUpstream);
  shard.grad_logits = call.view(Backward::kGradLogits);
  with_compute_type(call.dtype(),
                    [&]<class T>(T) { call.launch(differentiate_shard<T>, shard.grid(0), shard); });
}

}  // namespace

void add_shards(Kernels& kernels) {
  kernels.add_rows("shard_stats", shard_stats);
  kernels.add_rows("merge_shard_stats", merge_shard_stats);
  kernels.add_rows("shard_backward", shard_backward);
}

}  // namespace oar::cuda
