// The shapes and checks of `top_k` and `sample`.
#include "ops/decoding.h"

#include <oarlock/decoding_options.h>

#include "base/error.h"
#include "ops/arguments.h"
#include "ops/table.h"

namespace oar {

void top_k_shape(const Signature& call, int operand, SymbolicShape& shape) {
  using decoding::TopK;
  shape_from_extent(call, TopK::kX, shape);
  if (operand == TopK::kX || shape.size() == 0) return;
  shape[call.axis.value_or(0)] = SymbolicSize::fixed(call.options<oar_top_k_options>().k);
}

void check_top_k(const Arguments& arguments) {
  const int64_t k = arguments.options<oar_top_k_options>().k;
  const Tensor& x = arguments.primary();
  // The results for a 0-d tensor are 0-d too, so they cannot be empty.
  if (x.rank() == 0 ? k == 1 : k <= arguments.classes()) return;
  fail(OAR_INVALID_ARGUMENT, "k: expected ", x.rank() == 0 ? "" : "0 to ", arguments.classes(),
       " for ", arguments.op.inputs[0].label, " of shape ", x.shape, ", got ", k);
}

void check_sample(const Arguments& arguments) {
  if (arguments.classes() > 0) return;
  fail(OAR_INVALID_ARGUMENT, arguments.op.inputs[0].label,
       ": expected at least one class, got shape ", arguments.primary().shape);
}

}  // namespace oar
