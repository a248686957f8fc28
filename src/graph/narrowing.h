// OpenVINO's CPU keeps int64 in 32 bits. A graph whose results that would change is refused. Each
// check throws Error.
#pragma once

#include "graph/lowering/primitives.h"
#include "ops/arguments.h"

namespace oar::graph {

// Shapes are integers to OpenVINO too.
void check_sizes_fit(const Type& type, int64_t batch);

// `tensor` is row-major. Only an int64 one can fail.
void check_values_fit(std::string_view name, const Tensor& tensor);

// For an op with labels. A shard's `first_class` and `total_classes` can be of any size.
void check_classes_fit(const Arguments& arguments);

// A cast makes int64 values that only the running model sees. This gives the function one more
// float32 scalar result for each such cast, to be passed to check_cast_fits after a run.
void add_cast_checks(lowering::Function& function);
void check_cast_fits(float result);

}  // namespace oar::graph
