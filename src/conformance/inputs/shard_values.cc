#include "conformance/inputs/shard_values.h"

#include <cmath>

#include "conformance/inputs/values.h"
#include "ops/domain.h"
#include "ops/shards.h"

namespace oar::conformance {
namespace {

using shards::Backward;
using shards::Merge;

constexpr double kInf = std::numeric_limits<double>::infinity();

int axis_of(const Case& spec) { return spec.axis < 0 ? spec.axis + spec.shape.size() : spec.axis; }

bool is_merge(const OpDecl& op) { return op.name == "merge_shard_stats"; }

// The labels were drawn from 0 up to the shard's size. This shifts them to the shard's range of
// classes, and moves some into other shards.
void spread_labels(const Arguments& arguments, Buffer& labels, Random& random) {
  const auto options = arguments.options<oar_shard_options>();
  const int64_t total = shards::total_classes(arguments);
  const std::vector<double> drawn = labels.values();
  for (int64_t row = 0; total > 0 && row < labels.size(); ++row) {
    int64_t label = static_cast<int64_t>(drawn[row]) + options.first_class;
    if (drawn[row] == static_cast<double>(options.ignore_index) && arguments.classes() > 0)
      continue;
    if (label < 0 || label >= total || random.chance(0.4)) label = random.below(total);
    labels.set(row, static_cast<double>(labels.dtype() == DType::kU8 ? label & 0xFF : label));
  }
}

// Makes plausible merged statistics: the shard's own, changed as other shards might change them.
void fill_merged_stats(const Registry& registry, const Problem& problem, Random& random) {
  const Operands& given = problem.operands;
  Problem{find_op("shard_stats"),
          problem.options,
          {given[Backward::kLogits], given[Backward::kTarget], given[Backward::kWeight],
           given[Backward::kStats]}}
      .run_reference(registry);
  Buffer& stats = *given[Backward::kStats];
  const int64_t rows = given[Backward::kUpstream]->size();
  for (int64_t row = 0; row < rows; ++row) {
    const auto raise = [&](int which, double by) {
      if (which * rows < stats.size())
        stats.set(which * rows + row, stats.get(which * rows + row) + by);
    };
    if (stats.get(row) == -kInf && random.chance(0.8)) {
      stats.set(OAR_STAT_MAX * rows + row, 0);
      stats.set(OAR_STAT_LOG_SUM * rows + row, 0);
    }
    if (random.chance(0.4)) raise(OAR_STAT_MAX, random.uniform(0, 20));
    if (random.chance(0.4)) raise(OAR_STAT_LOG_SUM, std::exp(random.uniform(-20, 2)));
    if (random.chance(0.4)) raise(OAR_STAT_SHARE, random.uniform(0, 2));
    if (random.chance(0.4)) raise(OAR_STAT_ENTROPY, random.uniform(0, 2));
  }
}

// The shards' maxima are drawn as a row of logits is.
void fill_gathered(const Problem& problem, const Case& spec, ValueSource& source, Random& random) {
  Buffer& gathered = *problem.operands[Merge::kShards];
  Buffer maxima(gathered.dtype(), spec.shape);
  source.fill(problem.op.inputs[Merge::kShards], maxima);
  const int64_t count = shards::stat_count(problem.op, problem.options);
  int64_t inner = 1;
  for (int d = axis_of(spec) + 1; spec.shape.size() > 0 && d < spec.shape.size(); ++d)
    inner *= spec.shape[d];
  for (int64_t i = 0; i < maxima.size(); ++i) {
    const double max = maxima.get(i);
    const double log_sum =
        random.pick({0.0, std::exp(-random.uniform(0, 30)), random.uniform(0, 9)});
    const double target_weight = random.chance(0.5) ? 0 : random.uniform(0, 2);
    std::array stats = {max,
                        log_sum,
                        target_weight,
                        target_weight * random.pick({0.0, random.uniform(0, 20)}),
                        log_sum * random.uniform(1, 2),
                        static_cast<double>(random.below(3)),
                        static_cast<double>(random.below(200))};
    if (max == -kInf) stats = {max, max, target_weight, target_weight > 0 ? kInf : 0, 0, 0, 0};
    for (int64_t k = 0; k < count; ++k)
      gathered.set((i / inner * count + k) * inner + i % inner, stats[k]);
  }
}

void fill_merge_labels(const Problem& problem, Buffer& labels, Random& random) {
  const int64_t ignored = problem.options.get<oar_merge_shard_stats_options>(0).ignore_index;
  for (int64_t row = 0; row < labels.size(); ++row) {
    const int64_t label = random.chance(0.2) ? ignored : random.below(9);
    labels.set(row, static_cast<double>(labels.dtype() == DType::kU8 ? label & 0xFF : label));
  }
}

}  // namespace

void place_shard(const OpDecl& op, const Case& spec, Random& random, OptionValues& options) {
  if (is_merge(op) || spec.plain) return;
  const int64_t classes = spec.shape.size() > 0 ? spec.shape[axis_of(spec)] : 1;
  const auto first = random.pick<int64_t>({0, 3, 3, 40});
  const auto after = random.pick<int64_t>({0, 1, 9});
  options.set(offsetof(oar_shard_options, first_class), first);
  options.set(offsetof(oar_shard_options, total_classes), after == 0 ? 0 : first + classes + after);
}

Dims gathered_shape(const OpDecl& op, const Case& spec, const OptionValues& options) {
  const int64_t count = shards::stat_count(op, options);
  if (spec.shape.size() == 0) return {count};
  Dims shape = spec.shape;
  shape[axis_of(spec)] *= count;
  return shape;
}

void fill_shard_inputs(const Registry& registry, const Problem& problem, const Case& spec,
                       Random& random) {
  const OpDecl& op = problem.op;
  ValueSource source(op, problem.options, spec, problem.operands[op.primary]->dtype(), random);
  Buffer* target = problem.operands[op.find_operand(Role::kTarget)].get();
  if (is_merge(op)) {
    fill_gathered(problem, spec, source, random);
    if (target != nullptr) fill_merge_labels(problem, *target, random);
    return;
  }
  for (int i = 0; i < op.input_count(); ++i) {
    if (problem.operands[i] == nullptr || op.inputs[i].extent == Extent::kRowStats) continue;
    source.fill(op.inputs[i], *problem.operands[i]);
  }
  const Arguments arguments = problem.bind();
  if (is_integer(target->dtype())) spread_labels(arguments, *target, random);
  check_domains(arguments);
  if (op.name == "shard_backward") fill_merged_stats(registry, problem, random);
}

}  // namespace oar::conformance
