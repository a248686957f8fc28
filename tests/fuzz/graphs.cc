// Builds a graph from arbitrary types, operands and options, then compiles and runs it.
#include <oarlock/graph.h>

#include <deque>

#include "base/error.h"
#include "fuzz.h"
#include "graph/graph.h"
#include "view.h"

namespace oar::fuzz {
namespace {

constexpr int kMostSteps = 12;

class Builder {
 public:
  explicit Builder(Choices& choices) : choices_(choices) {
    checked(oar_graph_create(&graph_));
    for (int64_t& size : sizes_) size = choices.sometimes() ? choices.size() : size;
    dtype_ = to_dlpack(kFloatTypes[choices.below(4)]);
  }
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder() {
    oar_program_destroy(program_);
    oar_graph_destroy(graph_);
  }

  oar_status run() {
    for (int step = 0; step < kMostSteps && !choices_.exhausted(); ++step) {
      const std::string before = text();
      if (checked(take_step(step)) != OAR_OK && text() != before) {
        throw BrokenPromise(concat("a failure changed the graph: ", oar_last_error()));
      }
    }
    checked(add_output(value_count() - 1));
    const char* ignored = nullptr;
    checked(oar_graph_graphviz(graph_, &ignored));
    const char* device = choices_.sometimes() ? "reference" : nullptr;
    const oar_status status = checked(oar_graph_compile(graph_, device, nullptr, &program_));
    if (status != OAR_OK) return status;
    checked(oar_program_text(program_, &ignored));
    return run_program(choices_.size());
  }

 private:
  struct Port {
    std::string name;
    oar_value value;
  };

  oar_status take_step(int step) {
    oar_value made = OAR_NO_VALUE;
    switch (step < 2 ? 0 : choices_.below(16)) {
      case 0:
      case 1: return add_input();
      case 2: {
        View view = {any_type(), any_shape(2)};
        view.complete(choices_, {});
        if (!view.malformed && view.extent() > 256) return OAR_OK;
        const oar_status status = oar_graph_constant(graph_, &view.descriptor, &made);
        if (status == OAR_OK && view.malformed) throw BrokenPromise("a malformed constant");
        return status;
      }
      case 3: return add_output(any_value());
      case 4: {
        const oar_value of = any_value();
        return oar_graph_result(graph_, of, choices_.pick({"softmax", "stats", "entropy"}), &made);
      }
      case 5:
      case 6: {
        const std::array values = {any_value(), any_value(), any_value(), any_value()};
        std::array<oar_value, 2> gradients = {};
        const oar_value upstream = choices_.pick({values[0], oar_value{OAR_NO_VALUE}, values[1]});
        return oar_graph_gradients(graph_, values[0], upstream, &values[2], choices_.below(3),
                                   gradients.data());
      }
      default: return add_op(choices_.pick(choices_.below(2) == 0 ? graph::glue_ops() : all_ops()));
    }
  }

  oar_status add_input() {
    const oar_dtype dtype = any_type();
    const std::vector<int64_t> shape = any_shape(OAR_BATCH);
    Port port = {concat("in", ports_.size()), OAR_NO_VALUE};
    const oar_status status =
        oar_graph_input(graph_, port.name.c_str(), dtype, static_cast<int32_t>(shape.size()),
                        shape.data(), &port.value);
    if (status == OAR_OK) ports_.push_back(port);
    return status;
  }

  oar_status add_output(oar_value value) {
    const Port port = {concat("out", ports_.size()), value};
    const oar_status status = oar_graph_output(graph_, port.name.c_str(), value);
    if (status == OAR_OK) ports_.push_back(port);
    return status;
  }

  oar_status add_op(const OpDecl& op) {
    std::vector<oar_value> inputs;
    for (const OperandDecl& input : op.inputs) {
      inputs.push_back(input.optional && !choices_.sometimes() ? OAR_NO_VALUE : any_value());
    }
    if (choices_.rarely()) inputs.resize(choices_.below(20));

    std::vector<oar_graph_option> options;
    for (const OptionDecl& field : op.options.fields()) {
      if (!choices_.sometimes()) continue;
      const bool is_real = field.kind >= OptionDecl::Kind::kReal;
      options.push_back(option(field.name, is_real ? OAR_OPTION_REAL : OAR_OPTION_INTEGER));
      if (field.choices.empty()) continue;
      options.back().kind = OAR_OPTION_TEXT;
      options.back().text = kept(choices_.pick(field.choices));
    }
    if (op.name == "reshape") options.push_back(option("shape", OAR_OPTION_INTEGERS));
    if (op.name == "cast") options.push_back(option("dtype", OAR_OPTION_TEXT));
    if (op.name.starts_with("sum") || op.name.starts_with("mean") || choices_.rarely()) {
      if (choices_.sometimes()) options.push_back(option("keepdims", OAR_OPTION_INTEGER));
      if (choices_.below(2) == 1) {
        options.push_back(option("axis", choices_.pick<int64_t>({0, OAR_OPTION_INTEGERS})));
      }
    }
    oar_value made = OAR_NO_VALUE;
    return oar_graph_op(graph_, op.name.c_str(), inputs.data(), inputs.size(), options.data(),
                        options.size(), &made);
  }

