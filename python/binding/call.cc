#include "binding/call.h"

#include <nanobind/stl/string_view.h>

#include <array>
#include <optional>
#include <span>

#include "api/builtin.h"
#include "base/error.h"
#include "binding/cached_arrays.h"
#include "binding/memory.h"
#include "binding/naming.h"
#include "binding/options.h"
#include "binding/outputs.h"
#include "binding/placement.h"
#include "binding/signals.h"
#include "binding/tuples.h"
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

// The Python objects of one call.
class Operands {
 public:
  Operands(const OpDecl& op, const nb::tuple& inputs, bool vetted)
      : op_(op), placement_(views_[op.primary]) {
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

  const Placement& placement() const { return placement_; }
  oar_device memory() const { return tensors_[op_.primary]->device; }

  // For inputs that are not in host memory: checks their streams, and moves numbers beside them.
  void move_to(const Registry::Table& table) {
    placement_.move_to(table);
    for (int i = 0; i < op_.input_count(); ++i) {
      if (views_[i].is_number()) {
        views_[i].open_new(placement_.constant(views_[i]), op_.inputs[i]);
      } else if (tensors_[i] != nullptr) {
        check_stream(i);
      }
    }
  }

  void give(int operand, nb::handle out) {
    views_[operand].open_output(out, op_.operand(operand));
    tensors_[operand] = views_[operand].tensor();
    given_ = operand;
    if (!placement_.on_host()) check_stream(operand);
  }

  void allocate(int operand, const Arguments& arguments, DType dtype, bool contiguous) {
    const Dims shape = arguments.expected_shape(operand);
    const std::optional<int> model =
        own_library_only(new_output_model(arguments, operand, contiguous));
    std::optional<Dims> strides;
    if (model) strides = dense_strides_like(arguments[*model]);
    View& view = views_[operand];
    view.open_new(placement_.new_array(views_[model.value_or(op_.primary)], dtype, shape, strides),
                  op_.operand(operand));
    avoid_fresh_pages(view, op_.operand(operand));
    tensors_[operand] = view.tensor();
  }

  // Scratch on the device. PyTorch's allocator keeps it in stream order and inside a CUDA graph.
  void* allocate_workspace(size_t bytes) {
    if (bytes == 0) return nullptr;
    View& view = workspace_.emplace();
    const Dims shape = {static_cast<int64_t>(bytes)};
    view.open_new(placement_.new_array(views_[op_.primary], DType::kU8, shape),
                  {.name = "workspace"});
    return view.data();
  }

  nb::tuple results() const {
    return tuple_of(static_cast<int>(op_.outputs.size()),
                    [&](int i) { return result(op_.input_count() + i); });
  }

 private:
  void check_stream(int operand) {
    const View& view = views_[operand];
    // Dispatch has a better message for host memory.
    if (is_host_memory(view.tensor()->device) || placement_.admit(view)) return;
    fail(OAR_INVALID_ARGUMENT, op_.operand(operand).label,
         ": expected an array on the stream that ", op_.inputs[op_.primary].label,
         " is on, got one of another library and stream; convert it with from_dlpack");
  }

  // An allocator knows its own library's arrays only, so no other can be a model of memory order.
  std::optional<int> own_library_only(std::optional<int> model) const {
    if (!model || *model == op_.primary) return model;
    return views_[*model].framework().library == framework().library ? model : std::nullopt;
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
  Placement placement_;
  std::optional<View> workspace_;
};

// The setting is read at each call, as the library's own matrix products do. So it also holds in a
// backward pass and in compiled code.
uint64_t flags_for(const OpDecl& op, const Framework& library) {
  const bool asks = op.projection >= 0 && library.allows_tf32.is_valid();
  return asks && nb::bool_(library.allows_tf32()) ? OAR_ALLOW_TF32 : 0;
}

void launch(const Registry::Table& table, const Arguments& arguments, Operands& operands) {
  const Launch launch(table, arguments);
  const size_t bytes = launch.workspace_bytes();
  const std::optional<oar_executor>& borrowed = operands.framework().executor;
  const oar_executor* executor = borrowed ? &*borrowed : nullptr;
  if (const Placement& placement = operands.placement(); !placement.on_host()) {
    void* workspace = operands.allocate_workspace(bytes);
    const uint64_t flags = flags_for(arguments.op, operands.framework());
    // Whatever the size: a driver may compile, or wait for room in its queue.
    const nb::gil_scoped_release released;
    placement.start();
    try {
      launch.run(executor, placement.stream(), workspace, bytes, flags);
    } catch (const Error&) {
      placement.finish();  // some kernels may have been queued
      throw;
    }
    return placement.finish();
  }
  std::unique_ptr<Interrupter> watch;
  if (arguments.op.projection >= 0 &&
      is_long_head(arguments.primary().shape, arguments.classes())) {
    watch = watch_signals();
  }
  std::optional<nb::gil_scoped_release> released;
  if (!is_small(arguments)) released.emplace();
  Workspace workspace(bytes);
  launch.run(executor, nullptr, workspace.data(), bytes);
}

}  // namespace

bool is_small(const Arguments& arguments) {
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (arguments.has(i) && arguments[i].size() >= kElementsWorthReleasingTheGil) return false;
  }
  return true;
}

nb::tuple run_op(const OpDecl& op, const nb::tuple& inputs, const nb::dict& options,
                 const nb::tuple& wanted, bool wide, nb::handle out, nb::handle device,
                 nb::handle provider, bool vetted, bool contiguous) {
  return naming_op(op, [&] {
    if (inputs.size() != op.inputs.size() || wanted.size() > op.outputs.size()) {
      fail(OAR_INTERNAL_ERROR, "expected ", op.inputs.size(), " inputs and at most ",
           op.outputs.size(), " outputs, got ", inputs.size(), " and ", wanted.size());
    }
    const char* device_name = read_name("device", device);
    const char* provider_name = read_name("provider", provider);
    const OptionValues values = read_options(op.options, options);
    Operands operands(op, inputs, vetted);
    const Registry::Table& table =
        builtin_registry().select(device_name, provider_name, operands.memory());
    if (!is_host_memory(operands.memory())) operands.move_to(table);
    Arguments arguments(op, operands.inputs(), values.bytes.data());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!nb::bool_(nb::handle(wanted[i]))) continue;
      const int operand = op.input_count() + static_cast<int>(i);
      if (i == 0 && !out.is_none()) {
        operands.give(operand, out);
      } else {
        operands.allocate(operand, arguments, new_output_dtype(arguments, operand, wide),
                          contiguous);
      }
    }
    arguments.bind_outputs(operands.outputs());
    common_memory(arguments);
    launch(table, arguments, operands);
    return operands.results();
  });
}

}  // namespace oar::python
