// The shapes and dtypes that an op's operands must have.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "base/dtype.h"
#include "base/error.h"
#include "ops/op.h"
#include "ops/symbolic_shape.h"

namespace oar {

// An axis outside the primary's dimensions. Python raises IndexError for it.
class AxisError : public Error {
 public:
  explicit AxisError(const std::string& message) : Error(OAR_INVALID_ARGUMENT, message) {}
};

// A call without its sizes and its data: the options, and each operand's dtype and rank. That is
// all that shapes and dtypes follow from, so a compiler whose sizes are symbols can ask for them.
// Describe each input that is present, then call resolve_axis(). Failures throw Error.
class Signature {
 public:
  // `given_options` is the op's option struct, or null.
  Signature(const OpDecl& declaration, const void* given_options);

  void describe(int operand, DType dtype, int rank) {
    dtypes_[operand] = dtype;
    ranks_[operand] = rank;
    present |= 1U << operand;
  }
  // `primary_shape` is only printed.
  template <class Shape>
  void resolve_axis(const Shape& primary_shape) {
    if (!find_axis()) fail_for_axis(concat(primary_shape));
  }

  bool has(int operand) const { return (present >> operand & 1U) != 0; }
  int rank(int operand) const { return ranks_[operand]; }

  template <class Struct>
  Struct options() const {
    return option_values.get<Struct>(0);
  }
  int64_t reduction() const {
    return op.options.read(Shared::kReduction, option_values, OAR_REDUCTION_NONE);
  }

  // The declared extent, with kLoss and kTarget resolved for this call.
  Extent extent(int operand) const;
  // The input whose memory order a new output should keep, if any.
  std::optional<int> layout_model(int output) const;

  // What an operand must be, or is by default where the caller has a choice.
  SymbolicShape symbolic_shape(int operand) const;
  DType expected_dtype(int operand) const;
  void check_dtype(int operand) const;

  const OpDecl& op;
  OptionValues option_values;
  std::optional<int> axis;  // not negative
  uint32_t present = 0;

 private:
  bool find_axis();
  [[noreturn]] void fail_for_axis(std::string_view primary_shape) const;

  std::array<DType, kMaxOperands> dtypes_ = {};
  std::array<int, kMaxOperands> ranks_ = {};
};

// The ShapeFunction of an op that declares none. An op's own can start from it.
void shape_from_extent(const Signature& call, int operand, SymbolicShape& shape);

}  // namespace oar
