#pragma once

#include <memory>
#include <string_view>

#include "runtime/glue.h"

namespace oar::cpu {

// `provider` is one that this processor runs.
std::unique_ptr<Glue> glue(std::string_view provider);

}  // namespace oar::cpu