  oar_graph_option option(std::string_view name, int64_t kind) {
    oar_graph_option result = {};
    result.struct_size = choices_.rarely() ? choices_.integer() : sizeof result;
    result.name = choices_.rarely() ? nullptr : kept(name);
    result.kind = choices_.rarely() ? choices_.integer() : kind;
    result.integer = choices_.integer();
    result.real = choices_.real();
    result.text = choices_.rarely() ? nullptr : kept(name_of(any_dtype(choices_)));
    std::vector<int64_t>& integers = lists_.emplace_back(any_shape(-1));
    if (name == "axis") std::ranges::generate(integers, [&] { return choices_.integer(); });
    result.integers = choices_.rarely() ? nullptr : integers.data();
    result.integer_count = integers.size();
    return result;
  }

  oar_status run_program(int64_t batch) {
    const auto view_of = [&](oar_value value) {
      oar_tensor type = {};
      checked(oar_graph_type(graph_, value, &type));
      View view = {type.dtype, {type.shape, type.shape + type.ndim}};
      for (int64_t& size : view.shape) {
        if (size < 0 && __builtin_mul_overflow(size, -batch, &size)) size = INT64_MAX;
      }
      return view;
    };
    for (oar_value value = value_count() - 1; value >= 0; --value) {
      if (view_of(value).extent() > kMostElements / 8.0) return OAR_UNSUPPORTED;
    }
    std::vector<View> views;
    views.reserve(ports_.size());
    std::vector<const char*> names;
    std::vector<oar_tensor> tensors;
    bool must_fail = false;
    for (const Port& port : ports_) {
      const std::span<const View> earlier = views;
      View& view = views.emplace_back(view_of(port.value));
      if (choices_.rarely()) view.shape = any_shape(1);
      view.complete(choices_, earlier);
      if (!view.malformed && view.extent() > kMostElements / 8.0) return OAR_UNSUPPORTED;
      must_fail |= view.malformed;
      names.push_back(choices_.rarely() ? choices_.pick(ports_).name.c_str() : port.name.c_str());
      tensors.push_back(view.descriptor);
    }
    const oar_executor serial = {
        sizeof serial, nullptr,
        [](void*, int64_t count, oar_task_fn task, void* argument) { task(0, count, argument); }};
    const oar_status status =
        checked(oar_program_run(program_, &serial, names.data(), tensors.data(), names.size()));
    if (status == OAR_OK && must_fail) throw BrokenPromise("a program took a malformed tensor");
    return status;
  }

  // A graph has few sizes and one float type, so that its values often fit together.
  oar_dtype any_type() { return choices_.sometimes() ? any_dtype(choices_) : dtype_; }

  std::vector<int64_t> any_shape(int64_t open) {
    std::vector<int64_t> shape(choices_.rarely() ? choices_.below(67)
                                                 : choices_.pick({2, 2, 1, 0, 3}));
    for (int64_t& size : shape) {
      size = shape.size() > 3 ? 1 : choices_.pick({sizes_[0], sizes_[0], open, sizes_[1]});
      if (choices_.rarely()) size = choices_.integer();
    }
    return shape;
  }

  oar_value any_value() {
    const int count = value_count();
    if (choices_.rarely() || count == 0) return static_cast<oar_value>(choices_.integer());
    return count - 1 - choices_.below(count);
  }

  int value_count() {
    oar_tensor type = {};
    while (oar_graph_type(graph_, known_values_, &type) == OAR_OK) ++known_values_;
    return known_values_;
  }

  std::string text() const {
    const char* text = "";
    checked(oar_graph_text(graph_, &text));
    return text;
  }

  const char* kept(std::string_view text) { return texts_.emplace_back(text).c_str(); }

  Choices& choices_;
  oar_graph* graph_ = nullptr;
  oar_program* program_ = nullptr;
  std::array<int64_t, 2> sizes_ = {4, 3};
  oar_dtype dtype_ = OAR_F32;
  int known_values_ = 0;
  std::vector<Port> ports_;
  std::deque<std::string> texts_;
  std::deque<std::vector<int64_t>> lists_;
};

}  // namespace

oar_status build_and_run_a_graph(Choices& choices) { return Builder(choices).run(); }

}  // namespace oar::fuzz
