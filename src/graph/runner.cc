// Runs a graph on a host device's kernels, node by node.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "graph/buffers.h"
#include "graph/passes.h"
#include "layout/copy.h"
#include "layout/overlap.h"
#include "runtime/dispatch.h"
#include "runtime/glue.h"
#include "runtime/matmul.h"

namespace oar::graph {
namespace {

// Returns a view that broadcasts `sums`, the result of a sum over `node`'s axes, back to the shape
// that was summed.
Tensor spread(const Tensor& sums, const Node& node, const Dims& shape) {
  Tensor view = sums;
  view.shape = view.strides = shape;
  for (int d = 0, own = 0; d < shape.size(); ++d) {
    const bool summed = std::ranges::binary_search(node.integers, d);
    view.strides[d] = summed ? 0 : sums.strides[own];
    if (!summed || node.keepdims) ++own;
  }
  return view;
}

double count_of(const Node& node, const Dims& shape) {
  double count = 1;
  for (const int64_t d : node.integers) count *= static_cast<double>(shape[static_cast<int>(d)]);
  return count;
}

// If the tensor is empty, shrinks each summed axis to at most 1. A sum over shape [2^40, 0] has no
// terms, just like one over [1, 0], and this keeps the kernel from looping over 2^40 empty rows.
Tensor without_empty_repeats(Tensor terms, const Node& node) {
  if (terms.size() > 0) return terms;
  for (const int64_t d : node.integers) {
    int64_t& size = terms.shape[static_cast<int>(d)];
    size = std::min<int64_t>(size, 1);
  }
  terms.strides = dense_strides(terms.shape);
  return terms;
}

int64_t integer_at(const Tensor& from, int64_t i, DType to) {
  const double real = load_element(from.element(i), from.dtype);
  if (to == DType::kBool) return real != 0 ? 1 : 0;
  const double end = to == DType::kU8 ? 256 : std::ldexp(1, static_cast<int>(size_of(to)) * 8 - 1);
  if (std::trunc(real) >= (to == DType::kU8 ? 0 : -end) && real < end) {
    return is_float(from.dtype) ? static_cast<int64_t>(real)
                                : load_integer(from.element(i), from.dtype);
  }
  fail(OAR_OUT_OF_RANGE, "x: expected values that ", name_of(to), " can hold, got ",
       number_text(real), " at position ", from.position(i));
}

void cast_to_integers(const Tensor& from, const Tensor& to) {
  for (int64_t i = 0; i < from.size(); ++i) {
    const int64_t integer = integer_at(from, i, to.dtype);
    if (to.dtype == DType::kI64) {
      std::memcpy(to.element(i), &integer, sizeof integer);
    } else {
      store_element(to.element(i), to.dtype, static_cast<double>(integer));
    }
  }
}

class Runner final : public Program {
 public:
  Runner(const Graph& source, const Registry::Table& table)
      : Program(prepared_for_kernels(source)),
        table_(table),
        matmul_(*table.provider().matmul),
        glue_(*table.provider().glue),
        buffers_(graph()),
        tensors_(graph().value_count()) {}

 private:
  void execute(std::span<const Tensor> inputs, std::span<const Tensor> outputs, int64_t batch,
               const oar_executor& executor) override {
    batch_ = batch;
    buffers_.prepare(batch, outputs);
    for (size_t i = 0; i < inputs.size(); ++i) tensors_[graph().inputs()[i].value] = inputs[i];
    for (const Node& node : graph().nodes()) {
      if (node.kind == Kind::kConstant) {
        const Value value = node.outputs[0];
        tensors_[value] = tensor_at(node.data->data(), graph().type(value), batch);
      }
      if (node.op == nullptr) continue;
      try {
        node.kind == Kind::kDeclared ? run_declared(node, executor) : run_glue(node, executor);
      } catch (const Error& error) {
        fail(error.status(), node.op->name, ": ", error.what());
      }
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& result = tensors_[graph().outputs()[i].value];
      if (!same_view(result, outputs[i])) glue_.copy(executor, result, outputs[i]);
    }
  }

  const Tensor& place(Value value) { return tensors_[value] = buffers_.place_for(value); }

