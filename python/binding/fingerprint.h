// Hashes of a matrix in host memory, by which a prepared head notices a changed weight.
#pragma once

#include "base/tensor.h"

namespace oar::python {

// Covers one element of each row, along a diagonal that wraps around. So it reads only one cache
// line of each row, and still meets every column.
uint64_t sampled_fingerprint(const Tensor& matrix, const oar_executor& executor);

// Covers every element, and takes about as long as reading them.
uint64_t whole_fingerprint(const Tensor& matrix, const oar_executor& executor);

}  // namespace oar::python
