// These ops have no gradient op. What differentiates a shard needs the other shards' statistics.
#include "ops/shards.h"

#include <algorithm>

#include "base/error.h"
#include "ops/families.h"

namespace oar {
namespace {

using Kind = OptionDecl::Kind;
using ShardOptions = oar_shard_options;
using MergeOptions = oar_merge_shard_stats_options;

// So many still leave both parts of an argmax exact in float32.
constexpr int64_t kMostClasses = int64_t{OAR_ARGMAX_RADIX} * OAR_ARGMAX_RADIX;

std::optional<int64_t> integer_option(const OpDecl& op, const OptionValues& values,
                                      std::string_view name) {
  const auto field = std::ranges::find(op.options.fields(), name, &OptionDecl::name);
  if (field == op.options.fields().end()) return std::nullopt;
  return values.get<int64_t>(field->offset);
}

OptionsDecl shard_options() {
  using Logit = LogitOptions<ShardOptions>;
  return {ShardOptions OAR_SHARD_OPTIONS_INIT,
          {axis_option(offsetof(ShardOptions, axis)),
           {"first_class", Kind::kInteger, offsetof(ShardOptions, first_class)},
           {"total_classes", Kind::kInteger, offsetof(ShardOptions, total_classes)},
           Logit::ignore_index(),
           Logit::label_smoothing(),
           Logit::logit_scale(),
           Logit::softcap(),
           Logit::z_loss(),
           {"scores", Kind::kFlag, offsetof(ShardOptions, scores)}}};
}

template <class Operands>
void check_shard(const Arguments& arguments) {
  const auto given = arguments.options<ShardOptions>();
  const int64_t classes = arguments.classes();
  if (given.first_class < 0 || given.first_class > kMostClasses - classes) {
    fail(OAR_INVALID_ARGUMENT, "first_class: expected 0 to ", kMostClasses - classes, ", got ",
         given.first_class);
  }
  if (given.total_classes != 0 && given.total_classes < given.first_class + classes) {
    fail(OAR_INVALID_ARGUMENT, "total_classes: expected at least ", given.first_class + classes,
         " for a shard of ", classes, " classes from class ", given.first_class, ", got ",
         given.total_classes);
  }
  check_ignore_index(arguments[Operands::kTarget].dtype, given.ignore_index);
}

void check_backward(const Arguments& arguments) {
  check_shard<shards::Backward>(arguments);
  if (arguments.has(shards::Backward::kEntropyUpstream) &&
      arguments.options<ShardOptions>().scores == 0) {
    fail(OAR_INVALID_ARGUMENT,
         "entropy_upstream: expected statistics that hold the entropy, got none: set scores");
  }
}

void check_merge(const Arguments& arguments) {
  const int64_t count = shards::stat_count(arguments.op, arguments.option_values);
  if (arguments.classes() % count == 0) return;
  fail(OAR_INVALID_ARGUMENT, "shards: expected ", count, " statistics for each shard along axis ",
       arguments.axis.value_or(0), ", got shape ", arguments.primary().shape);
}

}  // namespace

bool shards::is_shard_op(const OpDecl& op) {
  return integer_option(op, op.options.defaults(), "scores").has_value();
}

int64_t shards::stat_count(const OpDecl& op, const OptionValues& options) {
  const std::optional<int64_t> scores = integer_option(op, options, "scores");
  if (!scores) return 2;
  return *scores != 0 ? OAR_STATS_FOR_SCORES : OAR_STATS_FOR_LOSS;
}

int64_t shards::total_classes(const Arguments& arguments) {
  const auto option = [&](std::string_view name) {
    return integer_option(arguments.op, arguments.option_values, name).value_or(0);
  };
  return std::max(option("total_classes"), option("first_class") + arguments.classes());
}

void declare_shards(std::vector<OpDecl>& ops) {
  constexpr double kUlps = 12;
  const OperandDecl logits = elementwise("logits", TypeRule::kFloat);
  const OperandDecl target = {.name = "target",
                              .extent = Extent::kTarget,
                              .type = TypeRule::kFloatOrInt,
                              .domain = Domain::kClassLabel};
  const OperandDecl weight = optional({"weight", Extent::kPerClass, TypeRule::kFloat});
  const OperandDecl stats = {"stats", Extent::kRowStats, TypeRule::kCompute};

  ops.push_back({.name = "shard_stats",
                 .inputs = {logits, target, weight},
                 .outputs = {stats},
                 .options = shard_options(),
                 .check = check_shard<shards::Stats>,
                 .ulps = kUlps});
  ops.push_back({.name = "merge_shard_stats",
                 .inputs = {{"shards", Extent::kFull, TypeRule::kFloat},
                            optional({"target", Extent::kPerRow, TypeRule::kInteger})},
                 .outputs = {stats, optional({"loss", Extent::kPerRow, TypeRule::kCompute})},
                 .options = {MergeOptions OAR_MERGE_SHARD_STATS_OPTIONS_INIT,
                             {axis_option(offsetof(MergeOptions, axis)),
                              LogitOptions<MergeOptions>::ignore_index(),
                              LogitOptions<MergeOptions>::z_loss(),
                              {"scores", Kind::kFlag, offsetof(MergeOptions, scores)}}},
                 .check = check_merge,
                 .ulps = kUlps});
  ops.push_back({.name = "shard_backward",
                 .inputs = {{"upstream", Extent::kPerRow, TypeRule::kFloat},
                            logits,
                            target,
                            stats,
                            weight,
                            optional({"entropy_upstream", Extent::kPerRow, TypeRule::kFloat})},
                 .outputs = {elementwise("grad_logits")},
                 .primary = shards::Backward::kLogits,
                 .options = shard_options(),
                 .check = check_backward,
                 .ulps = kUlps});
}

}  // namespace oar
