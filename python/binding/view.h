#pragma once

#include <nanobind/nanobind.h>
#include <oarlock/types.h>

#include <array>

#include "base/dims.h"
#include "binding/framework.h"
#include "ops/op.h"

namespace oar::python {

// A Python object seen as a tensor, without a copy. It keeps the memory alive. The `open` functions
// throw Error with the operand's name; call one of them, once. Only `open_new` may follow another.
class View {
 public:
  View() { buffer_.obj = nullptr; }  // NOLINT(cppcoreguidelines-pro-type-member-init)
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() {
    if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  }

  // A Python number will do for an operand that can have one element. A `vetted` array skips
  // its framework's `check_input`.
  void open_input(nanobind::handle object, const OperandDecl& operand, bool vetted);
  void open_output(nanobind::handle object, const OperandDecl& operand);
  // For an array that a framework's `allocate` has just made.
  void open_new(nanobind::handle object, const OperandDecl& operand);

  // Null until opened.
  const oar_tensor* tensor() const { return object_.is_valid() ? &tensor_ : nullptr; }
  std::byte* data() const { return static_cast<std::byte*>(tensor_.data) + tensor_.byte_offset; }
  nanobind::handle object() const { return object_; }
  bool is_number() const { return object_.is_valid() && framework_ == nullptr; }
  // Not for a number.
  const Framework& framework() const { return *framework_; }
  // The one that the array's library is now queuing its work on; null for the default one.
  void* current_stream() const;
  // If not, the library has only made the array ready for the default stream, as DLPack asks.
  bool tells_its_stream() const;

 private:
  void read_number(bool as_integer);
  void read_array();
  void read_buffer();
  void read_capsule();

  nanobind::object object_;
  nanobind::object capsule_;
  const Framework* framework_ = nullptr;
  bool writable_ = true;
  Py_buffer buffer_;
  oar_tensor tensor_;
  union {
    double real;
    int64_t integer;
  } number_;
  // Of a buffer. A call makes many views, so these are left unset until they are needed.
  std::array<int64_t, kMaxRank> shape_;
  std::array<int64_t, kMaxRank> strides_;
};

}  // namespace oar::python
