#include "ops/arguments.h"

#include "base/error.h"
#include "layout/overlap.h"
#include "ops/shards.h"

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
    return size == wanted || wanted == Arguments::kAnySize;
  });
}

std::string shape_text(const Dims& expected) {
  std::string text;
  for (const int64_t size : expected) {
    text += (text.empty() ? "" : ", ") + (size == Arguments::kAnySize ? "any" : concat(size));
  }
  return concat('[', text, ']');
}

// The input NAME, for the output "grad_NAME".
int differentiated_by(const OpDecl& op, int output) {
  return op.find_operand(op.operand(output).name.substr(kGradientPrefix.size()));
}

// `expected` is what Arguments::expected_dtype gives.
bool dtype_fits(TypeRule rule, DType dtype, DType primary, DType expected) {
  switch (rule) {
    case TypeRule::kFloat: return is_float(dtype);
    case TypeRule::kSameOrF32:
    case TypeRule::kLoss: return dtype == primary || dtype == compute_type(primary);
    case TypeRule::kFloatOrBool: return !is_integer(dtype);
    case TypeRule::kFloatOrInt: return dtype != DType::kBool;
    case TypeRule::kAny: return true;
    case TypeRule::kOfInput: return dtype == expected || dtype == compute_type(expected);
    case TypeRule::kInteger: return is_integer(dtype);
    default: return dtype == expected;
  }
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): import() fills option_values
Arguments::Arguments(const OpDecl& declaration, std::span<const oar_tensor* const> inputs,
                     const void* given_options)
    : op(declaration) {
  op.options.import(given_options, option_values);
  for (int i = 0; i < op.input_count(); ++i) import_operand(i, inputs[i]);
  check_dtype(op.primary);
  resolve_axis();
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
    fail(OAR_INVALID_ARGUMENT, op.outputs.front().name, ": expected at least one output, got none");
  }
}

Extent Arguments::extent(int operand) const {
  const Extent declared = op.operand(operand).extent;
  if (declared == Extent::kTarget) {
    return is_float(tensors[operand].dtype) ? Extent::kFull : Extent::kPerRow;
  }
  if (declared != Extent::kLoss) return declared;
  if (reduction() != OAR_REDUCTION_NONE) return Extent::kScalar;
  return axis ? Extent::kPerRow : Extent::kFull;
}

Dims Arguments::expected_shape(int operand) const {
  const Extent resolved = extent(operand);
  const Dims& full = primary().shape;
  if (resolved == Extent::kBroadcast && operand >= op.input_count()) {
    return tensors[differentiated_by(op, operand)].shape;
  }
  if (resolved == Extent::kFull || resolved == Extent::kBroadcast) return full;
  if (resolved == Extent::kHalved) {
    Dims half = full;
    half[axis.value_or(0)] /= 2;
    return half;
  }
  if (resolved == Extent::kScalar) return {};
  if (resolved == Extent::kPerClass) return {classes()};
  if (resolved == Extent::kClassVectors) return {classes(), kAnySize};
  if (resolved == Extent::kProjection) {
    return {operand == op.projection ? kAnySize : classes(), full[full.size() - 1]};
  }
  const bool keepdims = op.options.read(Shared::kKeepdims, option_values, 0) != 0;
  Dims rows;
  if (resolved == Extent::kRowStats) rows.push_back(shards::stat_count(op, option_values));
  for (int d = 0; d < full.size(); ++d) {
    if (d != axis) {
      rows.push_back(full[d]);
    } else if (keepdims) {
      rows.push_back(1);
    }
  }
  if (resolved == Extent::kRowVectors) rows.push_back(kAnySize);
  return rows;
}

DType Arguments::expected_dtype(int operand) const {
  const DType own = primary().dtype;
  switch (op.operand(operand).type) {
    case TypeRule::kCompute: return compute_type(own);
    case TypeRule::kLoss:
      // Scores for each token get summed and subtracted, which 16 bits are too coarse for.
      if (op.operand(operand).extent == Extent::kPerRow) return compute_type(own);
      for (int i = 0; i < op.input_count(); ++i) {
        const bool counts = has(i) && is_float(tensors[i].dtype) && extent(i) != Extent::kScalar;
        if (counts && tensors[i].dtype != own) return compute_type(own);
      }
      return own;
    case TypeRule::kOfTarget: {
      const DType target = tensors[op.find_operand("target")].dtype;
      if (is_float(target)) return target;
      fail(OAR_INVALID_DTYPE, op.operand(operand).name,
           ": expected a target of probabilities to differentiate, got ", name_of(target),
           " labels");
    }
    case TypeRule::kOfInput: {
      const std::string_view name = op.operand(operand).name;
      const int input = differentiated_by(op, operand);
      if (has(input)) return tensors[input].dtype;
      fail(OAR_INVALID_ARGUMENT, name, ": expected a ", op.operand(input).name,
           " to differentiate, got none");
    }
    case TypeRule::kInteger:
    case TypeRule::kInt64: return DType::kI64;
    case TypeRule::kBool: return DType::kBool;
    default: return own;
  }
}

