#include "binding/prepared_head.h"

#include "api/prepared_head.h"
#include "base/error.h"
#include "binding/fingerprint.h"
#include "binding/options.h"
#include "binding/placement.h"
#include "binding/signals.h"
#include "binding/view.h"
#include "runtime/dispatch.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// An array argument, which may be None.
struct Array {
  Array(nb::handle object, std::string_view name) : name(name) {
    if (!object.is_none()) view.open_input(object, {.name = name}, false);
  }
  // A new array of the same library as `model`.
  Array(const Array& model, DType dtype, const Dims& shape) {
    view.open_new(Placement(model.view).new_array(model.view, dtype, shape), {.name = name});
  }

  const oar_tensor* tensor() const { return view.tensor(); }
  nb::object object() const { return nb::borrow(view.object()); }
  const oar_executor* executor() const {
    if (tensor() == nullptr || view.is_number()) return nullptr;
    const std::optional<oar_executor>& borrowed = view.framework().executor;
    return borrowed ? &*borrowed : nullptr;
  }
  Tensor imported() const {
    Tensor result;
    if (tensor() != nullptr) import_tensor(*tensor(), name, result);
    return result;
  }

  std::string_view name = "result";
  View view;
};

bool is_same_memory(const Tensor& a, const Tensor& b) {
  return a.data == b.data && a.device.type == b.device.type && a.dtype == b.dtype &&
         a.shape == b.shape && a.strides == b.strides;
}

template <class Body>
auto named(const char* name, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.status(), name, ": ", error.what());
  }
}

template <class Options>
Options options_of(std::string_view op, const nb::dict& given) {
  return read_options(find_op(op).options, given).get<Options>(0);
}

class BoundHead {
 public:
  BoundHead(nb::handle weight, nb::handle bias, nb::handle calibration, const nb::dict& options)
      : weight_(nb::borrow(weight)), bias_(nb::borrow(bias)) {
    named("PreparedHead", [&] {
      const Array own_weight(weight, "linear_weight");
      const Array own_bias(bias, "linear_bias");
      const Array states(calibration, "calibration");
      // The two options are read as those of the head's other ops are.
      const auto read = options_of<oar_token_scores_options>("token_scores", options);
      const oar_prepared_head_options chosen = {sizeof chosen, read.logit_scale, read.softcap};
      const nb::gil_scoped_release released;
      head_ = std::make_unique<PreparedHead>(own_weight.executor(), own_weight.tensor(),
                                             own_bias.tensor(), states.tensor(), &chosen);
      prepared_weight_ = own_weight.imported();
      prepared_bias_ = own_bias.imported();
    });
  }

  bool has_moved() const {
    return named("PreparedHead", [&] { return Layer(*this).has_moved; });
  }

  uint64_t fingerprint(bool whole) const {
    return named("PreparedHead", [&] {
      const Layer layer(*this);
      layer.check();
      const nb::gil_scoped_release released;
      const auto hash = whole ? whole_fingerprint : sampled_fingerprint;
      return hash(prepared_weight_, import_executor(layer.weight.executor()));
    });
  }

  nb::tuple top_k(nb::handle given, const nb::dict& options) const {
    return named("PreparedHead.top_k", [&] {
      const Array input(given, "input");
      const auto chosen = options_of<oar_top_k_options>("top_k", options);
      const PreparedHead::Result result = head_->top_k_result(input.tensor(), &chosen);
      const Array values(input, result.dtype, result.shape);
      const Array indices(input, DType::kI64, result.shape);
      run(input, [&] {
        head_->top_k(input.executor(), input.tensor(), values.tensor(), indices.tensor(), &chosen);
      });
      return nb::make_tuple(values.object(), indices.object());
    });
  }

