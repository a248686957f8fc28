// New host arrays on the buffer cache's memory. They own it as any array of their library owns its
// own: they can be resized or moved into shared memory, and the last reference frees it.
#pragma once

#include <nanobind/nanobind.h>

#include "binding/view.h"

namespace oar::python {

// For a view of a dense array that has just been allocated, and is yet to be written. If that is
// large and its pages are fresh, the view gets such an array on a cached buffer instead.
void avoid_fresh_pages(View& view, const OperandDecl& operand);

void bind_buffer_cache(nanobind::module_& module);

}  // namespace oar::python
