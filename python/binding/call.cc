#include "binding/call.h"

#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <span>

#include "api/builtin.h"
#include "base/error.h"
#include "binding/device_tensor.h"
#include "binding/memory.h"
#include "binding/options.h"
#include "binding/view.h"
#include "runtime/dispatch.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// A smaller call takes microseconds, and winning the GIL back from a busy thread takes thousands.
constexpr int64_t kElementsWorthReleasingTheGil = 4096;

const char* read_name(std::string_view argument, nb::handle value) {
  if (value.is_none()) return nullptr;
  std::string_view text;
  if (!nb::try_cast(value, text) || text.find('\0') != std::string_view::npos) {
    fail(OAR_INVALID_DTYPE, argument, ": expected a name or None, got ", nb::repr(value).c_str());
  }
  return text.data();  // Python ends it with a null
}

nb::object new_tuple(int size) {
  nb::object tuple = nb::steal(PyTuple_New(size));
  if (!tuple.is_valid()) throw nb::python_error();
  return tuple;
}

nb::object to_tuple(const Dims& dims) {
  nb::object tuple = new_tuple(dims.size());
  for (int d = 0; d < dims.size(); ++d) {
    PyTuple_SET_ITEM(tuple.ptr(), d, nb::int_(dims[d]).release().ptr());
  }
  return tuple;
}

// The Python objects of one call.
class Operands {
 public:
  Operands(const OpDecl& op, const nb::tuple& inputs, bool vetted) : op_(op) {
    for (int i = 0; i < op.input_count(); ++i) {
      const nb::handle input = inputs[i];
      if (input.is_none() && op.inputs[i].optional) continue;
      views_[i].open_input(input, op.inputs[i], vetted);
      tensors_[i] = views_[i].tensor();
    }
  }

  std::span<const oar_tensor* const> inputs() const { return {tensors_.data(), op_.inputs.size()}; }
  std::span<const oar_tensor* const> outputs() const {
    return {tensors_.data() + op_.inputs.size(), op_.outputs.size()};
  }
  // The primary input's decides what the outputs are, and whose threads run.
  const Framework& framework() const { return views_[op_.primary].framework(); }

  void* stream() const { return stream_; }

  // For inputs that are not in host memory: finds their stream, and moves numbers beside them.
  void join_device(const char* device, const char* provider) {
    const View& primary = views_[op_.primary];
    // Refuses memory without a back end, before anything is allocated beside it.
    builtin_registry().select(device, provider, primary.tensor()->device);
    device_ = builtin_registry().device_holding(primary.tensor()->device);
    stream_ = primary.current_stream();
    const bool wide = from_dlpack(primary.tensor()->dtype) == DType::kF64;
    for (int i = 0; i < op_.input_count(); ++i) {
      if (views_[i].is_number()) {
        views_[i].open_new(constant(views_[i], wide), op_.inputs[i]);
      } else if (tensors_[i] != nullptr) {
        check_stream(i);
      }
    }
  }
  bool on_host() const {
    return canonical_memory(tensors_[op_.primary]->device).type == OAR_DEVICE_CPU;
  }

  void give(int operand, nb::handle out) {
    views_[operand].open_output(out, op_.operand(operand));
    tensors_[operand] = views_[operand].tensor();
    given_ = operand;
    if (device_) check_stream(operand);
  }

  void allocate(int operand, const Arguments& arguments, DType dtype) {
    const Dims shape = arguments.expected_shape(operand);
    const std::optional<int> model = model_for(arguments.extent(operand));
    std::optional<Dims> strides;
    if (model) strides = dense_strides_like(arguments[*model]);
    View& view = views_[operand];
    view.open_new(new_array(model.value_or(op_.primary), dtype, shape, strides),
                  op_.operand(operand));
    tensors_[operand] = view.tensor();
    if (view.tensor()->device.type == OAR_DEVICE_CPU) {
      advise_huge_pages(static_cast<std::byte*>(view.tensor()->data) + view.tensor()->byte_offset,
                        shape.product() * size_of(dtype));
    }
  }

  // Scratch on the device. PyTorch's allocator keeps it in stream order and inside a CUDA graph.
  void* allocate_workspace(size_t bytes) {
    if (bytes == 0) return nullptr;
    View& view = workspace_.emplace();
    view.open_new(new_array(op_.primary, DType::kU8, {static_cast<int64_t>(bytes)}, std::nullopt),
                  {.name = "workspace"});
    return static_cast<std::byte*>(view.tensor()->data) + view.tensor()->byte_offset;
  }

  nb::object results() const {
    nb::object tuple = new_tuple(static_cast<int>(op_.outputs.size()));
    for (int i = op_.input_count(); i < op_.operand_count(); ++i) {
      PyTuple_SET_ITEM(tuple.ptr(), i - op_.input_count(), result(i).release().ptr());
    }
    return tuple;
  }

 private:
  // Null, unless a library without `constant` leaves its device's memory to us.
  const Device* our_device() const {
    return device_ && !framework().constant.is_valid() ? &*device_ : nullptr;
  }

