// The cpu's matrix product, for the sharded head, whose loop is in Python because it calls
// PyTorch's collectives.
#include "binding/product.h"

#include "api/builtin.h"
#include "base/error.h"
#include "binding/memory.h"
#include "binding/view.h"
#include "layout/overlap.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"
#include "runtime/matmul.h"

namespace nb = nanobind;

namespace oar::python {
namespace {

void check(const Tensor& left, const Tensor& right, const Tensor& result) {
  for (const Tensor* matrix : {&left, &right, &result}) {
    if (matrix->rank() != 2 || !is_float(matrix->dtype) || !is_host_memory(matrix->device)) {
      fail(OAR_INVALID_ARGUMENT, "multiply: expected matrices of floats in host memory");
    }
  }
  if (left.shape[1] != right.shape[0] || !(result.shape == Dims{left.shape[0], right.shape[1]})) {
    fail(OAR_INVALID_ARGUMENT, "multiply: expected shapes [m, k], [k, n] and [m, n], got ",
         left.shape, ", ", right.shape, " and ", result.shape);
  }
  const bool dense_rows = result.size() == 0 || result.shape[1] == 1 || result.strides[1] == 1;
  if (result.dtype != compute_type(result.dtype) || !dense_rows || may_overlap_itself(result) ||
      may_overlap(result, left) || may_overlap(result, right)) {
    fail(OAR_INVALID_ARGUMENT,
         "multiply: result: expected dense rows of float32 or float64, in memory of its own");
  }
}

void multiply(nb::handle left, nb::handle right, nb::handle result, bool add) {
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
  check(a, b, y);
  const Matmul& matmul =
      *builtin_registry().select("cpu", nullptr, {OAR_DEVICE_CPU, 0}).provider().matmul;
  const oar_executor executor = views[2].framework().executor.value_or(pool_executor());

  const nb::gil_scoped_release released;
  Workspace workspace(matmul.workspace_bytes(a, b, y) + kWorkspaceAlignment);
  matmul.multiply(executor, a, b, y, add ? Store::kAdd : Store::kOverwrite,
                  aligned_for_kernels(workspace.data()));
}

}  // namespace

void bind_product(nb::module_& module) { module.def("multiply", multiply); }

}  // namespace oar::python
