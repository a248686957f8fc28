#pragma once

#include <nanobind/nanobind.h>

#include "ops/signature.h"

namespace oar::python {

// The dtype of an output that the binding allocates. `wide` makes the first float32 at least.
DType new_output_dtype(const Signature& call, int output, bool wide);

// The input whose memory order such an output keeps, if any. `contiguous` leaves only a gradient
// its input's order, which lets autograd take it without a copy.
std::optional<int> new_output_model(const Signature& call, int output, bool contiguous);

// `Op.check` and `Op.describe_outputs`, which oarlock/_core.pyi explains.
void check_call(const OpDecl& op, const nanobind::list& inputs, const nanobind::dict& options);
nanobind::object describe_outputs(const OpDecl& op, const nanobind::list& inputs,
                                  const nanobind::dict& options, const nanobind::tuple& wanted,
                                  bool wide, bool contiguous);

}  // namespace oar::python
