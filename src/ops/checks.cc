// The rules that tie several of an op's arguments together. Each declaration names its own, which
// its gradient op shares. The ops' shape functions are here too.
#include <oarlock/oarlock.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/shards.h"
#include "ops/table.h"

namespace oar {
namespace {

// A divisor, as an option or as a tensor, comes once and needs the mean.
template <class Options>
void check_divisor(const Arguments& arguments) {
  const bool as_option = arguments.options<Options>().divisor != 0;
  const bool as_tensor = arguments.input(Role::kDivisor) != nullptr;
  if (as_option && as_tensor) {
    fail(OAR_INVALID_ARGUMENT, "divisor: expected a number or a tensor, got both");
  }
  if ((as_option || as_tensor) && arguments.reduction() != OAR_REDUCTION_MEAN) {
    fail(OAR_INVALID_ARGUMENT, "divisor: expected reduction \"mean\" with it, got \"",
         arguments.reduction() == OAR_REDUCTION_SUM ? "sum" : "none", '"');
  }
}

// A target of probabilities has no labels to ignore.
void check_ignore_index(const Arguments& arguments, int64_t ignore_index) {
  const int target = arguments.op.find_operand(Role::kTarget);
  if (!is_float(arguments[target].dtype) || ignore_index < 0) return;
  fail(OAR_INVALID_ARGUMENT, "ignore_index: expected class labels as the ",
       arguments.op.inputs[target].label, ", to ignore ", ignore_index, ", got probabilities");
}

// Two inputs that come together or not at all, and whose last dimensions agree. Returns whether
// they are present.
bool check_pair(const Arguments& arguments, Role first_role, Role second_role) {
  int first = arguments.op.find_operand(first_role);
  int second = arguments.op.find_operand(second_role);
  const auto name = [&](int operand) { return arguments.op.inputs[operand].label; };
  if (arguments.has(first) != arguments.has(second)) {
    if (arguments.has(first)) std::swap(first, second);
    fail(OAR_INVALID_ARGUMENT, name(first), ": expected a tensor to go with ", name(second),
         ", got none");
  }
  if (!arguments.has(first)) return false;
  const Dims& model = arguments[first].shape;
  Dims expected = arguments[second].shape;
  expected[expected.size() - 1] = model[model.size() - 1];
  if (arguments[second].shape == expected) return true;
  fail(OAR_INVALID_ARGUMENT, name(second), ": expected shape ", expected, " for ", name(first),
       " of shape ", model, ", got ", arguments[second].shape);
}

// Kernels divide a scale and a cap by the temperature, and keep the result in float32.
void check_softened(std::string_view name, double value, double temperature, double smallest) {
  const double size = std::abs(value) / temperature;
  if (value == 0 || (size >= smallest && size <= OptionDecl::kLargest)) return;
  fail(OAR_INVALID_ARGUMENT, name, ": expected a ratio to temperature in float32's range, got ",
       number_text(value), " and ", number_text(temperature));
}

}  // namespace

void check_selu(const Arguments& arguments) {
  const auto given = arguments.options<oar_selu_options>();
  if (std::abs(given.alpha * given.gamma) <= OptionDecl::kLargest) return;
  fail(OAR_INVALID_ARGUMENT, "alpha: expected a product with ",
       arguments.op.options.label(offsetof(oar_selu_options, gamma)), " in float32's range, got ",
       number_text(given.alpha), " and ", number_text(given.gamma));
}

void check_hardtanh(const Arguments& arguments) {
  using Options = oar_hardtanh_options;
  const auto given = arguments.options<Options>();
  if (given.min_val <= given.max_val) return;
  const OptionsDecl& declared = arguments.op.options;
  fail(OAR_INVALID_ARGUMENT, declared.label(offsetof(Options, min_val)), ": expected at most ",
       declared.label(offsetof(Options, max_val)), ", ", number_text(given.max_val), ", got ",
       number_text(given.min_val));
}

// Summed and kept dimensions never merge, however the tensors are packed, so they must fit a loop.
void check_prelu_grad(const Arguments& arguments) {
  const Dims& shape = arguments.primary().shape;
  const Dims& weight = arguments.input(Role::kWeight)->shape;
  const int lacking = shape.size() - weight.size();
  int groups = 0;
  bool was_summed = false;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    const bool summed = d < lacking || weight[d - lacking] == 1;
    if (groups == 0 || summed != was_summed || shape[d] == 0) ++groups;
    was_summed = summed;
  }
  if (groups <= kMaxLoopRank) return;
  fail(OAR_INVALID_ARGUMENT, "weight: expected at most ", kMaxLoopRank - 1,
       " changes between broadcast and full dimensions for ",
       arguments.op.inputs[arguments.op.primary].label, " of shape ", shape, ", got ", weight);
}

