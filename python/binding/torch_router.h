#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <utility>
#include <vector>

#include "binding/torch_keys.h"
#include "binding/tuples.h"

namespace oar::python {

// An attribute's name, made once. From a C string, Python would make and hash it at each use.
class Name {
 public:
  explicit Name(const char* text) : text_(PyUnicode_InternFromString(text)) {}

  nanobind::object of(nanobind::handle object) const {
    return checked(PyObject_GetAttr(object.ptr(), text_));
  }
  nanobind::object call(nanobind::handle object) const {
    return checked(PyObject_CallMethodObjArgs(object.ptr(), text_, nullptr));
  }
  void set(nanobind::handle object, nanobind::handle value) const {
    if (PyObject_SetAttr(object.ptr(), text_, value.ptr()) != 0) throw nanobind::python_error();
  }

 private:
  static nanobind::object checked(PyObject* result) {
    if (result == nullptr) throw nanobind::python_error();
    return nanobind::steal(result);
  }

  PyObject* text_;  // never released
};

inline bool is_true(nanobind::handle value) { return value.ptr() == Py_True; }

// What PyTorch's state and a call's tensors allow.
struct Route {
  // Something must see the op: a tracer, a transform, a dispatch mode or a tensor subclass.
  bool watched = false;
  bool on_cpu = true;
  Bits needs_gradient = 0;
};

class TorchRouter {
 public:
  TorchRouter();

  // It does not ask whether torch.compile is tracing: Dynamo must learn that before it comes here.
  Route route(const nanobind::tuple& tensors) const;
  bool is_grad_enabled() const { return is_true(is_grad_enabled_()); }

  bool is_inference(nanobind::handle tensor) const;
  // Whether each is a tensor whose memory holds its values, and of no subclass.
  bool are_plain(const nanobind::tuple& values) const;

 private:
  // What follows from a tensor's dispatch keys.
  struct Traits {
    bool holds_its_values;
    bool is_cpu;
    bool is_inference;
  };

  bool is_watching() const;
  bool has_plain_type(nanobind::handle value) const;
  Traits traits_of(nanobind::handle tensor) const;
  Traits ask_for_traits(nanobind::handle tensor) const;

  mutable TorchKeys keys_;
  mutable std::vector<std::pair<uint64_t, Traits>> known_traits_;  // a few, by their keys

  std::array<nanobind::object, 2> plain_types_;
  std::array<nanobind::object, 3> watchers_;
  nanobind::object forward_ad_;
  nanobind::object has_storage_;
  nanobind::object is_grad_enabled_;
  Name current_level_{"_current_level"};
  Name is_cpu_{"is_cpu"};
  Name is_inference_{"is_inference"};
  Name is_meta_{"is_meta"};
  Name is_neg_{"is_neg"};
  Name is_nested_{"is_nested"};
  Name is_quantized_{"is_quantized"};
  Name is_zerotensor_{"_is_zerotensor"};
  Name requires_grad_{"requires_grad"};
};

}  // namespace oar::python
