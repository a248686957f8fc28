#pragma once

#include <memory>

#include "runtime/glue.h"

namespace oar::reference {

std::unique_ptr<Glue> glue();

}  // namespace oar::reference
