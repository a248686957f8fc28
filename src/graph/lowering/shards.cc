// The ops on shards of the classes. <oarlock/shards.h> defines the terms.
#include <oarlock/shards.h>

#include "graph/lowering/cross_entropy.h"

namespace oar::graph::lowering {
namespace {

// Each keeps the axis.
struct Stats {
  Expr max;
  Expr log_sum;
  Expr target_weight;
  Expr gap;
  Expr entropy;
  Expr argmax_high;
  Expr argmax_low;
};

int64_t stat_count(const Call& call) {
  return call.integer("scores") != 0 ? OAR_STATS_FOR_SCORES : OAR_STATS_FOR_LOSS;
}

// Without the axis.
Expr slice(const Expr& x, int axis, int index) {
  const Expr places = unsqueeze(indices(x, axis), axes_from(1, x.rank() - axis));
  return sum(select(equal(places, index), x, 0), {axis}, false);
}

// OpenVINO's own maximum of nothing but -inf is the lowest finite number.
Expr largest_of(const Rows& rows, const Expr& z) {
  const Expr unmasked = rows.sum(select(equal(z, -kInfinity), 0, 1, z.dtype()));
  return select(unmasked > 0, max(z, rows.axis()), -kInfinity);
}

Expr distance_below(const Expr& max, const Expr& z) {
  return select(equal(z, -kInfinity), kInfinity, max - z);
}

Expr first_place_of(const Rows& rows, const Expr& value, const Expr& among) {
  const Expr places = cast(rows.class_numbers(), among.dtype());
  return 0 - max(select(equal(among, value), -places, -kInfinity), rows.axis());
}

// NaN for a row with a NaN or +inf, else 0.
Expr poison_of(const Rows& rows, const Expr& z) {
  return rows.sum(select(z < kInfinity, 0, kNaN, z.dtype()));
}

// Gives a row without probabilities the values that say so.
void set_stats(Call& call, const Rows& rows, const Stats& stats, const Expr& poison) {
  const auto settled = [&](const Expr& value, double if_masked) {
    return select(equal(stats.max, -kInfinity), if_masked, value) + poison;
  };
  const std::array<Expr, OAR_STATS_FOR_SCORES> layers = {
      stats.max + poison,          settled(stats.log_sum, -kInfinity),
      stats.target_weight,         stats.gap + poison,
      settled(stats.entropy, 0),   settled(stats.argmax_high, 0),
      settled(stats.argmax_low, 0)};
  const auto layer = [&](int64_t i) { return unsqueeze(rows.squeezed(layers[i]), {0}); };
  Expr all = layer(0);
  for (int64_t i = 1; i < stat_count(call); ++i) all = concatenate(all, layer(i), 0);
  call.set("stats", all);
}

Expr unless_ignored(const Call& call, const Rows& rows, const Expr& x) {
  if (!call.has("target") || is_float(call.raw("target").dtype())) return x;
  const Expr labels = rows.per_row(cast(call.raw("target"), DType::kI64));
  return select(equal(labels, labels.builder().integer(call.integer("ignore_index"))), 0, x);
}

// Of the target, for each class of the shard. A bad label makes its row's NaN.
Expr target_weights_of(const Call& call, const Rows& rows) {
  const int64_t first = call.integer("first_class");
  const auto given = static_cast<double>(call.integer("total_classes"));
  const Expr total = given != 0 ? given : rows.classes() + static_cast<double>(first);
  Expr q = Rows::full(call.get("target"));
  if (!is_float(call.raw("target").dtype())) {
    const Expr labels = rows.per_row(cast(call.raw("target"), DType::kI64));
    const Expr own = labels - labels.builder().integer(first);
    const Expr poison =
        select(labels < cast(total, DType::kI64), select(labels < 0, kNaN, 0, call.dtype()), kNaN);
    q = select(equal(rows.class_numbers(), own), 1, 0, call.dtype()) + poison;
  }
  const double smoothing = call.real("label_smoothing");
  const Expr spread = smoothing == 0 ? 0 : smoothing / total;
  const Expr weights = rows.per_class(call.get_or("weight", 1));
  return unless_ignored(call, rows, weights * (q * (1 - smoothing) + spread));
}

void shard_stats(Call& call) {
  const Expr z = transformed(call, Rows::full(call.get("logits")));
  const Rows rows(call, z);
  const Distribution softmax(rows, z);
  const Expr target_weights = target_weights_of(call, rows);
  const auto [high, low] = std::div(call.integer("first_class"), int64_t{OAR_ARGMAX_RADIX});
  const Expr place = first_place_of(rows, softmax.max, z);
  const Expr carry =
      select(place < static_cast<double>(OAR_ARGMAX_RADIX - low), 0, 1, call.dtype());
  set_stats(call, rows,
            {.max = largest_of(rows, z),
             .log_sum = softmax.log_sum,
             .target_weight = rows.sum(target_weights),
             .gap = rows.sum(times(target_weights, distance_below(softmax.max, z))),
             .entropy = 0 - rows.sum(times(softmax.p, softmax.log_p())),
             .argmax_high = carry + static_cast<double>(high),
             .argmax_low = place + (static_cast<double>(low) - carry * OAR_ARGMAX_RADIX)},
            poison_of(rows, z));
}

// The shards take the place of the classes.
void merge_shard_stats(Call& call) {
  const Expr gathered = call.get("shards");
  const int axis = Rows(call, gathered).axis();
  Shape shape = gathered.shape();
  shape[axis] /= stat_count(call);
  shape.insert(shape.begin() + axis + 1, stat_count(call));
  const auto stat = [&](int which) { return slice(reshape(gathered, shape), axis + 1, which); };

  const Expr maxima = stat(OAR_STAT_MAX);
  const Rows rows(call, maxima);
  const Expr largest = largest_of(rows, maxima);
  const Expr below = distance_below(largest, maxima);
  const Distribution masses(rows, stat(OAR_STAT_LOG_SUM) - below);
  const Expr leads =
      equal(cast(rows.class_numbers(), call.dtype()), first_place_of(rows, largest, maxima));
  const Stats stats = {
      .max = largest,
      .log_sum = masses.logsumexp(),
      .target_weight = rows.sum(stat(OAR_STAT_SHARE)),
      .gap = rows.sum(stat(OAR_STAT_GAP) + times(stat(OAR_STAT_SHARE), below)),
      .entropy = rows.sum(times(masses.p, stat(OAR_STAT_ENTROPY) - masses.log_p())),
      .argmax_high = rows.sum(select(leads, stat(OAR_STAT_ARGMAX_HIGH), 0)),
      .argmax_low = rows.sum(select(leads, stat(OAR_STAT_ARGMAX_LOW), 0))};
  const Expr poison = poison_of(rows, maxima);
  set_stats(call, rows, stats, poison);

  const Expr logsumexp = stats.max + stats.log_sum;
  Expr loss =
      select(largest > -kInfinity, stats.gap + stats.target_weight * stats.log_sum, kNaN) + poison;
  if (const double z_loss = call.real("z_loss"); z_loss != 0) {
    loss = loss + z_loss * logsumexp * logsumexp;
  }
  call.set("loss", rows.squeezed(unless_ignored(call, rows, loss)));
}

void shard_backward(Call& call) {
  const Expr x = Rows::full(call.get("logits"));
  const Rows rows(call, x);
  const auto stat = [&](int which) { return rows.per_row(slice(call.get("stats"), 0, which)); };
  const Expr log_p = (transformed(call, x) - stat(OAR_STAT_MAX)) - stat(OAR_STAT_LOG_SUM);
  const Expr p = exp(log_p);
  const Expr target_weights = target_weights_of(call, rows);
  Expr others = stat(OAR_STAT_SHARE) - target_weights;
  if (const double z_loss = call.real("z_loss"); z_loss != 0) {
    others = others + (2 * z_loss) * (stat(OAR_STAT_MAX) + stat(OAR_STAT_LOG_SUM));
  }
  // With p - 1 taken whole, so that a confident row's tiny gradient keeps its precision.
  Expr gradient = rows.per_row(call.get("upstream")) * (p * others + target_weights * expm1(log_p));
  if (call.has("entropy_upstream")) {
    const Expr slope = times(p, log_p + stat(OAR_STAT_ENTROPY));
    gradient = gradient - rows.per_row(call.get("entropy_upstream")) * slope;
  }
  const double scale = call.real("logit_scale", 1);
  if (const double cap = call.real("softcap"); cap != 0) {
    gradient = times(4 * sigmoid_slope(scaled(x, scale) * (2 / cap)), gradient);
  }
  call.set("grad_logits", unless_ignored(call, rows, scale * gradient));
}

}  // namespace

void add_shard_rules(Rules& rules) {
  rules["shard_stats"] = shard_stats;
  rules["merge_shard_stats"] = merge_shard_stats;
  rules["shard_backward"] = shard_backward;
}

}  // namespace oar::graph::lowering
