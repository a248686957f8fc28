#include "backends/reference/call.h"

#include <bit>

namespace oar::reference {
namespace {

bool is_matrix(Extent extent) {
  return extent == Extent::kProjection || extent == Extent::kClassVectors;
}

// The operand's stride along dimension `d` of the primary operand.
int64_t stride_along(const Arguments& arguments, int operand, int d) {
  const Tensor& tensor = arguments[operand];
  const int lacking = arguments.primary().rank() - tensor.rank();
  const bool is_axis = d == arguments.axis;
  const int among_rows = arguments.axis && d > *arguments.axis ? d - 1 : d;
  switch (arguments.extent(operand)) {
    case Extent::kScalar: return 0;
    case Extent::kPerClass: return is_axis ? tensor.strides[0] : 0;
    case Extent::kPerRow: return is_axis ? 0 : tensor.strides[lacking == 0 ? d : among_rows];
    case Extent::kRowStats: return tensor.strides[is_axis ? 0 : among_rows + 1];
    default: return d < lacking || tensor.rank() == 0 ? 0 : tensor.strides[d - lacking];
  }
}

// Of the two doubles around `value`, the one whose last bit is set. Rounding that to a narrower
// type gives what rounding `value` itself would.
double rounded_to_odd(Real value) {
  const auto nearest = static_cast<double>(value);
  if (nearest == value || !std::isfinite(nearest) || std::bit_cast<uint64_t>(nearest) % 2 == 1) {
    return nearest;
  }
  return std::nexttoward(nearest, value);
}

void store(std::byte* address, DType dtype, Real value) {
  store_element(address, dtype,
                dtype == DType::kF64 ? static_cast<double>(value) : rounded_to_odd(value));
}

}  // namespace

Call::Call(const Arguments& arguments) : arguments_(arguments) {
  const Dims& shape = arguments.primary().shape;
  for (int d = 0; d < shape.size(); ++d) {
    if (d != arguments.axis) row_shape_.push_back(shape[d]);
  }
  rows_ = row_shape_.product();
  for (int i = 0; i < arguments.op.operand_count(); ++i) {
    if (!has(i)) continue;
    if (is_matrix(arguments.extent(i))) {
      column_strides_[i] = arguments[i].strides[1];
      continue;
    }
    for (int d = 0; d < shape.size(); ++d) {
      if (d != arguments.axis) row_strides_[i].push_back(stride_along(arguments, i, d));
    }
    if (arguments.axis) column_strides_[i] = stride_along(arguments, i, *arguments.axis);
  }
}

int64_t Call::columns(int operand) const {
  if (!has(operand) || arguments_.op.projection < 0) return classes();
  const Tensor& tensor = arguments_[operand];
  return tensor.shape[tensor.rank() - 1];
}

std::byte* Call::address(int operand, int64_t row, int64_t column) const {
  int64_t offset = column * column_strides_[operand];
  if (is_matrix(arguments_.op.operand(operand).extent)) {
    offset += row * arguments_[operand].strides[0];
  } else {
    for (int d = row_shape_.size() - 1; d >= 0 && row > 0; --d) {
      offset += row % row_shape_[d] * row_strides_[operand][d];
      row /= row_shape_[d];
    }
  }
  return arguments_[operand].data + offset * size_of(arguments_[operand].dtype);
}

Real Call::get(int operand, int64_t row, int64_t column) const {
  return load_element(address(operand, row, column), arguments_[operand].dtype);
}

int64_t Call::label(int operand, int64_t row, int64_t column) const {
  return load_integer(address(operand, row, column), arguments_[operand].dtype);
}

Row Call::get_row(int operand, int64_t row, Real if_absent) const {
  Row values(columns(operand), if_absent);
  if (!has(operand)) return values;
  for (int64_t j = 0; j < std::ssize(values); ++j) values[j] = get(operand, row, j);
  return values;
}

void Call::set(int operand, int64_t row, Real value) const {
  if (has(operand)) store(address(operand, row, 0), arguments_[operand].dtype, value);
}

void Call::set_row(int operand, int64_t row, const Row& values) const {
  if (!has(operand)) return;
  for (int64_t j = 0; j < std::ssize(values); ++j) {
    store(address(operand, row, j), arguments_[operand].dtype, values[j]);
  }
}

int64_t Call::broadcast_index(int operand, int64_t row) const {
  const Dims& shape = arguments_[operand].shape;
  const int lacking = row_shape_.size() - shape.size();
  int64_t index = 0;
  int64_t stride = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    if (shape[d] > 1) index += row % shape[d] * stride;
    stride *= shape[d];
    row /= row_shape_[d + lacking];
  }
  return index;
}

void Call::set_elements(int operand, const Row& values) const {
  for (int64_t i = 0; has(operand) && i < std::ssize(values); ++i) {
    store(arguments_[operand].element(i), arguments_[operand].dtype, values[i]);
  }
}

}  // namespace oar::reference
