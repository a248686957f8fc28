#pragma once

#include <oarlock/loss_options.h>

#include <array>

#include "backends/cuda/primitives/scalar.cuh"

namespace oar::cuda {

#include "formulas/losses/loss_catalogue.inc"

}  // namespace oar::cuda
