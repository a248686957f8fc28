// The usual life of a loss's early gradients: no saved-tensor hooks, one backward pass, and an
// upstream gradient of 1. oarlock/torch/_early.py takes over where any of that does not hold.
#include "binding/torch_loss.h"

#include "base/error.h"
#include "binding/torch_op.h"
#include "binding/view.h"
#include "runtime/memory_type.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

constexpr int64_t kMostBytesOfAnEarlyGradient = int64_t{32} << 20;

// A large gradient should not wait in memory, and a 16-bit one would be rounded twice. On a device,
// reading the upstream gradient would wait for the stream.
bool early_gradient_pays(nb::handle input, const OperandDecl& operand) {
  View view;
  try {
    view.open_input(input, operand, true);
  } catch (const Error&) {
    return false;  // and the call itself reports it
  }
  const oar_tensor& tensor = *view.tensor();
  if (!is_host_memory(tensor.device) || tensor.dtype.bits < 32) return false;
  double bytes = tensor.dtype.bits / 8.0;
  for (int d = 0; d < tensor.ndim; ++d) bytes *= static_cast<double>(tensor.shape[d]);
  return bytes <= kMostBytesOfAnEarlyGradient;
}

nb::object autograd_function(const char* name) {
  return nb::module_::import_("torch._C._autograd").attr(name);
}

class TorchLoss final : public TorchOp {
 public:
  using TorchOp::TorchOp;

  // `arguments` are the inputs, then the tuple that `EarlyOperator` keeps as `ctx.call`.
  nb::object forward_early(nb::handle ctx, const nb::args& arguments) const {
    const int input_count = op_.input_count();
    const auto rest = nb::cast<nb::tuple>(arguments[input_count]);
    const nb::tuple inputs = first_items(arguments, input_count);
    const nb::tuple outputs = run_kernel({inputs, nb::cast<nb::dict>(rest[0]),
                                          nb::cast<nb::tuple>(rest[1]), nb::cast<bool>(rest[2])},
                                         nb::none(), true);
    const auto saved = [&](int i) {
      return i < input_count ? item_of(inputs, i) : item_of(outputs, i - input_count + 1);
    };
    save(ctx, tuple_of(op_.operand_count() - 1, saved), bit(input_count) - 1);
    call_.set(ctx, rest);
    return outputs[0];
  }

  nb::object backward_early(nb::handle ctx, nb::handle upstream) const {
    if (upstream.is_none() || torch_.router.is_grad_enabled() || is_true(keeps_graph_()) ||
        !is_plain_one(upstream)) {
      return backward_in_general(ctx, upstream);
    }
    const auto saved = nb::cast<nb::tuple>(torch_.saved_tensors.of(ctx));
    return tuple_of(op_.input_count() + 1, [&](int input) -> nb::object {
      const int output = input < op_.input_count() ? op_.find_gradient(input) : -1;
      if (output < 0) return nb::none();
      nb::object gradient = saved[output - 1];
      // Autograd normally holds a second reference. If it does not, the tensor came from a hook
      // that was registered after the forward pass. That hook may still have it, so it is copied.
      const bool is_ours = gradient.is_none() || nb::cast<int>(use_count_.call(gradient)) > 1;
      return is_ours ? gradient : gradient.attr("clone")();
    });
  }

  nb::object apply_early = nb::none();
  nb::object backward_in_general = nb::none();

 private:
  nb::object record(const TorchCall& call, const Route& route) const override {
    if (!top_hooks_(true).is_none()) return TorchOp::record(call, route);
    const Bits computed = plan(call, route);
    if (computed == 0) return record_late(call, nb::none(), route);
    const nb::tuple flags = to_flags(computed, op_.outputs.size());
    const nb::object loss = apply_function(
        apply_early, call.inputs, nb::make_tuple(call.options, flags, call.wide, nb::none()));
    return tuple_of(flags.size(), [&](int i) { return i == 0 ? loss : nb::none(); });
  }

  // Returns the outputs to compute, or 0 to make the gradients late, as `EarlyLoss.plan` decides.
  Bits plan(const TorchCall& call, const Route& route) const {
    if (!route.on_cpu || to_bits(call.wanted) != 1) return 0;
    if (nb::object(call.options[reduction_]).equal(none_)) return 0;
    Bits computed = 1;
    for (int i = 0; i < op_.input_count(); ++i) {
      if (!has(route.needs_gradient, i)) continue;
      const int output = op_.find_gradient(i);
      if (output < 0 || !early_gradient_pays(item_of(call.inputs, i), op_.inputs[i])) return 0;
      computed |= bit(output - op_.input_count());
    }
    return computed;
  }

  // Tells whether the upstream gradient is an ordinary CPU tensor of value 1. Under vmap or a
  // tracer it has no single value to read.
  bool is_plain_one(nb::handle upstream) const {
    const Route route = torch_.router.route(tuple_of(1, [&](int) { return upstream; }));
    if (route.watched || !route.on_cpu) return false;
    View view;
    view.open_input(upstream, op_.outputs[0], true);
    const std::optional<DType> dtype = from_dlpack(view.tensor()->dtype);
    return dtype && load_element(view.data(), *dtype) == 1;
  }

  nb::object top_hooks_ = autograd_function("_top_saved_tensors_default_hooks");
  nb::object keeps_graph_ = autograd_function("_get_current_graph_task_keep_graph");
  nb::object reduction_ = nb::str("reduction");
  nb::object none_ = nb::str("none");
  Name call_{"call"};
  Name use_count_{"_use_count"};
};

}  // namespace

void bind_torch_loss(nb::module_& module) {
  nb::class_<TorchLoss, TorchOp>(module, "TorchLoss")
      .def(nb::init<const TorchFrontEnd&, nb::handle, const OpDecl&, bool, const TorchOp*>(),
           nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 6>())
      .def_rw("apply_early", &TorchLoss::apply_early)
      .def_rw("backward_in_general", &TorchLoss::backward_in_general)
      .def("forward_early", &TorchLoss::forward_early)
      .def("backward_early", &TorchLoss::backward_early, nb::arg(), nb::arg().none());
  module.def("early_gradient_pays", [](nb::handle input) {
    static const OperandDecl operand = {.name = "input"};
    return early_gradient_pays(input, operand);
  });
}

}  // namespace oar::python
