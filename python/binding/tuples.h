#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

#include "base/dims.h"

namespace oar::python {

// The tuple of item(0) to item(size - 1), without a list in between.
template <class Item>
nanobind::tuple tuple_of(size_t size, const Item& item) {
  const auto count = static_cast<int>(size);
  auto tuple = nanobind::steal<nanobind::tuple>(PyTuple_New(count));
  if (!tuple.is_valid()) throw nanobind::python_error();
  for (int i = 0; i < count; ++i) NB_TUPLE_SET_ITEM(tuple.ptr(), i, Py_NewRef(item(i).ptr()));
  return tuple;
}

// Unchecked, and without a reference of its own.
inline nanobind::handle item_of(const nanobind::tuple& tuple, size_t place) {
  return NB_TUPLE_GET_ITEM(tuple.ptr(), static_cast<Py_ssize_t>(place));
}

inline nanobind::tuple first_items(const nanobind::tuple& tuple, size_t count) {
  return tuple_of(count, [&](int i) { return item_of(tuple, i); });
}

inline nanobind::object to_tuple(const Dims& dims) {
  return tuple_of(dims.size(), [&](int d) { return nanobind::int_(dims[d]); });
}

// A flag for each input or output of an op.
using Bits = uint32_t;

constexpr Bits bit(size_t place) { return Bits{1} << place; }
constexpr bool has(Bits bits, size_t place) { return (bits & bit(place)) != 0; }

inline Bits to_bits(const nanobind::tuple& flags) {
  Bits bits = 0;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (nanobind::bool_(item_of(flags, i))) bits |= bit(i);
  }
  return bits;
}

inline nanobind::tuple to_flags(Bits bits, size_t count) {
  return tuple_of(count, [&](int i) { return nanobind::bool_(has(bits, i)); });
}

}  // namespace oar::python
