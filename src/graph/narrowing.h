// OpenVINO's CPU device stores int64 values in 32 bits. These checks throw Error if that would
// change a graph's results.
#pragma once

#include "graph/lowering/primitives.h"
#include "ops/arguments.h"

namespace oar::graph {

// OpenVINO handles shapes as int64 tensors, so sizes must fit too.
void check_sizes_fit(const Type& type, int64_t batch);

// `tensor` is row-major. Only an int64 one can fail.
void check_values_fit(std::string_view name, const Tensor& tensor);

// Checks that the number of classes of an op with labels fits. The check of shapes does not cover a
// shard, whose `first_class` and `total_classes` options can be of any size.
void check_classes_fit(const Arguments& arguments);

// A cast from float to int64 makes values that exist only while the model runs. This adds a float32
// scalar result to the function for each such cast. Pass each to check_cast_fits after a run.
void add_cast_checks(lowering::Function& function);
void check_cast_fits(float result);

}  // namespace oar::graph
