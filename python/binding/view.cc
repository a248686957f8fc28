#include "binding/view.h"

#include <bit>
#include <string>
#include <string_view>

#include "base/error.h"
#include "binding/dlpack.h"
#include "runtime/memory_type.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

constexpr oar_device kHost = {OAR_DEVICE_CPU, 0};

std::string first_line(const nb::python_error& error) {
  const std::string text = nb::str(error.value()).c_str();
  return text.substr(0, text.find('\n'));
}

// Runs `read`, and puts the operand's name in front of what it or a framework's hook refuses.
template <class Read>
void naming(const OperandDecl& operand, const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    fail(error.status(), operand.label, ": ", error.what());
  } catch (const nb::python_error& error) {
    const bool wrong_type = error.matches(PyExc_TypeError);
    if (!wrong_type && !error.matches(PyExc_ValueError)) throw;
    fail(wrong_type ? OAR_INVALID_DTYPE : OAR_INVALID_ARGUMENT, operand.label, ": ",
         first_line(error));
  }
}

bool can_be_number(Extent extent) {
  return extent == Extent::kScalar || extent == Extent::kLoss || extent == Extent::kPerRow ||
         extent == Extent::kTarget;
}

// Reads a format of the `struct` module.
oar_dtype buffer_dtype(const Py_buffer& buffer) {
  const std::string_view whole = buffer.format != nullptr ? buffer.format : "B";
  const auto starts_with_one_of = [](std::string_view text, std::string_view characters) {
    return !text.empty() && characters.find(text.front()) != std::string_view::npos;
  };
  if (starts_with_one_of(whole, std::endian::native == std::endian::little ? ">!" : "<")) {
    fail(OAR_INVALID_DTYPE, "expected this machine's byte order, got format \"", whole, '"');
  }
  const std::string_view format = whole.substr(starts_with_one_of(whole, "@=<>!") ? 1 : 0);
  const auto bits = static_cast<uint8_t>(buffer.itemsize * 8);
  if (format.size() == 1) {
    if (starts_with_one_of(format, "efd")) return {dlpack::kFloat, bits, 1};
    if (starts_with_one_of(format, "bhilqn")) return {dlpack::kInt, bits, 1};
    if (starts_with_one_of(format, "BHILQN")) return {dlpack::kUInt, bits, 1};
    if (format == "?") return {dlpack::kBool, bits, 1};
  }
  fail(OAR_INVALID_DTYPE, "expected real numbers of at most 64 bits, got format \"", whole, '"');
}

nb::object export_capsule(nb::handle array) {
  const nb::object method = array.attr("__dlpack__");
  try {
    return method(nb::arg("max_version") = nb::make_tuple(dlpack::kMajorVersion, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method();  // a producer from before DLPack 1
}

}  // namespace

void View::open_input(nb::handle object, const OperandDecl& operand, bool vetted) {
  object_ = nb::borrow(object);
  naming(operand, [&] {
    if (can_be_number(operand.extent)) {
      const bool integer = PyLong_CheckExact(object.ptr());
      if (integer || PyFloat_CheckExact(object.ptr())) {
        return read_number(integer && operand.type != TypeRule::kFloat);
      }
    }
    framework_ = &framework_of(object);
    if (!vetted && framework_->check_input.is_valid()) object_ = framework_->check_input(object);
    read_array();
  });
}

void View::open_output(nb::handle object, const OperandDecl& operand) {
  object_ = nb::borrow(object);
  naming(operand, [&] {
    framework_ = &framework_of(object);
    if (framework_->check_output.is_valid()) framework_->check_output(object);
    read_array();
    if (!writable_) {
      fail(OAR_INVALID_ARGUMENT, "expected a writable array as out, got a read-only one");
    }
  });
}

void View::open_new(nb::handle object, const OperandDecl& operand) {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  object_ = nb::borrow(object);
  framework_ = &framework_of(object);
  naming(operand, [&] { read_array(); });
}

void* View::current_stream() const {
  void* stream = nullptr;
  if (is_host_memory(tensor_.device)) return stream;
  const dlpack::ExchangeTable* table = framework_->exchange_table;
  if (framework_->current_stream.is_valid()) {
    stream = PyLong_AsVoidPtr(framework_->current_stream(object_).ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else if (table != nullptr && table->current_stream != nullptr) {
    if (table->current_stream(tensor_.device.type, tensor_.device.id, &stream) != 0) {
      throw nb::python_error();
    }
  }
  return stream;
}

bool View::tells_its_stream() const {
  const dlpack::ExchangeTable* table = framework_->exchange_table;
  return framework_->current_stream.is_valid() ||
         (table != nullptr && table->current_stream != nullptr);
}

void View::read_number(bool as_integer) {
  if (as_integer ? !nb::try_cast(object_, number_.integer) : !nb::try_cast(object_, number_.real)) {
    fail(OAR_INVALID_ARGUMENT, "expected a number that fits in 64 bits, got a larger one");
  }
  tensor_ = oar_host_tensor(&number_, as_integer ? OAR_I64 : OAR_F64, 0, nullptr);
}

void View::read_array() {
  try {
    if (const dlpack::ExchangeTable* table = framework_->exchange_table) {
      if (table->export_view(object_.ptr(), &tensor_) != 0) throw nb::python_error();
      if (framework_->after_exchange.is_valid()) framework_->after_exchange();
    } else if (!framework_->prefers_buffer && nb::hasattr(object_, "__dlpack__")) {
      read_capsule();
    } else if (PyObject_CheckBuffer(object_.ptr()) != 0) {
      read_buffer();
    } else {
      fail(OAR_INVALID_DTYPE, "expected an array (DLPack or the buffer protocol), got ",
           nb::inst_name(object_).c_str());
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    if (framework_->check_dense.is_valid()) framework_->check_dense(object_);
    fail(OAR_INVALID_DTYPE, "expected a dense array of numbers, got a ",
         nb::inst_name(object_).c_str(), " that cannot be shared: ", first_line(error));
  }
}

void View::read_buffer() {
  if (PyObject_GetBuffer(object_.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
  const oar_dtype dtype = buffer_dtype(buffer_);
  if (buffer_.ndim > kMaxRank) {
    fail(OAR_INVALID_ARGUMENT, "expected 0 to ", kMaxRank, " dimensions, got ", buffer_.ndim);
  }
  for (int d = 0; d < buffer_.ndim; ++d) {
    shape_[d] = buffer_.shape[d];
    if (buffer_.strides == nullptr) continue;
    if (buffer_.shape[d] > 1 && buffer_.strides[d] % buffer_.itemsize != 0) {
      fail(OAR_INVALID_ARGUMENT, "expected strides that are multiples of ", buffer_.itemsize,
           " bytes, got one of ", buffer_.strides[d]);
    }
    strides_[d] = buffer_.strides[d] / buffer_.itemsize;
  }
  const int64_t* strides = buffer_.strides != nullptr ? strides_.data() : nullptr;
  tensor_ = {buffer_.buf, kHost, buffer_.ndim, dtype, shape_.data(), strides, 0};
  writable_ = buffer_.readonly == 0;
}

void View::read_capsule() {
  const nb::object& to_capsule = framework_->to_capsule;
  capsule_ = to_capsule.is_valid() ? to_capsule(object_) : export_capsule(object_);
  const dlpack::Contents contents = dlpack::open_capsule(capsule_);
  tensor_ = *contents.tensor;
  // What is written to a copy would be lost.
  writable_ = (contents.flags & (dlpack::kReadOnlyFlag | dlpack::kCopiedFlag)) == 0;
}

}  // namespace oar::python
