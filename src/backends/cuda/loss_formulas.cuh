#pragma once

#include <oarlock/loss_options.h>

#include <array>

#include "backends/cuda/scalar.cuh"

namespace oar::cuda {

#include "formulas/loss_catalogue.inc"

}  // namespace oar::cuda
