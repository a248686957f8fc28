// A head op's tensors by name, so that one piece of code serves an op and its _grad op.
#pragma once

#include <string_view>

#include "backends/cpu/matmul/matrix_view.h"
#include "ops/arguments.h"

namespace oar::cpu::head {

// Null if the op has no such operand, or the call lacks it.
inline const Tensor* find_input(const Arguments& arguments, std::string_view name) {
  const int i = arguments.op.find_operand(name);
  return i >= 0 && i < arguments.op.input_count() && arguments.has(i) ? &arguments[i] : nullptr;
}

inline const Tensor* find_output(const Arguments& arguments, std::string_view name) {
  const int i = arguments.op.find_operand(name);
  return i >= arguments.op.input_count() && arguments.has(i) ? &arguments[i] : nullptr;
}

inline double load(const Tensor& tensor, int64_t index) {
  return load_element(tensor.element(index), tensor.dtype);
}

inline void store(const Tensor* tensor, int64_t index, double value) {
  if (tensor != nullptr) store_element(tensor->element(index), tensor->dtype, value);
}

inline int64_t last_size(const Tensor* tensor) {
  return tensor != nullptr ? tensor->shape[tensor->rank() - 1] : 0;
}

// A token's part of a [tokens..., n] tensor, as one row.
inline MatrixView row_of(const Tensor& tensor, int64_t position) {
  const int64_t size = last_size(&tensor);
  return {size > 0 ? tensor.element(position * size) : nullptr,
          tensor.dtype,
          1,
          size,
          0,
          tensor.strides[tensor.rank() - 1]};
}

// A [classes, n] or [classes] tensor, with a row for each class. An absent one has no columns.
inline MatrixView by_class(const Tensor* tensor) {
  if (tensor == nullptr) return {};
  const bool is_matrix = tensor->rank() == 2;
  return {tensor->data,       tensor->dtype,
          tensor->shape[0],   is_matrix ? tensor->shape[1] : 1,
          tensor->strides[0], is_matrix ? tensor->strides[1] : 1};
}

// The tensors that the algorithm itself reads and writes. The objectives find the rest.
struct Operands {
  explicit Operands(const Arguments& arguments)
      : input(arguments.primary()),
        teacher_input(find_input(arguments, "teacher_input")),
        grad_input(find_output(arguments, "grad_input")),
        saved_stats(find_input(arguments, "stats")),
        stats(find_output(arguments, "stats")),
        weight(by_class(find_input(arguments, "linear_weight"))),
        teacher_weight(by_class(find_input(arguments, "teacher_weight"))),
        bias(by_class(find_input(arguments, "linear_bias"))),
        class_weights(by_class(find_input(arguments, "weight"))),
        grad_weight(by_class(find_output(arguments, "grad_linear_weight"))),
        grad_bias(by_class(find_output(arguments, "grad_linear_bias"))),
        tokens(Dims(input.shape.data(), input.rank() - 1).product()) {}

  int64_t classes() const { return weight.rows; }
  int64_t width() const { return weight.columns; }
  bool wants_gradients() const {
    return grad_input != nullptr || grad_weight.columns != 0 || grad_bias.columns != 0;
  }

  const Tensor& input;
  const Tensor* teacher_input;
  const Tensor* grad_input;
  const Tensor* saved_stats;
  const Tensor* stats;
  MatrixView weight;
  MatrixView teacher_weight;
  MatrixView bias;
  MatrixView class_weights;
  MatrixView grad_weight;
  MatrixView grad_bias;
  int64_t tokens;
};

}  // namespace oar::cpu::head
