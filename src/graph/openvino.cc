// Runs a lowered graph through the optional OpenVINO library.
#include <algorithm>

#include "base/error.h"
#include "graph/lowering/lowering.h"
#include "graph/narrowing.h"
#include "graph/passes.h"
#include "graph/program.h"
#include "layout/copy.h"
#include "openvino/interface.h"
#include "ops/domain.h"
#include "platform/libraries.h"
#include "platform/thread_pool.h"

namespace oar::graph {
namespace {

const oar_openvino_interface& load_library() {
  const std::string path = concat(companion_folder(), "/liboarlock_openvino", kPluginSuffix);
  if (!is_file(path)) {
    fail(OAR_UNSUPPORTED, "openvino: expected ", path,
         ", got no such file; build Oarlock with OpenVINO_DIR set");
  }
  std::string reason = "a library without oar_openvino";
  void* library = open_library(path, reason);
  void* entry = library != nullptr ? find_symbol(library, "oar_openvino") : nullptr;
  if (entry == nullptr) {
    fail(OAR_UNSUPPORTED,
         "openvino: expected the release that Oarlock was built with, got: ", reason);
  }
  const oar_openvino_interface& interface = *reinterpret_cast<decltype(&oar_openvino)>(entry)();
  if (interface.version == OAR_OPENVINO_INTERFACE_VERSION) return interface;
  fail(OAR_UNSUPPORTED, "openvino: expected this release's ", path, ", got another's");
}

const oar_openvino_interface& library() {
  static const oar_openvino_interface& interface = load_library();
  return interface;
}

void check(oar_status status) {
  if (status != OAR_OK) fail(status, "openvino: ", library().last_error());
}

// OpenVINO skips a sum or a matrix product over no elements, together with any ops that it has
// fused into it, and leaves the result unwritten.
[[noreturn]] void refuse_empty(const std::string& got) {
  fail(OAR_UNSUPPORTED, "openvino: expected no empty tensor, which it gets wrong, got ", got);
}

void check_type(const Type& type) {
  if (std::ranges::count(type.shape, 0) > 0) refuse_empty(text_of(type));
  check_sizes_fit(type, 1);
  if (type.dtype != DType::kF64) return;
  fail(OAR_UNSUPPORTED, "openvino: expected no float64, which it would compute in float32, got ",
       text_of(type));
}

class OpenVino final : public Program {
 public:
  OpenVino(const Graph& source, const std::string& device)
      : Program(prepared_for_lowering(source)),
        function_(lowering::lower(graph())),
        ports_(graph().inputs().size() + graph().outputs().size()),
        views_(ports_.size()),
        input_of_(graph().value_count()) {
    for (int i = 0; i < std::ssize(graph().inputs()); ++i) input_of_[graph().inputs()[i].value] = i;
    add_cast_checks(function_);
    cast_checks_.resize(function_.results.size() - graph().outputs().size());
    for (float& result : cast_checks_) {
      views_.push_back(oar_host_tensor(&result, OAR_F32, 0, nullptr));
    }
    std::vector<oar_openvino_step> steps;
    for (const lowering::Step& step : function_.steps) {
      const Type& type = step.type;
      check_type(type);
      for (const int64_t size : type.shape) {
        if (size < longest_open_.shape[0]) longest_open_.shape[0] = size;
      }
      steps.push_back({name_of(step.primitive), step.inputs.data(), step.inputs.size(),
                       step.integers.data(), step.integers.size(),
                       oar_host_tensor(step.data ? step.data->data() : nullptr,
                                       to_dlpack(type.dtype), type.rank(), type.shape.data())});
    }
    check(library().compile(steps.data(), steps.size(), function_.results.data(),
                            function_.results.size(), device.c_str(), pool_threads(), &model_));
  }
  OpenVino(const OpenVino&) = delete;
  OpenVino& operator=(const OpenVino&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the library
  ~OpenVino() override { library().destroy(model_); }

 private:
  struct Staged {
    Tensor tensor;  // row-major: the caller's, or else in `copy`
    Block copy;
  };

  void execute(std::span<const Tensor> inputs, std::span<const Tensor> outputs, int64_t batch,
               const oar_executor& /*executor*/) override {
    if (batch == 0) refuse_empty("a batch of 0");
    check_sizes_fit(longest_open_, batch);
    for (const Node& node : graph().nodes()) {
      if (node.kind == Kind::kDeclared) check_labels(node, inputs, batch);
    }
    if (!has_run_) check_constants();
    for (size_t i = 0; i < ports_.size(); ++i) {
      const bool is_input = i < inputs.size();
      const Tensor& given = is_input ? inputs[i] : outputs[i - inputs.size()];
      Tensor& tensor = ports_[i].tensor = given;
      if (!is_dense(given)) {
        tensor.data = ports_[i].copy.reserve(given.size() * size_of(given.dtype));
        tensor.strides = dense_strides(given.shape);
        if (is_input) copy_on_host(given, tensor);
      }
      if (is_input) check_values_fit(graph().inputs()[i].name, tensor);
      views_[i] = export_tensor(tensor);
    }
    check(library().run(model_, views_.data()));
    has_run_ = true;
    for (const float result : cast_checks_) check_cast_fits(result);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_dense(outputs[i])) copy_on_host(ports_[inputs.size() + i].tensor, outputs[i]);
    }
  }

