#include "ops/signature.h"

namespace oar {
namespace {

// `expected` is what Signature::expected_dtype gives.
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

// Arguments::classes() gives the same as a number.
SymbolicSize classes(const Signature& call) {
  const OpDecl& op = call.op;
  if (op.projection >= 0) return SymbolicSize::of(op.projection, 0);
  if (!call.axis || call.rank(op.primary) == 0) return SymbolicSize::fixed(1);
  return SymbolicSize::of(op.primary, *call.axis);
}

void append_sizes(const Signature& call, int input, SymbolicShape& shape) {
  for (int d = 0; d < call.rank(input); ++d) shape.push_back(SymbolicSize::of(input, d));
}

// The primary's sizes without the axis, or with size 1 there under `keepdims`.
void append_rows(const Signature& call, SymbolicShape& shape) {
  const OpDecl& op = call.op;
  const bool keepdims = op.options.read(Shared::kKeepdims, call.option_values, 0) != 0;
  for (int d = 0; d < call.rank(op.primary); ++d) {
    if (d != call.axis) {
      shape.push_back(SymbolicSize::of(op.primary, d));
    } else if (keepdims) {
      shape.push_back(SymbolicSize::fixed(1));
    }
  }
}

}  // namespace

void shape_from_extent(const Signature& call, int operand, SymbolicShape& shape) {
  const OpDecl& op = call.op;
  const SymbolicSize any = SymbolicSize::fixed(kAnySize);
  switch (call.extent(operand)) {
    case Extent::kFull: return append_sizes(call, op.primary, shape);
    case Extent::kBroadcast: {
      const int source = op.operand(operand).gradient_of;
      return append_sizes(call, source >= 0 ? source : op.primary, shape);
    }
    case Extent::kHalved:
      for (int d = 0; d < call.rank(op.primary); ++d) {
        shape.push_back(SymbolicSize::of(op.primary, d, d == call.axis ? 2 : 1));
      }
      return;
    case Extent::kScalar: return;
    case Extent::kPerRow: return append_rows(call, shape);
    case Extent::kRowStats:
      shape.push_back(SymbolicSize::fixed(2));
      return append_rows(call, shape);
    case Extent::kRowVectors: append_rows(call, shape); return shape.push_back(any);
    case Extent::kPerClass: return shape.push_back(classes(call));
    case Extent::kClassVectors: shape.push_back(classes(call)); return shape.push_back(any);
    case Extent::kProjection:
      shape.push_back(operand == op.projection ? any : classes(call));
      return shape.push_back(SymbolicSize::of(op.primary, call.rank(op.primary) - 1));
    default:
      fail(OAR_INTERNAL_ERROR, op.operand(operand).label,
           ": expected the op's shape function to give its shape");
  }
}

Signature::Signature(const OpDecl& declaration, const void* given_options) : op(declaration) {
  op.options.import(given_options, option_values);
}

Extent Signature::extent(int operand) const {
  const Extent declared = op.operand(operand).extent;
  if (declared == Extent::kTarget) {
    return is_float(dtypes_[operand]) ? Extent::kFull : Extent::kPerRow;
  }
  if (declared != Extent::kLoss) return declared;
  if (reduction() != OAR_REDUCTION_NONE) return Extent::kScalar;
  if (axis) return Extent::kPerRow;
  return op.shape != nullptr ? Extent::kCustom : Extent::kFull;
}

std::optional<int> Signature::layout_model(int output) const {
  switch (extent(output)) {
    case Extent::kFull: return op.primary;
    case Extent::kProjection: return op.projection;
    default: return std::nullopt;
  }
}

SymbolicShape Signature::symbolic_shape(int operand) const {
  SymbolicShape shape;
  (op.shape != nullptr ? op.shape : shape_from_extent)(*this, operand, shape);
  return shape;
}

DType Signature::expected_dtype(int operand) const {
  const DType own = dtypes_[op.primary];
  const OperandDecl& declared = op.operand(operand);
  const int source = declared.gradient_of;
  switch (declared.type) {
    case TypeRule::kCompute: return compute_type(own);
    case TypeRule::kLoss:
      // Scores for each token get summed and subtracted, which 16 bits are too coarse for.
      if (declared.extent == Extent::kPerRow) return compute_type(own);
      for (int i = 0; i < op.input_count(); ++i) {
        const bool counts = has(i) && is_float(dtypes_[i]) && extent(i) != Extent::kScalar;
        if (counts && dtypes_[i] != own) return compute_type(own);
      }
      return own;
    case TypeRule::kOfTarget:
      if (is_float(dtypes_[source])) return dtypes_[source];
      fail(OAR_INVALID_DTYPE, declared.label, ": expected a ", op.inputs[source].label,
           " of probabilities to differentiate, got ", name_of(dtypes_[source]), " labels");
    case TypeRule::kOfInput:
      if (has(source)) return dtypes_[source];
      fail(OAR_INVALID_ARGUMENT, declared.label, ": expected a ", op.inputs[source].label,
           " to differentiate, got none");
    case TypeRule::kInteger:
    case TypeRule::kInt64: return DType::kI64;
    case TypeRule::kBool: return DType::kBool;
    default: return own;
  }
}

void Signature::check_dtype(int operand) const {
  const OperandDecl& declared = op.operand(operand);
  const DType expected = expected_dtype(operand);
  const auto fits = [&](DType dtype) {
    return dtype_fits(declared.type, dtype, dtypes_[op.primary], expected);
  };
  if (fits(dtypes_[operand])) return;
  std::vector<std::string_view> names;
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    if (fits(static_cast<DType>(i))) names.push_back(name_of(static_cast<DType>(i)));
  }
  fail(OAR_INVALID_DTYPE, declared.label, ": expected ", alternatives(names), ", got ",
       name_of(dtypes_[operand]));
}

// A 0-d tensor counts as one row of one class, except in an op that multiplies by a projection.
bool Signature::find_axis() {
  if (op.projection >= 0) {
    axis = rank(op.primary) - 1;
    return axis >= 0;
  }
  if (!op.has_axis()) return true;
  const int64_t given = op.options.read(Shared::kAxis, option_values, 0);
  const int dims = std::max(rank(op.primary), 1);
  if (given < -dims || given >= dims) return false;
  axis = static_cast<int>(given < 0 ? given + dims : given);
  return true;
}

void Signature::fail_for_axis(std::string_view primary_shape) const {
  const std::string& primary = op.inputs[op.primary].label;
  if (op.projection >= 0) {
    fail(OAR_INVALID_ARGUMENT, primary, ": expected at least one dimension, got shape []");
  }
  const int dims = std::max(rank(op.primary), 1);
  throw AxisError(concat(op.options.label(Shared::kAxis), ": expected ", -dims, " to ", dims - 1,
                         " for ", primary, " of shape ", primary_shape, ", got ",
                         op.options.read(Shared::kAxis, option_values, 0)));
}

}  // namespace oar