  nb::object new_array(int model, DType dtype, const Dims& shape,
                       const std::optional<Dims>& strides) const {
    if (const Device* device = our_device()) {
      return wrap(DeviceTensor(*device, dtype, shape, strides.value_or(dense_strides(shape))));
    }
    return framework().allocate(views_[model].object(), name_of(dtype), to_tuple(shape),
                                strides ? to_tuple(*strides) : nb::none());
  }

  // Not float64 without need: some devices lack it.
  nb::object constant(const View& number, bool wide) const {
    const oar_tensor& value = *number.tensor();
    const bool integer = from_dlpack(value.dtype) == DType::kI64;
    const DType dtype = integer ? DType::kI64 : (wide ? DType::kF64 : DType::kF32);
    const Device* device = our_device();
    if (device == nullptr) {
      return framework().constant(views_[op_.primary].object(), number.object(), name_of(dtype));
    }
    float narrow = 0;
    if (dtype == DType::kF32) store_element(&narrow, dtype, load_element(value.data, DType::kF64));
    DeviceTensor tensor(*device, dtype, {}, {});
    device->upload(stream_, dtype == DType::kF32 ? &narrow : value.data, tensor.memory->handle(), 0,
                   tensor.bytes());
    return wrap(std::move(tensor));
  }

  void check_stream(int operand) const {
    const View& view = views_[operand];
    const bool on_host = canonical_memory(view.tensor()->device).type == OAR_DEVICE_CPU;
    // Dispatch has a better message for host memory.
    if (on_host || view.framework().library == framework().library) return;
    if (view.current_stream() == stream_) return;
    fail(OAR_INVALID_ARGUMENT, op_.operand(operand).name, ": expected an array on the stream that ",
         op_.inputs[op_.primary].name,
         " is on, got one of another library and stream; convert it with from_dlpack");
  }

  // The input whose memory order an output keeps. An allocator knows its own library's arrays only.
  std::optional<int> model_for(Extent extent) const {
    if (extent == Extent::kFull) return op_.primary;
    if (extent != Extent::kProjection) return std::nullopt;
    if (views_[op_.projection].framework().library != framework().library) return std::nullopt;
    return op_.projection;
  }

  nb::object result(int operand) const {
    const View& view = views_[operand];
    if (view.tensor() == nullptr) return nb::none();
    if (operand == given_ && view.framework().mark_written.is_valid()) {
      view.framework().mark_written(view.object());
    }
    return nb::borrow(view.object());
  }

  const OpDecl& op_;
  std::array<View, kMaxOperands> views_;
  std::array<const oar_tensor*, kMaxOperands> tensors_ = {};
  int given_ = -1;
  std::optional<Device> device_;
  void* stream_ = nullptr;
  std::optional<View> workspace_;
};

bool is_small(const Arguments& arguments) {
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (arguments.has(i) && arguments[i].size() >= kElementsWorthReleasingTheGil) return false;
  }
  return true;
}

void launch(const Arguments& arguments, Operands& operands, const char* device,
            const char* provider) {
  const Launch launch(builtin_registry(), arguments, device, provider);
  const size_t bytes = launch.workspace_bytes();
  const std::optional<oar_executor>& borrowed = operands.framework().executor;
  const oar_executor* executor = borrowed ? &*borrowed : nullptr;
  std::optional<nb::gil_scoped_release> released;
  if (operands.on_host()) {
    if (!is_small(arguments)) released.emplace();
    Workspace workspace(bytes);
    return launch.run(executor, nullptr, workspace.data(), bytes);
  }
  void* workspace = operands.allocate_workspace(bytes);
  released.emplace();  // whatever the size: a driver may compile, or wait for room in its queue
  launch.run(executor, operands.stream(), workspace, bytes);
}

}  // namespace

nb::object run_op(const OpDecl& op, const nb::tuple& inputs, const nb::dict& options,
                  const nb::tuple& wanted, bool wide, nb::handle out, nb::handle device,
                  nb::handle provider, bool vetted) {
  try {
    if (inputs.size() != op.inputs.size() || wanted.size() > op.outputs.size()) {
      fail(OAR_INTERNAL_ERROR, "expected ", op.inputs.size(), " inputs and at most ",
           op.outputs.size(), " outputs, got ", inputs.size(), " and ", wanted.size());
    }
    const char* device_name = read_name("device", device);
    const char* provider_name = read_name("provider", provider);
    const OptionValues values = read_options(op.options, options);
    Operands operands(op, inputs, vetted);
    if (!operands.on_host()) operands.join_device(device_name, provider_name);
    Arguments arguments(op, operands.inputs(), values.bytes.data());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!nb::bool_(nb::handle(wanted[i]))) continue;
      const int operand = op.input_count() + static_cast<int>(i);
      if (i == 0 && !out.is_none()) {
        operands.give(operand, out);
      } else {
        const DType dtype = arguments.expected_dtype(operand);
        const bool widened = wide && (i == 0 || op.outputs[i].type == TypeRule::kLoss);
        operands.allocate(operand, arguments, widened ? compute_type(dtype) : dtype);
      }
    }
    arguments.bind_outputs(operands.outputs());
    launch(arguments, operands, device_name, provider_name);
    return operands.results();
  } catch (const Error& error) {
    fail(error.status(), op.name, ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail(OAR_OUT_OF_MEMORY, op.name, ": out of memory");
  }
}

}  // namespace oar::python
