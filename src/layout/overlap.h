#pragma once

#include "base/tensor.h"

namespace oar {

// Exact answers take a search. These two tests err towards "may", yet clear what slicing and
// transposing make in practice, such as two column ranges of one matrix, or its odd and even rows.
bool may_overlap_itself(const Tensor& tensor);
bool may_overlap(const Tensor& a, const Tensor& b);

bool same_view(const Tensor& a, const Tensor& b);

}  // namespace oar
