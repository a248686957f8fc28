#include "binding/torch_router.h"

#include <algorithm>

namespace nb = nanobind;

namespace oar::python {

TorchRouter::TorchRouter() {
  const nb::object torch = nb::module_::import_("torch");
  const nb::object c = torch.attr("_C");
  plain_types_ = {torch.attr("Tensor"), torch.attr("nn").attr("Parameter")};
  watchers_ = {c.attr("_len_torch_dispatch_stack"), c.attr("_is_tracing"),
               c.attr("_are_functorch_transforms_active")};
  forward_ad_ = nb::module_::import_("torch.autograd.forward_ad");
  has_storage_ = c.attr("_has_storage");
  is_grad_enabled_ = torch.attr("is_grad_enabled");
}

Route TorchRouter::route(const nb::tuple& tensors) const {
  constexpr Route kWatched = {.watched = true};
  if (is_watching()) return kWatched;
  Route route;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const nb::handle tensor = item_of(tensors, i);
    if (tensor.is_none()) continue;
    if (!holds_its_values(tensor)) return kWatched;
    if (!is_true(is_cpu_.of(tensor))) {
      if (is_true(is_meta_.of(tensor))) return kWatched;
      route.on_cpu = false;
    }
    if (is_true(requires_grad_.of(tensor))) route.needs_gradient |= bit(i);
  }
  if (route.needs_gradient != 0 && !is_grad_enabled()) route.needs_gradient = 0;
  return route;
}

bool TorchRouter::is_watching() const {
  const auto says_so = [](const nb::object& ask) { return PyObject_IsTrue(ask().ptr()) != 0; };
  return std::ranges::any_of(watchers_, says_so) ||
         PyLong_AsLong(current_level_.of(forward_ad_).ptr()) >= 0;
}

// PyTorch's dispatcher knows what to do with a tensor whose memory is not its values.
bool TorchRouter::holds_its_values(nb::handle tensor) const {
  const nb::handle type = tensor.type();
  return (type.is(plain_types_[0]) || type.is(plain_types_[1])) && is_true(has_storage_(tensor)) &&
         !is_true(is_neg_.call(tensor)) && !is_true(is_zerotensor_.call(tensor));
}

}  // namespace oar::python