void Arguments::import_operand(int operand, const oar_tensor* source) {
  const OperandDecl& declared = op.operand(operand);
  if (source != nullptr) {
    import_tensor(*source, declared.name, tensors[operand]);
    if (!may_lie_anywhere(op, operand)) check_alignment(tensors[operand], declared.name);
    present |= 1U << operand;
  } else if (!declared.optional) {
    fail(OAR_INVALID_ARGUMENT, declared.name, ": expected a tensor, got a null pointer");
  }
}

void Arguments::resolve_axis() {
  if (op.projection >= 0) {
    if (primary().rank() == 0) {
      fail(OAR_INVALID_ARGUMENT, op.inputs[op.primary].name,
           ": expected at least one dimension, got shape []");
    }
    axis = primary().rank() - 1;
  }
  if (!op.has_axis()) return;
  const int64_t given = op.options.read(Shared::kAxis, option_values, 0);
  const int rank = std::max(primary().rank(), 1);
  if (given < -rank || given >= rank) {
    fail(OAR_INVALID_ARGUMENT, "axis: expected ", -rank, " to ", rank - 1, " for ",
         op.inputs[op.primary].name, " of shape ", primary().shape, ", got ", given);
  }
  axis = static_cast<int>(given < 0 ? given + rank : given);
  if (op.halves_axis() && classes() % 2 != 0) {
    fail(OAR_INVALID_ARGUMENT, op.inputs[op.primary].name, ": expected an even size along axis ",
         given, ", got shape ", primary().shape);
  }
}

void Arguments::check_dtype(int operand) const {
  const OperandDecl& declared = op.operand(operand);
  const DType expected = expected_dtype(operand);
  const auto fits = [&](DType dtype) {
    return dtype_fits(declared.type, dtype, primary().dtype, expected);
  };
  if (fits(tensors[operand].dtype)) return;
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    if (fits(static_cast<DType>(i))) names.push_back(name_of(static_cast<DType>(i)));
  }
  fail(OAR_INVALID_DTYPE, declared.name, ": expected ", alternatives(names), ", got ",
       name_of(tensors[operand].dtype));
}

void Arguments::check_shape(int operand) const {
  const OperandDecl& declared = op.operand(operand);
  const Tensor& tensor = tensors[operand];
  const Extent resolved = extent(operand);
  if (resolved == Extent::kScalar) {
    if (tensor.size() == 1) return;
    fail(OAR_INVALID_ARGUMENT, declared.name, ": expected one element, got shape ", tensor.shape);
  }
  if (resolved == Extent::kBroadcast && operand < op.input_count()) {
    if (broadcasts_to(tensor.shape, primary().shape)) return;
    fail(OAR_INVALID_ARGUMENT, declared.name, ": expected a shape that broadcasts to ",
         primary().shape, ", got ", tensor.shape);
  }
  const Dims expected = expected_shape(operand);
  if (matches(tensor.shape, expected)) return;
  const char* reading = "";
  if (declared.extent == Extent::kTarget) {
    reading = resolved == Extent::kFull ? " (a float target holds probabilities)"
                                        : " (an integer target holds class labels)";
  }
  const bool by_classes = resolved == Extent::kPerClass || resolved == Extent::kClassVectors ||
                          (resolved == Extent::kProjection && operand != op.projection);
  int model = by_classes && op.projection >= 0 ? op.projection : op.primary;
  if (resolved == Extent::kBroadcast) model = differentiated_by(op, operand);
  fail(OAR_INVALID_ARGUMENT, declared.name, ": expected shape ", shape_text(expected), " for ",
       op.inputs[model].name, " of shape ", tensors[model].shape, ", got ", tensor.shape, reading);
}

void Arguments::check_overlap(int output) {
  const OperandDecl& declared = op.operand(output);
  const Tensor& tensor = tensors[output];
  if (may_overlap_itself(tensor)) {
    fail(OAR_INVALID_ARGUMENT, declared.name, ": expected elements that do not overlap, got shape ",
         tensor.shape, " with strides ", tensor.strides);
  }
  for (int other = 0; other < output; ++other) {
    if (!has(other) || !may_overlap(tensor, tensors[other])) continue;
    const bool allowed = other < op.input_count() && declared.in_place &&
                         op.inputs[other].in_place && extent(output) == Extent::kFull &&
                         (extent(other) == Extent::kFull || extent(other) == Extent::kBroadcast);
    if (!allowed || !same_view(tensor, tensors[other])) {
      fail(OAR_INVALID_ARGUMENT, declared.name, ": expected memory of its own",
           allowed ? ", or the very same view for an in-place call" : "", ", got an overlap with ",
           op.operand(other).name);
    }
    in_place = true;
  }
}

}  // namespace oar
