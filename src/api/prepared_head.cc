#include "api/prepared_head.h"

#include <algorithm>
#include <cmath>

#include "api/builtin.h"
#include "base/error.h"
#include "formulas/decoding/seeds.h"
#include "layout/copy.h"
#include "layout/overlap.h"
#include "runtime/dispatch.h"

namespace oar {
namespace {

using cpu::MatrixView;
using cpu::prepared::Need;

// A large batch is scored this many logits at a time.
constexpr int64_t kChunkLogits = 1 << 22;
constexpr int64_t kFewestChunkTokens = 32;

Tensor import_host(const oar_tensor* source, std::string_view name) {
  if (source == nullptr) fail(OAR_INVALID_ARGUMENT, name, ": expected a tensor, got none");
  Tensor tensor;
  import_tensor(*source, name, tensor);
  if (is_host_memory(tensor.device)) return tensor;
  fail(OAR_UNSUPPORTED, name, ": expected a tensor on the cpu, got one on ",
       memory_name(tensor.device));
}

Tensor import_floats(const oar_tensor* source, std::string_view name) {
  Tensor tensor = import_host(source, name);
  if (is_float(tensor.dtype)) return tensor;
  fail(OAR_INVALID_DTYPE, name, ": expected float64, float32, float16 or bfloat16, got ",
       name_of(tensor.dtype));
}

template <class Options>
Options import_options(std::string_view op, const Options* given) {
  OptionValues values;
  find_op(op).options.import(given, values);
  const auto options = values.get<Options>(0);
  if (options.axis == -1) return options;
  fail(OAR_INVALID_ARGUMENT, "axis: expected -1, got ", options.axis);
}

oar_prepared_head_options import_options(const oar_prepared_head_options* given) {
  oar_prepared_head_options options = OAR_PREPARED_HEAD_OPTIONS_INIT;
  if (given == nullptr) return options;
  import_sized_struct(given, "options", sizeof options, sizeof options, &options);
  // The ranges are those of the head's other ops.
  for (const OptionDecl& field : find_op("token_scores").options.fields()) {
    if (field.name == "logit_scale") check_real(field, options.logit_scale);
    if (field.name == "softcap" && options.softcap != 0) check_real(field, options.softcap);
  }
  return options;
}

// The shape of `input` without its last axis, and then this size if there is one.
Dims row_shape(const Tensor& input, std::optional<int64_t> last = {}) {
  Dims shape;
  for (int d = 0; d + 1 < input.rank(); ++d) shape.push_back(input.shape[d]);
  if (last) shape.push_back(*last);
  return shape;
}

// A row-major tensor in memory of its own.
struct Staged {
  Staged(DType dtype, const Dims& shape)
      : memory(new std::byte[shape.product() * size_of(dtype)]),
        tensor{
            .data = memory.get(), .dtype = dtype, .shape = shape, .strides = dense_strides(shape)} {
  }
  explicit Staged(const Tensor& source) : Staged(source.dtype, source.shape) {
    copy_on_host(source, tensor);
  }

