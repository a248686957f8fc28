#include "conformance/inputs/draw.h"

#include "base/error.h"
#include "conformance/inputs/ctc_values.h"
#include "conformance/inputs/shard_values.h"
#include "conformance/inputs/values.h"
#include "ops/ctc_batch.h"
#include "ops/domain.h"
#include "ops/shards.h"

namespace oar::conformance {
namespace {

// Random arguments may break a rule that relates several of them, which only the op's own check
// knows. They are then drawn again, up to this many times.
constexpr int kMostDraws = 1000;

// A bad value causes no error if it lands in a token that is masked out, so this checks.
bool is_out_of_range(const Problem& problem) {
  try {
    check_domains(problem.bind());
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool is_full(const Arguments& arguments, int input) {
  const Extent extent = arguments.extent(input);
  return extent == Extent::kFull ||
         (extent == Extent::kBroadcast && arguments[input].shape == arguments.primary().shape);
}

class ProblemGenerator {
 public:
  ProblemGenerator(const OpDecl& op, DType dtype, const Case& spec)
      : op_(op), forward_(forward_of(op)), dtype_(dtype), spec_(spec), random_(spec.seed) {
    if (!op.halves_axis()) return;
    if (spec_.shape.size() == 0) spec_.shape.push_back(1);
    int64_t& size = spec_.shape[spec.axis < 0 ? spec.axis + spec_.shape.size() : spec.axis];
    if (size % 2 != 0) size *= 2;
  }

  std::optional<Problem> draw(const Registry& registry) {
    Problem problem = {op_, draw_options(), Operands(op_.operand_count())};
    mixed_types_ = !spec_.plain && random_.chance(0.4);
    if (is_head()) draw_teacher();
    if (is_shard()) place_shard(op_, spec_, random_, problem.options);
    for (int i = 0; i < op_.input_count(); ++i) {
      const OperandDecl& input = op_.inputs[i];
      if (!draw_wanted(input) && input.optional) continue;
      const DType dtype = i == op_.primary ? dtype_ : draw_dtype(input);
      problem.operands[i] = std::make_shared<Buffer>(
          dtype, draw_shape(input, dtype, problem.options), draw_layout(is_saved_output(input)));
    }
    try {
      add_outputs(problem);
      problem.bind();
      fill_inputs(registry, problem);
      if (spec_.out_of_range && !put_out_of_range(problem)) return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
    return problem;
  }

 private:
  bool is_saved_output(const OperandDecl& input) const {
    if (is_shard()) return input.role == Role::kShards || input.role == Role::kStats;
    return forward_.find_operand(input.role) >= forward_.input_count();
  }

  bool is_shard() const { return shards::is_shard_op(op_); }
  bool is_head() const { return op_.projection >= 0; }
  int64_t head_classes() const { return spec_.shape[spec_.shape.size() - 1]; }

  void draw_teacher() {
    top_k_ = spec_.out_of_range || (!spec_.plain && random_.chance(0.5));
    teacher_width_ = top_k_ ? std::min(head_classes(), random_.pick<int64_t>({1, 3, 20, 70}))
                            : random_.pick<int64_t>({spec_.width, spec_.width + 2, 2});
  }

  bool draw_wanted(const OperandDecl& input) {
    if (input.role == Role::kTeacherInput || input.role == Role::kTeacherWeight) return !top_k_;
    if (input.role == Role::kTeacherBias) return !top_k_ && !spec_.plain && random_.chance(0.4);
    if (input.constant) return top_k_;
    if (input.role == Role::kUpstream) return spec_.plain || random_.chance(0.8);
    return spec_.plain ? is_saved_output(input) : random_.chance(0.4);
  }

  int64_t draw_scratch_bytes() {
    if (spec_.smallest_chunks) return 1;
    return spec_.plain ? 0 : random_.pick<int64_t>({0, 1, 1 << 16, 1 << 19});
  }

  double draw_real(const OptionDecl& field) {
    // These are exact in every type, so the same elements match them in the reference's float64
    // call.
    if (field.name == "ignore_value") return random_.pick({-100.0, 0.5, 1.0});
    if (std::isinf(field.highest) && random_.chance(0.15)) return random_.sign() * field.highest;
    for (;;) {
      const double value = random_.pick({0.0, 1e-4, 0.1, 0.3, 1.0, 2.7, 30.0, -0.7});
      if (value >= field.lowest && value <= field.highest) {
        // Rounded, so that the reference's float64 call has its kinks at the same inputs.
        return is_corner(field) ? rounded_to(compute_type(dtype_), value) : value;
      }
    }
  }

  // A k: small ones are the usual, and large ones take other paths through the kernels.
  int64_t draw_count() {
    const int rank = spec_.shape.size();
    const int64_t classes = rank == 0 ? 1 : spec_.shape[(spec_.axis + rank) % rank];
    const int64_t any = random_.below(classes + 1);
    return std::min(classes, random_.pick<int64_t>({1, 2, 5, 50, any, any, classes}));
  }

  OptionValues draw_options() {
    using Kind = OptionDecl::Kind;
    OptionValues values = op_.options.defaults();
    for (const OptionDecl& field : op_.options.fields()) {
      // A sampled gradient has no bound for each element. Its own tests check its mean instead.
      if (field.name == "gradient_sampling" || (field.name == "seed" && is_head())) continue;
      // With this, the result is that for rounded inputs, which are drawn as bfloat16 anyway.
      if (field.name == "allow_bfloat16") continue;
      if (field.name == "seed") {
        values.set(field.offset, 2 * (random_.below(INT64_MAX) - INT64_MAX / 2));
      } else if (field.name == "k") {
        values.set(field.offset, draw_count());
      } else if (field.name == "axis") {
        values.set<int64_t>(field.offset, spec_.axis);
      } else if (field.name == "scratch_bytes") {
        values.set(field.offset, draw_scratch_bytes());
      } else if (field.name == "beta" && is_head() && !spec_.plain) {
        values.set(field.offset, random_.pick({0.0, 0.0, 0.0, 1.0, 1.0, 0.5, 0.3, 1e-4, 0.9999}));
      } else if (field.kind == Kind::kChoice && (spec_.choice || !spec_.plain)) {
        const int64_t choice = spec_.choice.value_or(random_.below(60));
        values.set<int64_t>(field.offset, choice % std::ssize(field.choices));
      } else if (spec_.plain || random_.chance(0.6)) {
        continue;
      } else if (field.kind == Kind::kFlag) {
        values.set<int64_t>(field.offset, 1 - values.get<int64_t>(field.offset));
      } else if (field.name == "top_k") {
        values.set(field.offset, draw_count() + random_.below(2));
      } else if (field.name == "top_p") {
        values.set(field.offset, random_.pick({0.0, 0.01, 0.37, 0.61, 0.93}));
      } else if (field.name == "p" && field.kind == Kind::kReal) {
        values.set(field.offset, random_.pick({1.0, 1.0, 1.5, 3.0, 30.0, field.highest}));
      } else if (field.name == "p") {
        values.set(field.offset, random_.pick<int64_t>({2, 2, 3}));
      } else if (field.kind == Kind::kInteger) {
        values.set(field.offset, random_.pick<int64_t>({-1, 0, 1, 255}));
      } else {
        values.set(field.offset, draw_real(field));
      }
    }
    return values;
  }

  DType draw_dtype(const OperandDecl& input) {
    const DType real = mixed_types_ ? random_.pick(kFloatTypes) : dtype_;
    const DType integer =
        spec_.plain ? DType::kI64 : random_.pick({DType::kI64, DType::kI32, DType::kU8});
    // No unsigned list can end early, and the work is its length times the classes.
    const bool is_large_list = input.domain == Domain::kClassList && spec_.shape.product() > 200;
    if (is_large_list && integer == DType::kU8) return DType::kI32;
    switch (input.type) {
      case TypeRule::kFloat: return real;
      case TypeRule::kCompute: return compute_type(dtype_);
      case TypeRule::kFloatOrBool: return random_.pick({real, DType::kBool});
      case TypeRule::kFloatOrInt: return random_.pick({real, integer, integer});
      case TypeRule::kAny: return random_.pick({real, real, integer, DType::kBool});
      case TypeRule::kInteger: return integer;
      case TypeRule::kInt64: return DType::kI64;
      case TypeRule::kBool: return DType::kBool;
      default: return dtype_;
    }
  }

  Dims draw_shape(const OperandDecl& input, DType dtype, const OptionValues& options) {
    if (input.role == Role::kShards) return gathered_shape(op_, spec_, options);
    const Dims& full = spec_.shape;
    const int given = is_head() ? -1 : spec_.axis;
    const int axis = given < 0 ? given + full.size() : given;
    Extent extent = input.extent;
    if (extent == Extent::kTarget) extent = is_float(dtype) ? Extent::kFull : Extent::kPerRow;
    if (extent == Extent::kLoss) {
      if (op_.options.read(Shared::kReduction, options, 0) != OAR_REDUCTION_NONE) return {};
      extent = op_.has_axis() || is_head() ? Extent::kPerRow : Extent::kFull;
    }
    if (extent == Extent::kProjection) return {full[axis], spec_.width};
    if (extent == Extent::kClassVectors) return {full[axis], teacher_width_};
    if (is_head() && (extent == Extent::kFull || extent == Extent::kRowVectors)) {
      Dims vectors = full;
      vectors[axis] = extent == Extent::kFull ? spec_.width : teacher_width_;
      if (input.role == Role::kSupport) vectors[axis] = random_.pick<int64_t>({0, 2, 9, 70});
      return vectors;
    }
    if (extent == Extent::kFull) return full;
    if (extent == Extent::kHalved) {
      Dims half = full;
      half[axis] /= 2;
      return half;
    }
    if (extent == Extent::kScalar) return random_.chance(0.5) ? Dims{} : Dims{1};
    if (extent == Extent::kPerClass) return {full.size() > 0 ? full[axis] : 1};
    Dims shape;
    if (extent == Extent::kBroadcast) {
      const int64_t first = random_.chance(0.5) ? 0 : random_.below(full.size() + 1);
      for (auto d = static_cast<int>(first); d < full.size(); ++d) {
        shape.push_back(random_.chance(0.3) ? 1 : full[d]);
      }
      return shape;
    }
    if (extent == Extent::kRowStats) shape.push_back(shards::stat_count(op_, options));
    const bool keepdims = op_.options.read(Shared::kKeepdims, options, 0) != 0;
    for (int d = 0; d < full.size(); ++d) {
      if (d != axis || keepdims) shape.push_back(d == axis ? 1 : full[d]);
    }
    return shape;
  }

  Layout draw_layout(bool written) {
    const Layout layout = spec_.layout.value_or(static_cast<Layout>(random_.below(kLayoutCount)));
    return written && overlaps_itself(layout) ? Layout::kDense : layout;
  }

  DType draw_output_dtype(const OperandDecl& output, DType expected) {
    if (!mixed_types_) return expected;
    switch (output.type) {
      case TypeRule::kSameOrF32:
      case TypeRule::kLoss: return random_.pick({dtype_, compute_type(dtype_)});
      case TypeRule::kOfInput: return random_.pick({expected, compute_type(expected)});
      default: return expected;
    }
  }

  void add_outputs(Problem& problem) {
    const auto views = views_of(problem.operands);
    const Arguments arguments(op_, views, &problem.options);
    bool in_place = spec_.in_place;
    for (int i = op_.input_count(); i < op_.operand_count(); ++i) {
      const OperandDecl& output = op_.operand(i);
      if (output.optional && random_.chance(0.35)) continue;
      if (output.gradient_of >= 0 && !arguments.has(output.gradient_of)) continue;
      const DType dtype = draw_output_dtype(output, arguments.expected_dtype(i));
      std::shared_ptr<Buffer>& buffer = problem.operands[i];
      if (in_place && output.in_place && arguments.extent(i) == Extent::kFull) {
        buffer = draw_overwritten(problem, arguments, dtype);
        in_place = buffer == nullptr;
      }
      if (buffer != nullptr) continue;
      buffer = std::make_shared<Buffer>(dtype, arguments.expected_shape(i), draw_layout(true));
    }
  }

  std::shared_ptr<Buffer> draw_overwritten(const Problem& problem, const Arguments& arguments,
                                           DType dtype) {
    Operands candidates;
    for (int i = 0; i < op_.input_count(); ++i) {
      const auto& input = problem.operands[i];
      if (input && op_.inputs[i].in_place && is_full(arguments, i) && input->dtype() == dtype &&
          !overlaps_itself(input->layout())) {
        candidates.push_back(input);
      }
    }
    return candidates.empty() ? nullptr : random_.pick(candidates);
  }

  // A _grad op's input that has the name of a forward operand gets that operand's values.
  void fill_inputs(const Registry& registry, const Problem& problem) {
    if (is_shard()) return fill_shard_inputs(registry, problem, spec_, random_);
    ValueSource source(forward_, problem.options, spec_, dtype_, random_);
    Problem forward = {forward_, problem.options, Operands(forward_.operand_count())};
    for (int i = 0; i < op_.input_count(); ++i) {
      const int saved = forward_.find_operand(op_.inputs[i].role);
      if (saved >= 0) forward.operands[saved] = problem.operands[i];
      if (saved < 0 && problem.operands[i]) source.fill(op_.inputs[i], *problem.operands[i]);
    }
    auto& primary = forward.operands[forward_.primary];
    if (primary == nullptr) primary = std::make_shared<Buffer>(dtype_, spec_.shape);
    if (is_head())
      source.fill_head(forward.operands,
                       Dims(spec_.shape.data(), spec_.shape.size() - 1).product());
    for (int i = 0; !is_head() && i < forward_.input_count(); ++i) {
      if (forward.operands[i]) source.fill(forward_.inputs[i], *forward.operands[i]);
    }
    const auto outputs = std::span(forward.operands).subspan(forward_.input_count());
    if (std::ranges::all_of(outputs, [](const auto& output) { return !output; })) {
      check_domains(problem.bind());  // labels of no class need an ignore_index that they can hold
      return;
    }
    if (outputs[0] == nullptr) {
      const Arguments arguments(forward_, views_of(forward.operands), &forward.options);
      const int result = forward_.input_count();
      outputs[0] = std::make_shared<Buffer>(arguments.expected_dtype(result),
                                            arguments.expected_shape(result));
    }
    forward.run_reference(registry);
  }

  bool put_out_of_range(const Problem& problem) {
    ValueSource source(forward_, problem.options, spec_, dtype_, random_);
    const int64_t first = random_.below(60);
    for (int64_t turn = first; turn < first + op_.input_count(); ++turn) {
      const int64_t i = turn % op_.input_count();
      if (op_.inputs[i].domain == Domain::kAny || problem.operands[i] == nullptr) continue;
      if (source.put_out_of_range(op_.inputs[i], *problem.operands[i]))
        return is_out_of_range(problem);
    }
    return false;
  }

  const OpDecl& op_;
  const OpDecl& forward_;
  DType dtype_;
  Case spec_;
  Random random_;
  bool mixed_types_ = false;
  bool top_k_ = false;
  int64_t teacher_width_ = 0;  // or the k of its top k, or the number of candidates
};

}  // namespace

Problem draw_problem(const Registry& registry, const OpDecl& op, DType dtype, const Case& spec) {
  if (ctc::is_ctc_op(op)) return draw_ctc_problem(op, dtype, spec);
  ProblemGenerator generator(op, dtype, spec);
  for (int i = 0; i < kMostDraws; ++i) {
    if (std::optional<Problem> problem = generator.draw(registry)) return std::move(*problem);
  }
  fail(OAR_INTERNAL_ERROR, op.name, ": found no valid call of shape ", spec.shape);
}

}  // namespace oar::conformance
