#pragma once

#include <array>
#include <optional>
#include <span>

#include "base/tensor.h"
#include "ops/op.h"

namespace oar {

// One call's tensors and options, checked against the op's declaration. Binding takes two steps,
// so that a front end can ask what outputs to allocate in between. Both throw Error.
struct Arguments {
  // `inputs` has one entry for each declared input, null where it is absent. `given_options` is the
  // op's option struct, or null.
  Arguments(const OpDecl& declaration, std::span<const oar_tensor* const> inputs,
            const void* given_options);
  void bind_outputs(std::span<const oar_tensor* const> outputs);

  // What an operand must be, or is by default where the caller has a choice. A size that an input
  // sets for itself is kAnySize.
  static constexpr int64_t kAnySize = -1;
  Dims expected_shape(int operand) const;
  DType expected_dtype(int operand) const;

  // The declared extent, with kLoss and kTarget resolved for this call.
  Extent extent(int operand) const;

  bool has(int operand) const { return (present >> operand & 1U) != 0; }
  const Tensor& operator[](int operand) const { return tensors[operand]; }
  const Tensor& primary() const { return tensors[op.primary]; }

  template <class Struct>
  Struct options() const {
    return option_values.get<Struct>(0);
  }
  int64_t reduction() const {
    return op.options.read(Shared::kReduction, option_values, OAR_REDUCTION_NONE);
  }
  // The projection's rows, or else the length of the axis. A 0-d tensor is one row of one class.
  int64_t classes() const {
    if (op.projection >= 0) return tensors[op.projection].shape[0];
    return axis && primary().rank() > 0 ? primary().shape[*axis] : 1;
  }

  const OpDecl& op;
  OptionValues option_values;
  std::optional<int> axis;  // not negative
  bool in_place = false;    // an output is also an input
  uint32_t present = 0;
  std::array<Tensor, kMaxOperands> tensors;

 private:
  void import_operand(int operand, const oar_tensor* source);
  void resolve_axis();
  void check_dtype(int operand) const;
  void check_shape(int operand) const;
  void check_overlap(int output);
};

}  // namespace oar
