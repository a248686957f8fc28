#include "binding/planned_calls.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "api/builtin.h"
#include "binding/cached_arrays.h"
#include "binding/call.h"
#include "binding/naming.h"
#include "binding/options.h"
#include "binding/tuples.h"
#include "binding/view.h"
#include "platform/pages.h"
#include "runtime/dispatch.h"
#include "runtime/empty_calls.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

std::byte* address_of(const oar_tensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

// A call as its form, which is a list of numbers, and its inputs' addresses.
class Reading {
 public:
  Reading() {}  // NOLINT(modernize-use-equals-default,cppcoreguidelines-pro-type-member-init)

  // Returns false for a call that no plan can serve, which includes one with a bad address.
  bool read(const OpDecl& op, const TorchCall& call, const dlpack::ExchangeTable& table) {
    options = read_options(op.options, call.options);
    for (const OptionDecl& field : op.options.fields()) add(options.get<int64_t>(field.offset));
    add(int64_t{to_bits(call.wanted)} << 1 | int64_t{call.wide});
    for (int i = 0; i < op.input_count(); ++i) {
      const nb::handle input = item_of(call.inputs, i);
      inputs[i] = input.is_none() ? nullptr : &tensors_[i];
      if (input.is_none()) {
        add(-1);
      } else if (table.export_view(input.ptr(), &tensors_[i]) != 0) {
        PyErr_Clear();  // the unplanned call meets it again, and names the argument
        return false;
      } else if (!add_tensor(tensors_[i])) {
        return false;
      }
    }
    return true;
  }

  std::span<const int64_t> form() const { return {numbers_.data(), count_}; }
  uint64_t hash() const { return hash_; }

  OptionValues options;
  std::array<const oar_tensor*, kMaxOperands> inputs;  // null where absent

 private:
  static constexpr int kMaxRankOfAPlan = 8;

  // Also points the tensor at our copy of its sizes, since another thread may change PyTorch's.
  bool add_tensor(oar_tensor& tensor) {
    const auto address = reinterpret_cast<uintptr_t>(address_of(tensor));
    const bool is_aligned = (address & (tensor.dtype.bits / 8 - 1)) == 0;
    if (tensor.data == nullptr || !is_aligned || tensor.device.type != OAR_DEVICE_CPU ||
        tensor.ndim > kMaxRankOfAPlan || (tensor.ndim > 0 && tensor.strides == nullptr)) {
      return false;
    }
    const oar_dtype dtype = tensor.dtype;
    add(int64_t{dtype.lanes} << 24 | dtype.code << 16 | dtype.bits << 8 | tensor.ndim);
    const int64_t* copy = numbers_.data() + count_;
    for (int d = 0; d < tensor.ndim; ++d) add(tensor.shape[d]);
    for (int d = 0; d < tensor.ndim; ++d) add(tensor.strides[d]);
    tensor.shape = copy;
    tensor.strides = copy + tensor.ndim;
    return true;
  }

  void add(int64_t number) {
    numbers_[count_++] = number;
    // The multiplier is 2^64 over the golden ratio. It carries every bit into the highest ones.
    hash_ = (hash_ + static_cast<uint64_t>(number)) * 0x9E3779B97F4A7C15;
  }

  std::array<int64_t,
             sizeof(OptionValues) / 8 + 1 + size_t{kMaxOperands} * (1 + 2 * kMaxRankOfAPlan)>
      numbers_;
  std::array<oar_tensor, kMaxOperands> tensors_;
  size_t count_ = 0;
  uint64_t hash_ = 1;
};

}  // namespace

class PlannedCalls::Plan {
 public:
  // From a call that has succeeded, and the outputs that it gave.
  Plan(const OpDecl& op, const Reading& call, const Framework& framework, const nb::tuple& outputs)
      : form_(call.form().begin(), call.form().end()),
        framework_(framework),
        arguments_(op, std::span(call.inputs).first(op.inputs.size()), call.options.bytes.data()),
        recipes_(outputs.size()) {
    std::array<View, kMaxOperands> views;
    std::array<const oar_tensor*, kMaxOperands> tensors = {};
    for (size_t i = 0; i < outputs.size(); ++i) {
      const nb::handle output = item_of(outputs, i);
      if (output.is_none()) continue;
      views[i].open_new(output, op.outputs[i]);
      const oar_tensor& tensor = *(tensors[i] = views[i].tensor());
      const Dims shape(tensor.shape, tensor.ndim);
      recipes_[i] = {nb::make_tuple(to_tuple(shape), to_tuple({tensor.strides, tensor.ndim}),
                                    output.attr("dtype")),
                     static_cast<size_t>(shape.product()) * (tensor.dtype.bits / 8)};
    }
    arguments_.bind_outputs(std::span(tensors).first(outputs.size()));
    launch_ = std::make_unique<Launch>(builtin_registry(), arguments_, nullptr, nullptr);
    is_small_ = is_small(arguments_);
    // A workspace's size may depend on more than the form.
    can_be_reused_ = launch_->workspace_bytes() == 0 && !is_empty(arguments_);
  }