  nb::object sample(nb::handle given, const nb::dict& options) const {
    return named("PreparedHead.sample", [&] {
      const Array input(given, "input");
      const auto chosen = options_of<oar_sample_options>("sample", options);
      const Array indices(input, DType::kI64, head_->sample_result(input.tensor()).shape);
      run(input,
          [&] { head_->sample(input.executor(), input.tensor(), indices.tensor(), &chosen); });
      return indices.object();
    });
  }

  nb::object logits(nb::handle given) const {
    return named("PreparedHead.logits", [&] {
      const Array input(given, "input");
      const PreparedHead::Result result = head_->logits_result(input.tensor());
      const Array logits(input, result.dtype, result.shape);
      run(input, [&] { head_->logits(input.executor(), input.tensor(), logits.tensor()); });
      return logits.object();
    });
  }

  nb::object logits_to_sample(nb::handle given, nb::handle classes, const nb::dict& options) const {
    return named("PreparedHead.sample", [&] {
      const Array input(given, "input");
      const Array adjusted(classes, "adjusted");
      const auto chosen = options_of<oar_sample_options>("sample", options);
      const PreparedHead::Result result = head_->logits_result(input.tensor());
      const Array logits(input, result.dtype, result.shape);
      run(input, [&] {
        head_->logits_to_sample(input.executor(), input.tensor(), adjusted.tensor(),
                                logits.tensor(), &chosen);
      });
      return logits.object();
    });
  }

  nb::tuple stats() const {
    const oar_prepared_head_stats stats = head_->stats();
    return nb::make_tuple(stats.bytes, stats.tokens, stats.screened_tokens, stats.rescored_rows);
  }

  // Shows the garbage collector what a head holds, since a weight may hold its head in turn. The
  // Python object around this one has a dict, which the collector clears to break such a cycle.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const BoundHead& head = *nb::inst_ptr<BoundHead>(self);
    Py_VISIT(head.weight_.ptr());
    Py_VISIT(head.bias_.ptr());
    return 0;
  }

 private:
  // An array's library can move or free its memory at any time, so each call looks at it afresh.
  struct Layer {
    explicit Layer(const BoundHead& head)
        : weight(head.weight_, "linear_weight"),
          bias(head.bias_, "linear_bias"),
          has_moved(!is_same_memory(weight.imported(), head.prepared_weight_) ||
                    !is_same_memory(bias.imported(), head.prepared_bias_)) {}

    void check() const {
      if (!has_moved) return;
      fail(OAR_INVALID_ARGUMENT, "linear_weight: expected the memory that was prepared, got other ",
           "memory; the layer was moved or resized while it was in use");
    }

    Array weight;
    Array bias;
    bool has_moved;
  };

  template <class Body>
  void run(const Array& input, Body body) const {
    const Layer layer(*this);
    layer.check();
    // A few tokens are over long before Ctrl-C could matter.
    constexpr int64_t kFewTokens = 16;
    std::unique_ptr<Interrupter> watch;
    if (input.imported().size() > kFewTokens * prepared_weight_.shape[1]) watch = watch_signals();
    const nb::gil_scoped_release released;
    body();
  }

  nb::object weight_;
  nb::object bias_;
  Tensor prepared_weight_;
  Tensor prepared_bias_;
  std::unique_ptr<PreparedHead> head_;
};

}  // namespace

void bind_prepared_head(nb::module_& module) {
  const auto any = nb::arg().none();
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(BoundHead::traverse)}, {0, nullptr}}};
  nb::class_<BoundHead>(module, "PreparedHead", nb::type_slots(kSlots.data()))
      .def(nb::init<nb::handle, nb::handle, nb::handle, const nb::dict&>(), any, any, any, any)
      .def("has_moved", &BoundHead::has_moved)
      .def("fingerprint", &BoundHead::fingerprint)
      .def("top_k", &BoundHead::top_k, any, any)
      .def("sample", &BoundHead::sample, any, any)
      .def("logits", &BoundHead::logits, any)
      .def("logits_to_sample", &BoundHead::logits_to_sample, any, any, any)
      .def("stats", &BoundHead::stats);
}

}  // namespace oar::python
