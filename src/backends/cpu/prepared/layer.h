// An output layer, and what a decoder needs of its logits.
#pragma once

#include <cstdint>

#include "backends/cpu/matmul/matrix_view.h"

namespace oar::cpu::prepared {

// The logits are z = scale * (input weight^T + bias), or softcap * tanh(z / softcap).
struct Layer {
  MatrixView weight;  // a row for each class
  MatrixView bias;    // one row, with no columns if there is no bias
  double scale = 1;
  double softcap = 0;  // 0: none

  int64_t classes() const { return weight.rows; }
  int64_t width() const { return weight.columns; }
  MatrixView bias_of(int64_t first, int64_t count) const {
    return bias.columns == 0 ? bias : bias.column_range(first, count);
  }
};

// Which classes of a token must get their true logit. The others may get -inf.
struct Need {
  enum class Kind : uint8_t {
    kAll,
    kLargest,  // the `k` largest, and any that tie with them
    kNearTop,  // those that are at most `gap` below the largest
    kDraw,     // the largest, and the one that `sample` draws when it has no filter
  };

  Kind kind = Kind::kAll;
  int64_t k = 1;
  double gap = 0;
  double temperature = 1;
  int64_t seed = 0;
  int64_t first_row = 0;  // the first token's number in its batch, which its draw depends on
};

}  // namespace oar::cpu::prepared