  // Called in the first run, after check_labels, so that a constant label out of range raises the
  // same error as on Oarlock's kernels. `ignore_index` needs no check: OpenVINO clamps a constant
  // to 32 bits, and the clamped value is not a valid class either.
  void check_constants() const {
    for (const Node& node : graph().nodes()) {
      if (node.kind != Kind::kConstant) continue;
      check_values_fit("constant", tensor_at(node.data->data(), graph().type(node.outputs[0]), 0));
    }
  }

  // A lowered op cannot raise an error: it can only turn a bad label's row into NaN. Labels that
  // are inputs or constants can be read before the run, so we check them here, and raise the same
  // error as Oarlock's kernels.
  void check_labels(const Node& node, std::span<const Tensor> inputs, int64_t batch) const {
    const OpDecl& op = *node.op;
    static const double kNeverRead = 0;
    std::array<Tensor, kMaxOperands> tensors;
    std::array<oar_tensor, kMaxOperands> views;
    std::array<const oar_tensor*, kMaxOperands> operands = {};
    bool has_labels = false;
    bool at_hand = true;
    for (int i = 0; i < op.input_count(); ++i) {
      const Value value = node.inputs[i];
      if (value == kAbsent) continue;
      const Node& producer = graph().producer(value);
      const Type& type = graph().type(value);
      const bool is_label = is_integer(type.dtype) && holds_classes(op.inputs[i].domain);
      has_labels |= is_label;
      if (producer.kind == Kind::kInput) {
        tensors[i] = inputs[input_of_[value]];
      } else if (producer.kind == Kind::kConstant) {
        tensors[i] = tensor_at(producer.data->data(), type, batch);
      } else {
        if (is_label || type.dtype == DType::kBool) at_hand = false;
        tensors[i] = tensor_at(reinterpret_cast<const std::byte*>(&kNeverRead), type, batch);
      }
      views[i] = export_tensor(tensors[i]);
      operands[i] = &views[i];
    }
    if (!has_labels) return;
    try {
      const Arguments arguments(op, std::span(operands).first(op.inputs.size()),
                                node.options.bytes.data());
      check_classes_fit(arguments);
      if (at_hand) check_domains(arguments);
    } catch (const Error& error) {
      fail(error.status(), op.name, ": ", error.what());
    }
  }

  lowering::Function function_;  // the model shares its constants
  std::vector<Staged> ports_;
  std::vector<oar_tensor> views_;  // of the ports, then of `cast_checks_`
  std::vector<int> input_of_;      // each value's index among the graph's inputs
  std::vector<float> cast_checks_;
  // A 1-d type whose size is the largest multiple of the batch in the graph. If that size fits in
  // 32 bits in a run, so do all the others that depend on the batch.
  Type longest_open_ = {DType::kU8, {0}};
  bool has_run_ = false;
  oar_openvino_model* model_ = nullptr;
};

}  // namespace

std::unique_ptr<Program> compile_for_openvino(const Graph& graph, const std::string& device) {
  return std::make_unique<OpenVino>(graph, device);
}

}  // namespace oar::graph
