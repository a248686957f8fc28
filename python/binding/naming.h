#pragma once

#include <new>

#include "base/error.h"
#include "ops/signature.h"

namespace oar::python {

// Returns `work()`, and puts the op's name in front of its errors.
template <class Work>
auto naming_op(const OpDecl& op, const Work& work) {
  const char* colon = op.label.empty() ? "" : ": ";
  try {
    return work();
  } catch (const AxisError& error) {
    fail(OAR_OUT_OF_RANGE, op.label, colon, error.what());  // which is an IndexError in Python
  } catch (const Error& error) {
    fail(error.status(), op.label, colon, error.what());
  } catch (const std::bad_alloc&) {
    fail(OAR_OUT_OF_MEMORY, op.label, colon, "out of memory");
  }
}

}  // namespace oar::python
