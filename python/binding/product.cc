// The cpu's matrix product, for the forms of the head that Python drives step by step: the sharded
// one, and the one for few tokens.
#include "binding/product.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "api/builtin.h"
#include "base/error.h"
#include "binding/memory.h"
#include "binding/view.h"
#include "layout/overlap.h"
#include "platform/cpu_features.h"
#include "platform/pages.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"
#include "runtime/matmul.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

// A result that cannot hold its own sums is made so many rows at a time, to keep the sums small.
constexpr int64_t kSlabRows = 1024;

bool holds_sums(const Tensor& result) {
  const bool dense_rows = result.size() == 0 || result.shape[1] == 1 || result.strides[1] == 1;
  return dense_rows && result.dtype == compute_type(result.dtype);
}

Tensor rows_of(Tensor matrix, int64_t first, int64_t most) {
  if (matrix.size() > 0) matrix.data += first * matrix.strides[0] * size_of(matrix.dtype);
  matrix.shape[0] = std::min(most, matrix.shape[0] - first);
  return matrix;
}

void check(const Tensor& left, const Tensor& right, const Tensor& result, bool add) {
  for (const Tensor* matrix : {&left, &right, &result}) {
    if (matrix->rank() != 2 || !is_float(matrix->dtype) || !is_host_memory(matrix->device)) {
      fail(OAR_INVALID_ARGUMENT, "multiply: expected matrices of floats in host memory");
    }
  }
  if (left.shape[1] != right.shape[0] || !(result.shape == Dims{left.shape[0], right.shape[1]})) {
    fail(OAR_INVALID_ARGUMENT, "multiply: expected shapes [m, k], [k, n] and [m, n], got ",
         left.shape, ", ", right.shape, " and ", result.shape);
  }
  if (may_overlap_itself(result) || may_overlap(result, left) || may_overlap(result, right)) {
    fail(OAR_INVALID_ARGUMENT, "multiply: result: expected memory of its own");
  }
  if (add && !holds_sums(result)) {
    fail(OAR_INVALID_ARGUMENT,
         "multiply: result: expected dense rows of float32 or float64 to add to");
  }
}

const Matmul& cpu_matmul() {
  return *builtin_registry().select("cpu", nullptr, {OAR_DEVICE_CPU, 0}).provider().matmul;
}

void multiply(nb::handle left, nb::handle right, nb::handle result, bool add, bool allow_bfloat16) {
  std::array<View, 3> views;
  views[0].open_input(left, {.name = "left"}, false);
  views[1].open_input(right, {.name = "right"}, false);
  views[2].open_output(result, {.name = "result"});
  Tensor a;
  Tensor b;
  Tensor y;
  import_tensor(*views[0].tensor(), "left", a);
  import_tensor(*views[1].tensor(), "right", b);
  import_tensor(*views[2].tensor(), "result", y);
  check(a, b, y, add);
  const Matmul& matmul = allow_bfloat16 ? cpu_matmul().allowing_bfloat16() : cpu_matmul();
  const oar_executor executor = views[2].framework().executor.value_or(pool_executor());

  const nb::gil_scoped_release released;
  const int64_t step = holds_sums(y) ? y.shape[0] : kSlabRows;
  Workspace workspace(matmul.workspace_bytes(rows_of(a, 0, step), b, rows_of(y, 0, step)) +
                      kWorkspaceAlignment);
  // A result is usually new, and faulting in small pages can take longer than the product.
  if (!add && y.strides[0] == y.shape[1] && y.strides[1] == 1) {
    advise_huge_pages(y.data, y.size() * size_of(y.dtype));
  }
  for (int64_t first = 0; first < y.shape[0]; first += step) {
    matmul.multiply(executor, rows_of(a, first, step), b, rows_of(y, first, step),
                    add ? Store::kAdd : Store::kOverwrite, aligned_for_kernels(workspace.data()));
  }
}

}  // namespace

void bind_product(nb::module_& module) {
  module.def("multiply", multiply, nb::arg("left"), nb::arg("right"), nb::arg("result"),
             nb::arg("add"), nb::arg("allow_bfloat16") = false);
  module.def("bfloat16_kernel", [] { return cpu_matmul().bfloat16_kernel(); });
  module.attr("has_amx") = detect_cpu_features().amx_bf16;
}

}  // namespace oar::python
