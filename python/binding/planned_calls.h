// A program makes the same few calls over and over, on other memory. The checks, the choice of a
// kernel and the planning of its loop depend only on a call's form: its options, and its tensors'
// dtypes, shapes and strides. So they are done once for a form that comes again.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <memory>

#include "ops/op.h"

namespace oar::python {

// The arguments of `TorchOp.run`.
struct TorchCall {
  nanobind::tuple inputs;
  nanobind::dict options;
  nanobind::tuple wanted;
  bool wide;
};

// One op's calls on plain PyTorch tensors in host memory. The GIL guards it.
class PlannedCalls {
 public:
  PlannedCalls(const OpDecl& op, bool contiguous);
  PlannedCalls(const PlannedCalls&) = delete;
  PlannedCalls& operator=(const PlannedCalls&) = delete;
  ~PlannedCalls();

  // As `run_op`, with new outputs.
  nanobind::tuple run(const TorchCall& call);

 private:
  class Plan;

  // A form's hash picks its slot.
  struct Slot {
    // A plan is made when a form comes twice in a row, so that sizes which keep changing, and two
    // forms that take turns in a slot, do not pay for plans that are never used.
    uint64_t latest_hash = 0;
    std::unique_ptr<Plan> plan;
  };

  nanobind::tuple run_unplanned(const TorchCall& call) const;

  const OpDecl& op_;
  bool contiguous_;
  std::array<Slot, 32> slots_;
};

}  // namespace oar::python