void check_cross_entropy(const Arguments& arguments) {
  check_divisor<oar_cross_entropy_options>(arguments);
  check_ignore_index(arguments, arguments.options<oar_cross_entropy_options>().ignore_index);
}

void check_cross_entropy_from_softmax(const Arguments& arguments) {
  check_cross_entropy(arguments);
  const auto given = arguments.options<oar_cross_entropy_options>();
  if (given.softcap != 0) {
    fail(OAR_INVALID_ARGUMENT, "softcap: expected none, got ", given.softcap,
         "; its slope needs the logits, so use cross_entropy_grad");
  }
  if (given.z_loss != 0 && arguments.input(Role::kStats) == nullptr) {
    fail(OAR_INVALID_ARGUMENT, "stats: expected the forward op's, which z_loss needs, got none");
  }
}

void check_nll_loss(const Arguments& arguments) { check_divisor<oar_nll_loss_options>(arguments); }

void check_linear_cross_entropy(const Arguments& arguments) {
  check_divisor<oar_linear_cross_entropy_options>(arguments);
}

void check_linear_kl_div(const Arguments& arguments) {
  const bool hidden = check_pair(arguments, Role::kTeacherInput, Role::kTeacherWeight);
  const bool top_k = check_pair(arguments, Role::kTeacherLogprobs, Role::kTeacherIndices);
  if (hidden == top_k) {
    fail(OAR_INVALID_ARGUMENT,
         "teacher: expected teacher_input with teacher_weight, or teacher_logprobs with "
         "teacher_indices, got ",
         hidden ? "both" : "neither");
  }
  const auto given = arguments.options<oar_linear_kl_div_options>();
  check_softened("logit_scale", given.logit_scale, given.temperature, 0);
  check_softened("teacher_logit_scale", given.teacher_logit_scale, given.temperature, 0);
  check_softened("softcap", given.softcap, given.temperature, OptionDecl::kSmallestPositive);
  check_softened("teacher_softcap", given.teacher_softcap, given.temperature,
                 OptionDecl::kSmallestPositive);
  const auto refuse = [&](bool is_given, std::string_view name) {
    if (!top_k || !is_given) return;
    fail(OAR_INVALID_ARGUMENT, name, ": expected teacher_input and teacher_weight with it, got ",
         "teacher_logprobs, which are past that step");
  };
  refuse(arguments.input(Role::kTeacherBias) != nullptr, "teacher_bias");
  refuse(given.teacher_logit_scale != 1, "teacher_logit_scale");
  refuse(given.teacher_softcap != 0, "teacher_softcap");
}

// The candidates' log-probabilities are shaped as the candidates, and without those are empty.
void shape_of_token_statistics(const Signature& call, int operand, SymbolicShape& shape) {
  const Role role = call.op.operand(operand).role;
  if (role != Role::kCandidateLogprobs && role != Role::kCandidateLogprobsUpstream) {
    return shape_from_extent(call, operand, shape);
  }
  const int last = call.rank(call.op.primary) - 1;
  const int candidates = call.op.find_operand(Role::kCandidates);
  for (int d = 0; d < last; ++d) shape.push_back(SymbolicSize::of(call.op.primary, d));
  shape.push_back(call.has(candidates) ? SymbolicSize::of(candidates, last)
                                       : SymbolicSize::fixed(0));
}

void check_vector_loss(const Arguments& arguments) {
  const Dims& shape = arguments.primary().shape;
  if (arguments.classes() > 0 || std::ranges::count(shape, 0) > 1) return;
  fail(OAR_INVALID_ARGUMENT, arguments.op.inputs[arguments.op.primary].label,
       ": expected vectors of one element or more, got shape ", shape);
}

void check_shard(const Arguments& arguments) {
  // So many still leave both parts of an argmax exact in float32.
  constexpr int64_t kMostClasses = int64_t{OAR_ARGMAX_RADIX} * OAR_ARGMAX_RADIX;
  const auto given = arguments.options<oar_shard_options>();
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
  check_ignore_index(arguments, given.ignore_index);
  if (arguments.input(Role::kEntropyUpstream) != nullptr && given.scores == 0) {
    fail(OAR_INVALID_ARGUMENT,
         "entropy_upstream: expected statistics that hold the entropy, got none: set scores");
  }
}

void check_merge_shard_stats(const Arguments& arguments) {
  const int64_t count = shards::stat_count(arguments.op, arguments.option_values);
  if (arguments.classes() % count == 0) return;
  fail(OAR_INVALID_ARGUMENT, "shards: expected ", count, " statistics for each shard along axis ",
       arguments.axis.value_or(0), ", got shape ", arguments.primary().shape);
}

}  // namespace oar
