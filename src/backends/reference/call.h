#pragma once

#include "backends/reference/real.h"
#include "ops/arguments.h"

namespace oar::reference {

// A call's operands, each seen as a table of rows by classes, and indexed the slow, obvious way.
// For an op without an axis, each element is a row. An operand that lacks a dimension is repeated
// along it. Row statistics count as two classes. In the head's ops, the last dimension of a
// per-token operand gives the columns, and a weight has a row for each class. A write rounds once,
// and does nothing if the output is absent.
class Call {
 public:
  explicit Call(const Arguments& arguments);

  const Arguments& arguments() const { return arguments_; }
  // The number of an operand. One that the op does not declare counts as absent.
  int find(std::string_view name) const { return arguments_.op.find_operand(name); }
  bool has(int operand) const { return operand >= 0 && arguments_.has(operand); }
  int64_t rows() const { return rows_; }
  int64_t classes() const { return arguments_.classes(); }
  int64_t columns(int operand) const;

  Real get(int operand, int64_t row, int64_t column = 0) const;
  int64_t label(int operand, int64_t row, int64_t column = 0) const;
  Row get_row(int operand, int64_t row, Real if_absent = 0) const;

  void set(int operand, int64_t row, Real value) const;
  void set_row(int operand, int64_t row, const Row& values) const;

  // For an op without an axis and an operand that is broadcast: the index of the operand's element
  // that a row uses, and a function that writes all of its elements.
  int64_t broadcast_index(int operand, int64_t row) const;
  void set_elements(int operand, const Row& values) const;

 private:
  std::byte* address(int operand, int64_t row, int64_t column) const;

  const Arguments& arguments_;
  Dims row_shape_;
  int64_t rows_;
  std::array<Dims, kMaxOperands> row_strides_;
  std::array<int64_t, kMaxOperands> column_strides_ = {};
};

}  // namespace oar::reference
