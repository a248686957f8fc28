// A head op's tensors by role, so that one piece of code serves an op and its _grad op.
#pragma once

#include "backends/cpu/matmul/matrix_view.h"
#include "ops/arguments.h"

namespace oar::cpu::head {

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
        teacher_input(arguments.input(Role::kTeacherInput)),
        grad_input(arguments.output(Role::kGradInput)),
        saved_stats(arguments.input(Role::kStats)),
        stats(arguments.output(Role::kStats)),
        weight(by_class(arguments.input(Role::kLinearWeight))),
        teacher_weight(by_class(arguments.input(Role::kTeacherWeight))),
        bias(by_class(arguments.input(Role::kLinearBias))),
        teacher_bias(by_class(arguments.input(Role::kTeacherBias))),
        class_weights(by_class(arguments.input(Role::kWeight))),
        grad_weight(by_class(arguments.output(Role::kGradLinearWeight))),
        grad_bias(by_class(arguments.output(Role::kGradLinearBias))),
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
  MatrixView teacher_bias;
  MatrixView class_weights;
  MatrixView grad_weight;
  MatrixView grad_bias;
  int64_t tokens;
};

}  // namespace oar::cpu::head
