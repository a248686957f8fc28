#pragma once

#include "runtime/backend.h"

namespace oar::reference {

Backend backend();

}  // namespace oar::reference