  std::unique_ptr<std::byte[]> memory;  // NOLINT(modernize-avoid-c-arrays): vector would zero it
  Tensor tensor;
};

MatrixView rows_of(const Tensor& dense) {
  const int64_t length = dense.shape[dense.rank() - 1];
  return {dense.data, dense.dtype, row_shape(dense).product(), length, length, 1};
}

// Runs an op of the cpu, with whatever workspace it needs.
void run(std::string_view name, const oar_executor& executor,
         std::initializer_list<const oar_tensor*> operands, const void* options) {
  const OpDecl& op = find_op(name);
  const std::span all(operands);
  Arguments arguments(op, all.first(op.input_count()), options);
  arguments.bind_outputs(all.subspan(op.input_count()));
  const Launch launch(builtin_registry(), arguments, "cpu", nullptr);
  std::vector<std::byte> workspace(launch.workspace_bytes());
  launch.run(&executor, nullptr, workspace.data(), workspace.size());
}

}  // namespace

PreparedHead::PreparedHead(const oar_executor* executor, const oar_tensor* weight,
                           const oar_tensor* bias, const oar_tensor* calibration,
                           const oar_prepared_head_options* options)
    : weight_(import_floats(weight, "linear_weight")) {
  if (weight_.rank() != 2 || weight_.size() == 0) {
    fail(OAR_INVALID_ARGUMENT,
         "linear_weight: expected shape [classes, width], with neither 0, got ", weight_.shape);
  }
  const oar_prepared_head_options chosen = import_options(options);
  cpu::prepared::Layer layer = {
      {weight_.data, weight_.dtype, classes(), width(), weight_.strides[0], weight_.strides[1]},
      {},
      chosen.logit_scale,
      chosen.softcap};
  if (bias != nullptr) {
    bias_ = import_floats(bias, "linear_bias");
    if (!(bias_->shape == Dims{classes()})) {
      fail(OAR_INVALID_ARGUMENT, "linear_bias: expected shape [", classes(), "], got ",
           bias_->shape);
    }
    layer.bias = {bias_->data, bias_->dtype, 1, classes(), 0, bias_->strides[0]};
  }
  const Staged states = calibration != nullptr ? Staged(import_states(calibration, "calibration"))
                                               : Staged(DType::kF32, {0, width()});
  const Provider& provider = builtin_registry().select("cpu", nullptr, weight_.device).provider();
  scorer_ = cpu::prepared::make_scorer(provider.name, import_executor(executor), layer,
                                       rows_of(states.tensor));
}

Tensor PreparedHead::import_states(const oar_tensor* source, std::string_view name) const {
  Tensor states = import_floats(source, name);
  if (states.rank() > 0 && states.shape[states.rank() - 1] == width()) return states;
  fail(OAR_INVALID_ARGUMENT, name, ": expected shape [..., ", width(),
       "], the weight's width, got ", states.shape);
}

Tensor PreparedHead::import_output(const oar_tensor* source, std::string_view name, DType dtype,
                                   const Dims& shape, const Tensor& input) const {
  Tensor output = import_host(source, name);
  if (output.dtype != dtype) {
    fail(OAR_INVALID_DTYPE, name, ": expected ", name_of(dtype), ", got ", name_of(output.dtype));
  }
  if (!(output.shape == shape)) {
    fail(OAR_INVALID_ARGUMENT, name, ": expected shape ", shape, ", got ", output.shape);
  }
  if (may_overlap_itself(output) || may_overlap(output, input) || may_overlap(output, weight_) ||
      (bias_ && may_overlap(output, *bias_))) {
    fail(OAR_INVALID_ARGUMENT, name,
         ": expected memory of its own, got a view that overlaps itself ", "or an input");
  }
  return output;
}

PreparedHead::Result PreparedHead::top_k_result(const oar_tensor* input,
                                                const oar_top_k_options* options) const {
  const Tensor states = import_states(input, "input");
  const int64_t k = import_options("top_k", options).k;
  if (k > classes()) {
    fail(OAR_INVALID_ARGUMENT, "k: expected at most the ", classes(), " classes, got ", k);
  }
  return {compute_type(states.dtype), row_shape(states, k)};
}

PreparedHead::Result PreparedHead::sample_result(const oar_tensor* input) const {
  const Tensor states = import_states(input, "input");
  return {compute_type(states.dtype), row_shape(states)};
}

PreparedHead::Result PreparedHead::logits_result(const oar_tensor* input) const {
  const Tensor states = import_states(input, "input");
  return {compute_type(states.dtype), row_shape(states, classes())};
}

// Calls visit(row, logits) for each token.
template <class Visit>
void PreparedHead::for_each_row(const oar_executor& executor, const Tensor& input, Need need,
                                Visit visit) const {
  const Staged states(input);
  const MatrixView tokens = rows_of(states.tensor);
  const int64_t chunk = std::max(kChunkLogits / classes(), kFewestChunkTokens);
  const Staged logits(compute_type(input.dtype), {std::min(chunk, tokens.rows), classes()});
  for (need.first_row = 0; need.first_row < tokens.rows; need.first_row += chunk) {
    const int64_t count = std::min(chunk, tokens.rows - need.first_row);
    const MatrixView rows = rows_of(logits.tensor).row_range(0, count);
    scorer_->score(executor, tokens.row_range(need.first_row, count), need, {}, rows);
    for (int64_t i = 0; i < count; ++i) {
      try {
        visit(need.first_row + i,
              oar_host_tensor(rows.at(i, 0), to_dlpack(rows.dtype), 1, &rows.columns));
      } catch (const Error& error) {
        fail(error.status(), "input: row ", need.first_row + i, ": ", error.what());
      }
    }
  }
}

void PreparedHead::top_k(const oar_executor* executor, const oar_tensor* input,
                         const oar_tensor* values, const oar_tensor* indices,
                         const oar_top_k_options* options) const {
  const Result result = top_k_result(input, options);
  const Tensor states = import_states(input, "input");
  const Tensor to_values = import_output(values, "values", result.dtype, result.shape, states);
  const Tensor to_indices = import_output(indices, "indices", DType::kI64, result.shape, states);
  if (may_overlap(to_values, to_indices)) {
    fail(OAR_INVALID_ARGUMENT,
         "indices: expected memory of its own, got a view that overlaps values");
  }
  const oar_executor threads = import_executor(executor);
  const int64_t k = result.shape[states.rank() - 1];
  if (to_values.size() == 0) return;
  const Staged all_values(result.dtype, result.shape);
  const Staged all_indices(DType::kI64, result.shape);
  const auto row_of = [&](const Staged& all, int64_t row) {
    return oar_host_tensor(rows_of(all.tensor).at(row, 0), to_dlpack(all.tensor.dtype), 1, &k);
  };
  for_each_row(threads, states, {.kind = Need::Kind::kLargest, .k = k},
               [&](int64_t row, const oar_tensor& logits) {
                 const oar_tensor own_values = row_of(all_values, row);
                 const oar_tensor own_indices = row_of(all_indices, row);
                 run("top_k", threads, {&logits, &own_values, &own_indices}, options);
               });
  copy_on_host(all_values.tensor, to_values);
  copy_on_host(all_indices.tensor, to_indices);
}

Need PreparedHead::need_of(const oar_sample_options& options) const {
  const double temperature = options.temperature;
  if (temperature == 0) return {.kind = Need::Kind::kLargest};
  if (options.top_k > 0 && options.top_k < classes()) {
    return {.kind = Need::Kind::kLargest, .k = options.top_k};
  }
  // top_p needs the whole normaliser, and extreme temperatures would overflow the bounds.
  if (options.top_p < 1 || temperature < 0x1p-60 || temperature > 0x1p60) return {};
  if (options.min_p > 0) {
    return {.kind = Need::Kind::kNearTop, .gap = -temperature * std::log(options.min_p)};
  }
  return {.kind = Need::Kind::kDraw, .temperature = temperature, .seed = options.seed};
}

void PreparedHead::sample(const oar_executor* executor, const oar_tensor* input,
                          const oar_tensor* indices, const oar_sample_options* options) const {
  const Tensor states = import_states(input, "input");
  const oar_sample_options chosen = import_options("sample", options);
  const Tensor to = import_output(indices, "indices", DType::kI64, row_shape(states), states);
  const oar_executor threads = import_executor(executor);
  const Staged drawn(DType::kI64, to.shape);
  for_each_row(threads, states, need_of(chosen), [&](int64_t row, const oar_tensor& logits) {
    oar_sample_options own = chosen;
    own.seed = decoding::seed_of_row(chosen.seed, row);
    const oar_tensor index = oar_host_tensor(drawn.tensor.element(row), OAR_I64, 0, nullptr);
    run("sample", threads, {&logits, nullptr, &index}, &own);
  });
  copy_on_host(drawn.tensor, to);
}

void PreparedHead::write_logits(const oar_executor* executor, const oar_tensor* input,
                                const Need& need, std::span<const int64_t> adjusted,
                                const oar_tensor* logits) const {
  const Result result = logits_result(input);
  const Staged states(import_states(input, "input"));
  const Tensor to =
      import_output(logits, "logits", result.dtype, result.shape, import_states(input, "input"));
  const oar_executor threads = import_executor(executor);
  if (to.strides == dense_strides(to.shape)) {
    return scorer_->score(threads, rows_of(states.tensor), need, adjusted, rows_of(to));
  }
  const Staged dense(result.dtype, result.shape);
  scorer_->score(threads, rows_of(states.tensor), need, adjusted, rows_of(dense.tensor));
  copy_on_host(dense.tensor, to);
}

void PreparedHead::logits(const oar_executor* executor, const oar_tensor* input,
                          const oar_tensor* logits) const {
  write_logits(executor, input, {}, {}, logits);
}

void PreparedHead::logits_to_sample(const oar_executor* executor, const oar_tensor* input,
                                    const oar_tensor* adjusted, const oar_tensor* logits,
                                    const oar_sample_options* options) const {
  const Tensor given = import_host(adjusted, "adjusted");
  if (given.dtype != DType::kI64 || given.rank() == 0 ||
      !(row_shape(given) == sample_result(input).shape)) {
    fail(OAR_INVALID_ARGUMENT, "adjusted: expected a row of int64 for each token, got ",
         name_of(given.dtype), " of shape ", given.shape);
  }
  const Staged staged(given);
  const std::span list(reinterpret_cast<const int64_t*>(staged.tensor.data), given.size());
  for (const int64_t index : list) {
    if (index >= 0 && index < classes()) continue;
    fail(OAR_OUT_OF_RANGE, "adjusted: expected classes in [0, ", classes(), "), got ", index);
  }
  write_logits(executor, input, need_of(import_options("sample", options)), list, logits);
}

}  // namespace oar
