#pragma once

#include <oarlock/decoding_options.h>

#include "backends/reference/call.h"

namespace oar::reference {

// The class that `sample` draws for a row of this call, if the call had these options.
int64_t sampled_class(const Call& call, int64_t row, const oar_sample_options& options);

}  // namespace oar::reference
