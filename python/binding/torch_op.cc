#include "binding/torch_op.h"

#include <algorithm>

#include "base/error.h"
#include "binding/call.h"
#include "binding/view.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

using Kind = GradientLink::Kind;

// As `is_row_major` in oarlock/torch/_layout.py.
bool is_row_major(const oar_tensor& tensor) {
  int64_t outer = 0;
  for (int d = 0; tensor.strides != nullptr && d < tensor.ndim; ++d) {
    if (tensor.shape[d] == 1 || tensor.strides[d] == 0) continue;
    if (outer != 0 && tensor.strides[d] >= outer) return false;
    outer = tensor.strides[d];
  }
  return true;
}

// For a pair of plain tensors.
bool are_alike(const nb::tuple& pair) {
  static const OperandDecl operand = {.name = "input"};
  std::array<View, 2> views;
  try {
    for (int i = 0; i < 2; ++i) views[i].open_input(nb::handle(pair[i]), operand, true);
  } catch (const Error&) {
    return false;  // and the call itself reports it
  }
  const oar_tensor& a = *views[0].tensor();
  const oar_tensor& b = *views[1].tensor();
  const std::optional<DType> dtype = from_dlpack(a.dtype);
  return dtype && is_float(*dtype) && dtype == from_dlpack(b.dtype) &&
         std::equal(a.shape, a.shape + a.ndim, b.shape, b.shape + b.ndim) && is_row_major(a) &&
         is_row_major(b);
}

}  // namespace

TorchOp::TorchOp(const TorchFrontEnd& front_end, nb::handle declared, const OpDecl& relabelled,
                 bool contiguous, const TorchOp* gradient)
    : torch_(front_end),
      op_(relabelled),
      declared_(nb::borrow(declared)),
      contiguous_(contiguous),
      planned_(relabelled, contiguous),
      gradient_(gradient) {
  if (gradient == nullptr) {  // `differentiate` works from all the inputs
    for (int i = 0; i < op_.input_count(); ++i) saved_.push_back(i);
    saved_inputs_ = bit(op_.input_count()) - 1;
    return;
  }
  links_ = gradient->op_.links;
  constants_ = bit(op_.input_count()) - 1;
  for (const auto [kind, operand] : links_) {
    if (kind == Kind::kGradient) constants_ &= ~bit(operand);
    if (kind == Kind::kUpstream) ++upstream_count_;
    if (kind != Kind::kSaved) continue;
    if (operand < op_.input_count()) {
      saved_inputs_ |= bit(saved_.size());
    } else {
      saved_outputs_ |= bit(operand - op_.input_count());
      saves_more_than_stats_ |= op_.operand(operand).extent != Extent::kRowStats;
    }
    saved_.push_back(operand);
  }
}

nb::object TorchOp::run(const TorchCall& call) const {
  const Route route = torch_.router.route(call.inputs);
  if (route.watched) return run_watched(call.inputs, call.options, call.wanted, call.wide);
  if (route.needs_gradient != 0) return record(call, route);
  return run_kernel(call, nb::none(), route.on_cpu);
}

nb::tuple TorchOp::run_kernel(const TorchCall& call, nb::handle out, bool on_cpu) const {
  const auto& [inputs, options, wanted, wide] = call;
  if (on_cpu && torch_.detour.is_none()) {
    if (out.is_none()) return planned_.run(call);
    return run_op(op_, inputs, options, wanted, wide, out, nb::none(), nb::none(), true,
                  contiguous_);
  }
  const nb::object& function = torch_.detour.is_none() ? torch_.run_directly : torch_.detour;
  return nb::cast<nb::tuple>(function(declared_, inputs, options, wanted, wide, out));
}

nb::object TorchOp::record(const TorchCall& call, const Route& route) const {
  if (!run_early.is_none()) {
    nb::object outputs = run_early(call.inputs, call.options, call.wanted, call.wide);
    if (!outputs.is_none()) return outputs;
  }
  return record_late(call, nb::none(), route);
}

