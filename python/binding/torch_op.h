// The eager calls of oarlock.torch, with their autograd. In Python, this would take several times
// as long as a small kernel. oarlock/_core.pyi describes the classes.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <vector>

#include "binding/planned_calls.h"
#include "binding/torch_router.h"
#include "ops/op.h"

namespace oar::python {

// What all ops share.
struct TorchFrontEnd {
  TorchFrontEnd(nanobind::callable run, nanobind::callable make_saveable)
      : run_directly(std::move(run)), saveable(std::move(make_saveable)) {}

  TorchRouter router;
  nanobind::object run_directly;
  nanobind::object saveable;
  nanobind::object detour = nanobind::none();

  Name first_shape{"first_shape"};
  Name materialize_grads{"materialize_grads"};
  Name needs_input_grad{"needs_input_grad"};
  Name numel{"numel"};
  Name options{"options"};
  Name saved_tensors{"saved_tensors"};
  Name to_save{"to_save"};
};

class TorchOp {
 public:
  TorchOp(const TorchFrontEnd& front_end, nanobind::handle declared, const OpDecl& relabelled,
          bool contiguous, const TorchOp* gradient);
  TorchOp(const TorchOp&) = delete;
  TorchOp& operator=(const TorchOp&) = delete;
  virtual ~TorchOp() = default;

  nanobind::object run(const TorchCall& call) const;
  nanobind::object record_in_place(const nanobind::tuple& inputs,
                                   const nanobind::dict& options) const;
  // `arguments` are the inputs, then a tuple of everything else.
  nanobind::object forward(nanobind::handle ctx, const nanobind::args& arguments) const;
  nanobind::object backward(nanobind::handle ctx, const nanobind::args& upstreams) const;
  nanobind::tuple gradients(const nanobind::tuple& saved, const nanobind::tuple& upstreams,
                            const nanobind::dict& options, const nanobind::tuple& needed) const;

  nanobind::object apply = nanobind::none();
  nanobind::object check_constants = nanobind::none();
  nanobind::object differentiate = nanobind::none();
  nanobind::object run_early = nanobind::none();
  nanobind::object run_watched = nanobind::none();

 protected:
  // For an unwatched call that needs a gradient.
  virtual nanobind::object record(const TorchCall& call, const Route& route) const;
  nanobind::object record_late(const TorchCall& call, nanobind::handle out,
                               const Route& route) const;
  nanobind::tuple run_kernel(const TorchCall& call, nanobind::handle out, bool on_cpu) const;
  // `tensors` are what the backward pass needs, among them the inputs that have a bit in `inputs`.
  void save(nanobind::handle ctx, const nanobind::tuple& tensors, Bits inputs) const;

  const TorchFrontEnd& torch_;
  const OpDecl& op_;

 private:
  Bits outputs_to_save(const nanobind::tuple& inputs) const;
  nanobind::tuple with_first_upstream(nanobind::handle ctx, const nanobind::tuple& upstreams) const;

  nanobind::object declared_;
  bool contiguous_;
  mutable PlannedCalls planned_;
  const TorchOp* gradient_;
  std::span<const GradientLink> links_;
  std::vector<int> saved_;  // operands
  Bits saved_inputs_ = 0;   // by their places in saved_
  Bits saved_outputs_ = 0;
  bool saves_more_than_stats_ = false;
  Bits constants_ = 0;  // the inputs that have no gradient
  int upstream_count_ = 0;
};

// Calls an `autograd.Function` on the inputs and then `rest`.
nanobind::object apply_function(nanobind::handle apply, const nanobind::tuple& inputs,
                                nanobind::handle rest);

void bind_torch_op(nanobind::module_& module);

}  // namespace oar::python
