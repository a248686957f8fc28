#pragma once

#include "runtime/backend.h"

namespace oar::cpu {

Backend backend();

}  // namespace oar::cpu
