#pragma once

#include <vector>

#include "backends/cpu/prepared/kernels.h"

namespace oar::cpu::prepared {

// How the columns are shifted and scaled before they are rounded. Any finite choice gives the same
// results, and a good one gives tight bounds. The vectors are padded with zeros to whole groups.
struct Balance {
  std::vector<float> mean_row;
  std::vector<float> gain;  // multiplies a column of the weight, and divides that of the input
  std::vector<float> mean_input;
};

// `calibration` has a row for each typical hidden state, and may have none.
Balance choose_balance(const Kernels&, const MatrixView& weight, const MatrixView& calibration);

}  // namespace oar::cpu::prepared
