#pragma once

#include <nanobind/nanobind.h>

#include "base/dims.h"

namespace oar::python {

// The tuple of item(0) to item(size - 1), without a list in between.
template <class Item>
nanobind::object tuple_of(int size, const Item& item) {
  nanobind::object tuple = nanobind::steal(PyTuple_New(size));
  if (!tuple.is_valid()) throw nanobind::python_error();
  for (int i = 0; i < size; ++i) PyTuple_SET_ITEM(tuple.ptr(), i, item(i).release().ptr());
  return tuple;
}

inline nanobind::object to_tuple(const Dims& dims) {
  return tuple_of(dims.size(), [&](int d) { return nanobind::int_(dims[d]); });
}

}  // namespace oar::python