  // The caller may pass other strides each time, so each run plans its loops again.
  void run_declared(const Node& node, const oar_executor& executor) {
    const OpDecl& op = *node.op;
    std::array<oar_tensor, kMaxOperands> views;
    std::array<const oar_tensor*, kMaxOperands> operands = {};
    for (int i = 0; i < op.operand_count(); ++i) {
      const bool is_input = i < op.input_count();
      const Value value = is_input ? node.inputs[i] : node.outputs[i - op.input_count()];
      if (value == kAbsent) continue;
      views[i] = export_tensor(is_input ? tensors_[value] : place(value));
      operands[i] = &views[i];
    }
    Arguments arguments(op, std::span(operands).first(op.inputs.size()), node.options.bytes.data());
    arguments.bind_outputs(std::span(operands).subspan(op.inputs.size(), op.outputs.size()));
    const Launch launch(table_, arguments);
    const size_t bytes = launch.workspace_bytes();
    launch.run(&executor, nullptr, workspace_.reserve(bytes), bytes);
  }

  void run_glue(const Node& node, const oar_executor& executor) {
    const Tensor& a = tensors_[node.inputs.front()];
    const Tensor& b = tensors_[node.inputs.back()];
    const Value result = node.outputs[0];
    const auto combine = [&](Arithmetic arithmetic, const Tensor& left, const Tensor& right) {
      const Tensor& y = place(result);
      glue_.combine(executor, arithmetic, broadcast_to(left, y.shape), broadcast_to(right, y.shape),
                    y);
    };
    switch (node.kind) {
      case Kind::kAdd: return combine(Arithmetic::kAdd, a, b);
      case Kind::kSubtract: return combine(Arithmetic::kSubtract, a, b);
      case Kind::kMultiply: return combine(Arithmetic::kMultiply, a, b);
      case Kind::kDivide: return combine(Arithmetic::kDivide, a, b);
      case Kind::kMatmul: {
        const Tensor& y = place(result);
        return matmul_.multiply(executor, a, b, y, Store::kOverwrite,
                                workspace_.reserve(matmul_.workspace_bytes(a, b, y)));
      }
      case Kind::kSum:
      case Kind::kMean: {
        const double divisor = node.kind == Kind::kMean ? count_of(node, a.shape) : 1;
        const Tensor& y = place(result);
        if (y.size() == 0) return;
        const Tensor terms = without_empty_repeats(a, node);
        return glue_.sum(executor, terms, node.integers, divisor, spread(y, node, terms.shape));
      }
      case Kind::kMeanGrad: {
        const double count = count_of(node, b.shape);
        return combine(Arithmetic::kDivide, spread(a, node, b.shape),
                       tensor_at(reinterpret_cast<const std::byte*>(&count), {DType::kF64, {}}, 0));
      }
      case Kind::kCast: {
        const Tensor& y = place(result);
        return is_float(y.dtype) || y.dtype == a.dtype ? glue_.copy(executor, a, y)
                                                       : cast_to_integers(a, y);
      }
      case Kind::kSumGrad: tensors_[result] = spread(a, node, b.shape); return;
      case Kind::kTranspose: {
        Tensor& y = tensors_[result] = a;
        std::swap(y.shape[0], y.shape[1]);
        std::swap(y.strides[0], y.strides[1]);
        return;
      }
      default: return reshape(node, executor);
    }
  }

  void reshape(const Node& node, const oar_executor& executor) {
    const Tensor& x = tensors_[node.inputs[0]];
    const std::byte* data = x.data;
    if (!is_dense(x)) {
      data = buffers_.spare_for(node.outputs[0]);
      glue_.copy(executor, x, tensor_at(data, graph().type(node.inputs[0]), batch_));
    }
    tensors_[node.outputs[0]] = tensor_at(data, graph().type(node.outputs[0]), batch_);
  }

  const Registry::Table& table_;
  const Matmul& matmul_;
  const Glue& glue_;
  Buffers buffers_;
  Block workspace_;
  std::vector<Tensor> tensors_;  // indexed by Value
  int64_t batch_ = 0;
};

}  // namespace

std::unique_ptr<Program> compile_for_kernels(const Graph& graph, const Registry::Table& table) {
  return std::make_unique<Runner>(graph, table);
}

}  // namespace oar::graph
