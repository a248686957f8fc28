#include "ops/arguments.h"

#include "base/error.h"
#include "layout/overlap.h"

namespace oar {
namespace {

bool broadcasts_to(const Dims& shape, const Dims& target) {
  const int missing = target.size() - shape.size();
  if (missing < 0) return false;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && shape[d] != target[d + missing]) return false;
  }
  return true;
}

// A head's parameters are often mapped straight from a file, which need not align them, and are too
// large to copy.
bool may_lie_anywhere(const OpDecl& op, int operand) {
  const Extent extent = op.operand(operand).extent;
  return op.projection >= 0 && operand < op.input_count() &&
         (extent == Extent::kProjection || extent == Extent::kClassVectors ||
          extent == Extent::kPerClass);
}

void check_alignment(const Tensor& tensor, std::string_view name) {
  const uintptr_t place =
      reinterpret_cast<uintptr_t>(tensor.data) - reinterpret_cast<uintptr_t>(tensor.handle);
  const uintptr_t excess = place & (size_of(tensor.dtype) - 1);
  if (excess == 0) return;
  fail(OAR_INVALID_ARGUMENT, name, ": expected an address aligned to ", size_of(tensor.dtype),
       " bytes, got one that is off by ", excess);
}

bool matches(const Dims& shape, const Dims& expected) {
  return std::ranges::equal(shape, expected, [](int64_t size, int64_t wanted) {
    return size == wanted || wanted == kAnySize;
  });
}

std::string shape_text(const Dims& expected) {
  std::string text;
  for (const int64_t size : expected) {
    text += (text.empty() ? "" : ", ") + (size == kAnySize ? "any" : concat(size));
  }
  return concat('[', text, ']');
}

}  // namespace

Arguments::Arguments(const OpDecl& declaration, std::span<const oar_tensor* const> inputs,
                     const void* given_options)
    : Signature(declaration, given_options) {
  for (int i = 0; i < op.input_count(); ++i) import_operand(i, inputs[i]);
  check_dtype(op.primary);
  resolve_axis(primary().shape);
  if (op.halves_axis() && classes() % 2 != 0) {
    fail(OAR_INVALID_ARGUMENT, op.inputs[op.primary].label, ": expected an even size along ",
         op.options.label(Shared::kAxis), " ", op.options.read(Shared::kAxis, option_values, 0),
         ", got shape ", primary().shape);
  }
  for (int i = 0; i < op.input_count(); ++i) {
    if (i == op.primary || !has(i)) continue;
    check_dtype(i);
    check_shape(i);
  }
  if (op.check != nullptr) op.check(*this);
}

void Arguments::bind_outputs(std::span<const oar_tensor* const> outputs) {
  for (int i = op.input_count(); i < op.operand_count(); ++i) {
    import_operand(i, outputs[i - op.input_count()]);
    if (!has(i)) continue;
    check_dtype(i);
    check_shape(i);
    check_overlap(i);
  }
  if (present >> op.input_count() == 0) {
    fail(OAR_INVALID_ARGUMENT, op.outputs.front().label,
         ": expected at least one output, got none");
  }
}

Dims Arguments::expected_shape(int operand) const {
  // The commonest case skips the symbols, which would show in a small call's time.
  if (op.shape == nullptr && extent(operand) == Extent::kFull) return primary().shape;
  Dims shape;
  for (const SymbolicSize& size : symbolic_shape(operand)) {
    const int64_t whole = size.is_fixed() ? size.number : tensors[size.input].shape[size.dim];
    shape.push_back(size.is_fixed() || size.number == 1 ? whole : whole / size.number);
  }
  return shape;
}

void Arguments::import_operand(int operand, const oar_tensor* source) {
  const OperandDecl& declared = op.operand(operand);
  if (source != nullptr) {
    import_tensor(*source, declared.label, tensors[operand]);
    if (!may_lie_anywhere(op, operand)) check_alignment(tensors[operand], declared.label);
    describe(operand, tensors[operand].dtype, tensors[operand].rank());
  } else if (!declared.optional) {
    fail(OAR_INVALID_ARGUMENT, declared.label, ": expected a tensor, got a null pointer");
  }
}

void Arguments::check_shape(int operand) const {
  const OperandDecl& declared = op.operand(operand);
  const Tensor& tensor = tensors[operand];
  const Extent resolved = extent(operand);
  if (resolved == Extent::kScalar) {
    if (tensor.size() == 1) return;
    fail(OAR_INVALID_ARGUMENT, declared.label, ": expected one element, got shape ", tensor.shape);
  }
  if (resolved == Extent::kBroadcast && operand < op.input_count()) {
    if (broadcasts_to(tensor.shape, primary().shape)) return;
    fail(OAR_INVALID_ARGUMENT, declared.label, ": expected a shape that broadcasts to ",
         primary().shape, ", got ", tensor.shape);
  }
  const Dims expected = expected_shape(operand);
  if (matches(tensor.shape, expected)) return;
  std::string reading;
  if (declared.extent == Extent::kTarget) {
    reading = resolved == Extent::kFull
                  ? concat(" (a float ", declared.label, " holds probabilities)")
                  : concat(" (an integer ", declared.label, " holds class labels)");
  }
  const bool by_classes = resolved == Extent::kPerClass || resolved == Extent::kClassVectors ||
                          (resolved == Extent::kProjection && operand != op.projection);
  int model = by_classes && op.projection >= 0 ? op.projection : op.primary;
  if (resolved == Extent::kBroadcast) model = declared.gradient_of;
  const bool by_candidates = declared.role == Role::kCandidateLogprobs ||
                             declared.role == Role::kCandidateLogprobsUpstream;
  if (by_candidates && input(Role::kCandidates) != nullptr) {
    model = op.find_operand(Role::kCandidates);
  }
  fail(OAR_INVALID_ARGUMENT, declared.label, ": expected shape ", shape_text(expected), " for ",
       op.inputs[model].label, " of shape ", tensors[model].shape, ", got ", tensor.shape, reading);
}

void Arguments::check_overlap(int output) {
  const OperandDecl& declared = op.operand(output);
  const Tensor& tensor = tensors[output];
  if (may_overlap_itself(tensor)) {
    fail(OAR_INVALID_ARGUMENT, declared.label,
         ": expected elements that do not overlap, got shape ", tensor.shape, " with strides ",
         tensor.strides);
  }
  for (int other = 0; other < output; ++other) {
    if (!has(other) || !may_overlap(tensor, tensors[other])) continue;
    const bool allowed = other < op.input_count() && declared.in_place &&
                         op.inputs[other].in_place && extent(output) == Extent::kFull &&
                         (extent(other) == Extent::kFull || extent(other) == Extent::kBroadcast);
    if (!allowed || !same_view(tensor, tensors[other])) {
      fail(OAR_INVALID_ARGUMENT, declared.label, ": expected memory of its own",
           allowed ? ", or the very same view for an in-place call" : "", ", got an overlap with ",
           op.operand(other).label);
    }
    in_place = true;
  }
}

}  // namespace oar