nb::object TorchOp::record_in_place(const nb::tuple& inputs, const nb::dict& options) const {
  return record_late({inputs, options, to_flags(1, 1), false}, nb::object(inputs[0]),
                     torch_.router.route(inputs));
}

nb::object TorchOp::record_late(const TorchCall& call, nb::handle out, const Route& route) const {
  if ((route.needs_gradient & constants_) != 0) check_constants(call.inputs);
  return apply_function(
      apply, call.inputs,
      nb::make_tuple(call.options, to_bits(call.wanted), call.wide, out, route.on_cpu));
}

nb::object TorchOp::forward(nb::handle ctx, const nb::args& arguments) const {
  const int input_count = op_.input_count();
  const auto rest = nb::cast<nb::tuple>(arguments[input_count]);
  const nb::tuple inputs = first_items(arguments, input_count);
  const auto wanted = nb::cast<Bits>(rest[1]);
  const Bits computed = wanted | outputs_to_save(inputs);
  const TorchCall call = {inputs, nb::cast<nb::dict>(rest[0]),
                          to_flags(computed, op_.outputs.size()), is_true(item_of(rest, 2))};
  const nb::handle out = item_of(rest, 3);
  nb::tuple outputs = run_kernel(call, out, is_true(item_of(rest, 4)));
  if (!out.is_none()) ctx.attr("mark_dirty")(out);

  const auto saved = [&](int i) {
    return saved_[i] < input_count ? item_of(inputs, saved_[i])
                                   : item_of(outputs, saved_[i] - input_count);
  };
  save(ctx, tuple_of(saved_.size(), saved), saved_inputs_);
  // Storing nothing spares the context a dictionary of attributes. Its class has the empty options.
  if (nb::len(call.options) > 0) torch_.options.set(ctx, call.options);
  if (upstream_count_ > 1 && has(computed, 0)) {
    torch_.first_shape.set(ctx, item_of(outputs, 0).attr("shape"));
  }
  if (computed == wanted) return outputs;
  return tuple_of(outputs.size(), [&](int i) {
    return has(wanted, i) ? item_of(outputs, i) : nb::handle(Py_None);
  });
}

// Row statistics are saved only so that the gradient op need not compute them again. An empty input
// skips them: its shape could be [2^40, 0], whose statistics would not fit in memory.
Bits TorchOp::outputs_to_save(const nb::tuple& inputs) const {
  const nb::handle first = item_of(inputs, 0);
  if (saved_outputs_ == 0 || saves_more_than_stats_ || first.is_none()) return saved_outputs_;
  return nb::bool_(torch_.numel.call(first)) ? saved_outputs_ : 0;
}

void TorchOp::save(nb::handle ctx, const nb::tuple& tensors, Bits inputs) const {
  bool needs_copies = false;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const nb::handle tensor = item_of(tensors, i);
    if (has(inputs, i) && !tensor.is_none()) {
      needs_copies |= torch_.router.is_inference(tensor);
    }
  }
  torch_.to_save.set(ctx, needs_copies ? torch_.saveable(tensors) : nb::object(tensors));
  torch_.materialize_grads.set(ctx, Py_False);
}

nb::object TorchOp::backward(nb::handle ctx, const nb::args& upstreams) const {
  return gradients(nb::cast<nb::tuple>(torch_.saved_tensors.of(ctx)),
                   with_first_upstream(ctx, upstreams), nb::cast<nb::dict>(torch_.options.of(ctx)),
                   nb::cast<nb::tuple>(torch_.needs_input_grad.of(ctx)));
}

