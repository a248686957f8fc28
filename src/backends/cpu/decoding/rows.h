// Walks the rows of `top_k` and `sample`. They take no planned loop, because that goes in memory
// order, and a row's random numbers depend on its number in row-major order.
#pragma once

#include "backends/cpu/merged_dims.h"
#include "backends/cpu/tasks.h"
#include "runtime/backend.h"

namespace oar::cpu {

// One row of a tensor.
struct StridedRow {
  std::byte* data;
  DType dtype;
  int64_t stride;  // in elements
  int64_t length;

  std::byte* element(int64_t i) const { return data + i * stride * size_of(dtype); }
};

// The rows of several tensors, which have the same shape apart from the axis.
template <size_t kTensors>
class StridedRows {
 public:
  StridedRows(const std::array<const Tensor*, kTensors>& tensors, int axis)
      : dims_(tensors, [axis](int d) { return d != axis; }) {
    for (size_t t = 0; t < kTensors; ++t) {
      const Tensor& tensor = *tensors[t];
      first_[t] = tensor.rank() == 0 ? StridedRow{tensor.data, tensor.dtype, 0, 1}
                                     : StridedRow{tensor.data, tensor.dtype, tensor.strides[axis],
                                                  tensor.shape[axis]};
    }
  }

  using Rows = std::array<StridedRow, kTensors>;

  // From a row of tensor `t` to the next row of the same run, in elements.
  int64_t step(size_t t) const { return dims_.stride(t); }

  [[gnu::always_inline]] void advance(Rows& rows) const {
    for (size_t t = 0; t < kTensors; ++t) rows[t].data += step(t) * size_of(rows[t].dtype);
  }

  // Splits these rows into evenly spaced runs of at most `longest`, and calls visit(the number of a
  // run's first row, that row of each tensor, the run's length).
  template <class Visit>
  [[gnu::always_inline]] void for_each_run(int64_t begin, int64_t end, int longest,
                                           const Visit& visit) const {
    while (begin < end) {
      const int64_t line = begin / dims_.length();
      const int64_t place = begin % dims_.length();
      const int64_t count = std::min({end - begin, dims_.length() - place, int64_t{longest}});
      Rows rows = first_;
      for (size_t t = 0; t < kTensors; ++t) {
        rows[t].data += (dims_.offset(t, line) + place * step(t)) * size_of(rows[t].dtype);
      }
      visit(begin, rows, static_cast<int>(count));
      begin += count;
    }
  }

 private:
  MergedDims<kTensors> dims_;
  Rows first_;
};

inline int64_t row_count(const Arguments& arguments) {
  return arguments.primary().size() / std::max<int64_t>(arguments.classes(), 1);
}

// Tasks that need scratch memory each get a slot of the workspace, so there are only a few.
inline int64_t slot_count(const Arguments& arguments) {
  return std::min<int64_t>(row_count(arguments), 32);
}

// Calls body(begin, end, the task's slot) on ranges that cover the rows, and adds what it returns.
template <class Body>
double sum_over_rows(const KernelCall& call, const oar_executor& executor, int64_t row_cost,
                     const Body& body) {
  const int64_t rows = row_count(call.arguments);
  const int64_t units = call.workspace.empty() ? rows : slot_count(call.arguments);
  const auto first_row = [&](int64_t unit) {
    return rows / units * unit + std::min(unit, rows % units);
  };
  const Work work = {units, row_cost * (rows / units), Subnormals::kKeep};
  return sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    std::byte* slot = call.workspace.data() + call.workspace.size() / units * begin;
    return body(first_row(begin), first_row(end), slot);
  });
}

}  // namespace oar::cpu
