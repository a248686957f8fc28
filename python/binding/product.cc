// The cpu head's matrix product, for the sharded head, which Python drives between collectives.
#include "binding/product.h"

#include "api/builtin.h"
#include "backends/cpu/glue.h"
#include "base/error.h"
#include "binding/memory.h"
#include "binding/view.h"
#include "layout/overlap.h"
#include "platform/thread_pool.h"
#include "runtime/dispatch.h"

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
  const std::string& provider =
      builtin_registry().select("cpu", nullptr, {OAR_DEVICE_CPU, 0}).provider().name;
  const oar_executor executor = views[2].framework().executor.value_or(pool_executor());

  const nb::gil_scoped_release released;
  const std::unique_ptr<Glue> glue = cpu::glue(provider);
  Workspace workspace(glue->product_bytes(b, y) + kWorkspaceAlignment);
  std::byte* aligned = aligned_for_kernels(workspace.data());
  if (add) return cpu::add_product(provider, executor, a, b, y, aligned);
  glue->multiply(executor, a, b, y, aligned);
}

}  // namespace

void bind_product(nb::module_& module) { module.def("multiply", multiply); }

}  // namespace oar::python
