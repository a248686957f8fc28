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
  const bool records = is_grad_enabled();
  Route route;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const nb::handle tensor = item_of(tensors, i);
    if (tensor.is_none()) continue;
    if (!has_plain_type(tensor)) return kWatched;
    const Traits traits = traits_of(tensor);
    if (!traits.holds_its_values) return kWatched;
    route.on_cpu &= traits.is_cpu;
    if (records && is_true(requires_grad_.of(tensor))) route.needs_gradient |= bit(i);
  }
  return route;
}

bool TorchRouter::is_inference(nb::handle tensor) const {
  if (has_plain_type(tensor)) return traits_of(tensor).is_inference;
  return is_true(is_inference_.call(tensor));
}

bool TorchRouter::are_plain(const nb::tuple& values) const {
  for (size_t i = 0; i < values.size(); ++i) {
    const nb::handle value = item_of(values, i);
    if (!has_plain_type(value) || !traits_of(value).holds_its_values) return false;
  }
  return true;
}

bool TorchRouter::is_watching() const {
  const auto says_so = [](const nb::object& ask) { return PyObject_IsTrue(ask().ptr()) != 0; };
  return std::ranges::any_of(watchers_, says_so) ||
         PyLong_AsLong(current_level_.of(forward_ad_).ptr()) >= 0;
}

bool TorchRouter::has_plain_type(nb::handle value) const {
  const nb::handle type = value.type();
  return type.is(plain_types_[0]) || type.is(plain_types_[1]);
}

TorchRouter::Traits TorchRouter::traits_of(nb::handle tensor) const {
  const std::optional<uint64_t> keys = keys_.read(tensor);
  for (const auto& [known, traits] : known_traits_) {
    if (known == keys) return traits;
  }
  const Traits traits = ask_for_traits(tensor);
  if (const std::optional<uint64_t> found = keys_.locate(tensor)) {
    known_traits_.emplace_back(*found, traits);
  }
  return traits;
}

// PyTorch's dispatcher knows what to do with a tensor whose memory is not its values.
TorchRouter::Traits TorchRouter::ask_for_traits(nb::handle tensor) const {
  const bool holds_its_values =
      is_true(has_storage_(tensor)) && !is_true(is_meta_.of(tensor)) &&
      !is_true(is_nested_.of(tensor)) && !is_true(is_quantized_.of(tensor)) &&
      !is_true(is_neg_.call(tensor)) && !is_true(is_zerotensor_.call(tensor));
  return {holds_its_values, is_true(is_cpu_.of(tensor)), is_true(is_inference_.call(tensor))};
}

}  // namespace oar::python
