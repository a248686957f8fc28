#pragma once

#include <span>

#include "base/tensor.h"

namespace oar {

// From the lowest element to the highest, with any gaps.
std::span<std::byte> bytes_touched(const Tensor& tensor);

// An exact answer needs a search, so these two may report an overlap where there is none. They do
// return false for the views that slicing and transposing make in practice, such as two column
// ranges of one matrix, or its odd and even rows.
bool may_overlap_itself(const Tensor& tensor);
bool may_overlap(const Tensor& a, const Tensor& b);

bool same_view(const Tensor& a, const Tensor& b);

}  // namespace oar
