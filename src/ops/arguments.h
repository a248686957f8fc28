#pragma once

#include <array>
#include <span>

#include "base/tensor.h"
#include "ops/signature.h"

namespace oar {

// One call's tensors and options, checked against the op's declaration. Binding takes two steps,
// so that a front end can ask what outputs to allocate in between. Both throw Error.
struct Arguments : Signature {
  // `inputs` has one entry for each declared input, null where it is absent. `given_options` is the
  // op's option struct, or null.
  Arguments(const OpDecl& declaration, std::span<const oar_tensor* const> inputs,
            const void* given_options);
  void bind_outputs(std::span<const oar_tensor* const> outputs);

  // symbolic_shape(), at this call's sizes.
  Dims expected_shape(int operand) const;

  const Tensor& operator[](int operand) const { return tensors[operand]; }
  const Tensor& primary() const { return tensors[op.primary]; }

  // For code that serves several ops. Null if this op has no such operand, or the call lacks it.
  const Tensor* input(Role role) const {
    const int i = op.find_operand(role);
    return i >= 0 && i < op.input_count() && has(i) ? &tensors[i] : nullptr;
  }
  const Tensor* output(Role role) const {
    const int i = op.find_operand(role);
    return i >= op.input_count() && has(i) ? &tensors[i] : nullptr;
  }

  // The projection's rows, or else the length of the axis. A 0-d tensor is one row of one class.
  int64_t classes() const {
    if (op.projection >= 0) return tensors[op.projection].shape[0];
    return axis && primary().rank() > 0 ? primary().shape[*axis] : 1;
  }

  bool in_place = false;  // an output is also an input
  std::array<Tensor, kMaxOperands> tensors;

 private:
  void import_operand(int operand, const oar_tensor* source);
  void check_shape(int operand) const;
  void check_overlap(int output);
};

}  // namespace oar