// A gradient op needs the first upstream gradient, so it gets zeros if only another has come.
nb::tuple TorchOp::with_first_upstream(nb::handle ctx, const nb::tuple& upstreams) const {
  if (upstream_count_ < 2 || !nb::handle(upstreams[0]).is_none()) return upstreams;
  for (const nb::handle other : upstreams) {
    if (other.is_none()) continue;
    const nb::object zero = other.attr("new_zeros")(nb::tuple());
    const nb::object zeros = zero.attr("expand")(torch_.first_shape.of(ctx));
    return tuple_of(upstreams.size(),
                    [&](int i) { return i == 0 ? nb::handle(zeros) : item_of(upstreams, i); });
  }
  return upstreams;
}

nb::tuple TorchOp::gradients(const nb::tuple& saved, const nb::tuple& upstreams,
                             const nb::dict& options, const nb::tuple& needed) const {
  if (gradient_ == nullptr) {
    return nb::cast<nb::tuple>(differentiate(saved, upstreams, options, needed));
  }
  if (nb::handle(upstreams[0]).is_none()) {
    return tuple_of(needed.size(), [](int) { return nb::none(); });
  }
  const int input_count = gradient_->op_.input_count();
  int next_saved = 0;
  const nb::tuple inputs = tuple_of(input_count, [&](int i) -> nb::object {
    if (links_[i].kind == Kind::kSaved) return saved[next_saved++];
    return upstreams[links_[i].forward_operand - op_.input_count()];
  });
  const std::span made = links_.subspan(input_count);
  const nb::tuple wanted =
      tuple_of(made.size(), [&](int i) -> nb::object { return needed[made[i].forward_operand]; });
  const nb::object outputs = gradient_->run({inputs, options, wanted, false});
  return tuple_of(needed.size(), [&](int input) -> nb::object {
    for (size_t i = 0; i < made.size(); ++i) {
      if (made[i].forward_operand == input) return outputs[i];
    }
    return nb::none();
  });
}

nb::object apply_function(nb::handle apply, const nb::tuple& inputs, nb::handle rest) {
  const nb::tuple arguments = tuple_of(
      inputs.size() + 1, [&](size_t i) { return i < inputs.size() ? item_of(inputs, i) : rest; });
  PyObject* outputs = PyObject_CallObject(apply.ptr(), arguments.ptr());
  if (outputs == nullptr) throw nb::python_error();
  return nb::steal(outputs);
}

void bind_torch_op(nb::module_& module) {
  nb::class_<TorchFrontEnd>(module, "TorchFrontEnd")
      .def(nb::init<nb::callable, nb::callable>())
      .def_rw("detour", &TorchFrontEnd::detour, nb::for_setter(nb::arg().none()))
      .def("are_plain", [](const TorchFrontEnd& self,
                           const nb::tuple& values) { return self.router.are_plain(values); })
      .def("are_alike",
           [](const TorchFrontEnd& self, const nb::tuple& values) {
             return self.router.are_plain(values) && are_alike(values);
           })
      .def("is_watched", [](const TorchFrontEnd& self, const nb::tuple& tensors) {
        return self.router.route(tensors).watched;
      });
  nb::class_<TorchOp>(module, "TorchOp")
      .def(nb::init<const TorchFrontEnd&, nb::handle, const OpDecl&, bool, const TorchOp*>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 4>(), nb::keep_alive<1, 6>())
      .def_rw("apply", &TorchOp::apply)
      .def_rw("check_constants", &TorchOp::check_constants)
      .def_rw("differentiate", &TorchOp::differentiate)
      .def_rw("run_early", &TorchOp::run_early)
      .def_rw("run_watched", &TorchOp::run_watched)
      .def(
          "run",
          [](const TorchOp& self, nb::tuple inputs, nb::dict options, nb::tuple wanted, bool wide) {
            return self.run({std::move(inputs), std::move(options), std::move(wanted), wide});
          })
      .def("record_in_place", &TorchOp::record_in_place)
      .def("forward", &TorchOp::forward)
      .def("backward", &TorchOp::backward)
      .def("gradients", &TorchOp::gradients);
}

}  // namespace oar::python
