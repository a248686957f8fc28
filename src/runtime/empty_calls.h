// A tensor without elements can claim any sizes, such as [2^40, 0], and a kernel that counted its
// rows would run for an hour. Dispatch deals with such calls once, for every device.
#pragma once

#include "ops/arguments.h"

namespace oar {

// Whether there is nothing to write, and no value to check.
bool has_no_effect(const Arguments& arguments);

// Whether there is no element to compute a result from. For the head, that means no logits.
bool is_empty(const Arguments& arguments);

// For a call that is empty: gives size 1 to each dimension along which no operand varies.
//
// The results stay the same. The rows that this merges are all equal, and the loss of a row without
// elements is 0, infinite or NaN, so any number of them have the sum and the mean of one.
void collapse_repeats(Arguments& arguments);

}  // namespace oar