  bool can_be_reused() const { return can_be_reused_; }
  bool serves(const Reading& call) const { return std::ranges::equal(form_, call.form()); }

  nb::tuple run(const Reading& call) {
    const int input_count = arguments_.op.input_count();
    for (int i = 0; i < input_count; ++i) {
      if (arguments_.has(i)) arguments_.tensors[i].data = address_of(*call.inputs[i]);
    }
    nb::tuple outputs = tuple_of(recipes_.size(), [&](int i) {
      return arguments_.has(input_count + i) ? allocate(input_count + i, recipes_[i]) : nb::none();
    });
    launch_->update_addresses();
    std::optional<nb::gil_scoped_release> released;
    if (!is_small_) released.emplace();
    launch_->run(framework_.executor ? &*framework_.executor : nullptr, nullptr, nullptr, 0);
    released.reset();
    return outputs;
  }

 private:
  struct Recipe {
    nb::object arguments;  // of `empty_strided`
    size_t bytes = 0;
  };

  nb::object allocate(int operand, const Recipe& recipe) {
    nb::object output =
        nb::steal(PyObject_CallObject(framework_.empty_strided.ptr(), recipe.arguments.ptr()));
    if (!output.is_valid()) throw nb::python_error();
    if (recipe.bytes >= kLargeBlockBytes) {
      View view;
      view.open_new(output, arguments_.op.operand(operand));
      avoid_fresh_pages(view, arguments_.op.operand(operand));
      output = nb::borrow(view.object());
    }
    oar_tensor tensor;
    if (framework_.exchange_table->export_view(output.ptr(), &tensor) != 0) {
      throw nb::python_error();
    }
    arguments_.tensors[operand].data = address_of(tensor);
    return output;
  }

  std::vector<int64_t> form_;
  const Framework& framework_;
  Arguments arguments_;
  std::vector<Recipe> recipes_;
  std::unique_ptr<Launch> launch_;
  bool is_small_ = false;
  bool can_be_reused_ = false;
};

PlannedCalls::PlannedCalls(const OpDecl& op, bool contiguous) : op_(op), contiguous_(contiguous) {}

PlannedCalls::~PlannedCalls() = default;

nb::tuple PlannedCalls::run(const TorchCall& call) {
  // A head's time is in its products, and it must watch for signals meanwhile.
  if (op_.projection >= 0 || call.inputs.size() != op_.inputs.size() ||
      call.wanted.size() > op_.outputs.size() || item_of(call.inputs, op_.primary).is_none()) {
    return run_unplanned(call);
  }
  const Framework& framework = framework_of(item_of(call.inputs, op_.primary));
  const dlpack::ExchangeTable* table = framework.exchange_table;
  Reading reading;
  if (table == nullptr || !naming_op(op_, [&] { return reading.read(op_, call, *table); })) {
    return run_unplanned(call);
  }
  Slot& slot = slots_[(reading.hash() >> 32) * slots_.size() >> 32];
  const bool is_repeated = std::exchange(slot.latest_hash, reading.hash()) == reading.hash();
  if (slot.plan != nullptr && slot.plan->serves(reading)) {
    if (!slot.plan->can_be_reused()) return run_unplanned(call);
    // A running plan holds this call's addresses, so it is out of other threads' reach meanwhile.
    std::unique_ptr<Plan> plan = std::move(slot.plan);
    nb::tuple outputs = naming_op(op_, [&] { return plan->run(reading); });
    slot.plan = std::move(plan);
    return outputs;
  }
  nb::tuple outputs = run_unplanned(call);
  if (is_repeated) slot.plan = std::make_unique<Plan>(op_, reading, framework, outputs);
  return outputs;
}

nb::tuple PlannedCalls::run_unplanned(const TorchCall& call) const {
  return run_op(op_, call.inputs, call.options, call.wanted, call.wide, nb::none(), nb::none(),
                nb::none(), true, contiguous_);
}

}  // namespace oar::python
