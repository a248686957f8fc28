// What graphs need of the reference besides its ops.
#pragma once

#include <memory>

#include "runtime/glue.h"
#include "runtime/matmul.h"

namespace oar::reference {

std::shared_ptr<const Glue> make_glue();
std::shared_ptr<const Matmul> make_matmul();

}  // namespace oar::reference
