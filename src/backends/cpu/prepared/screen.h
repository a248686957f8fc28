// A rounded copy of an output layer's weight, from which every logit gets an upper bound.
#pragma once

#include <memory>

#include "backends/cpu/prepared/balance.h"

namespace oar::cpu::prepared {

class Screen {
 public:
  // Whether the proof in screen.cc covers this layer.
  static bool covers(const Layer&);

  Screen(const Kernels&, const oar_executor&, const Layer&, const MatrixView& calibration);

  size_t bytes() const;

  // Writes a dense float32 row of `bounds` for each row of `input`. No logit of the dense head is
  // above its bound, and NaN stands for no bound. Returns false, having written nothing, if a
  // hidden state is huge or not finite.
  bool bound(const oar_executor&, const MatrixView& input, const MatrixView& bounds) const;

 private:
  // Fills `codes`, and all of `query` but where its bounds go.
  bool round_input(const MatrixView& row, std::span<int16_t> codes, Query& query) const;

  const Kernels& kernels_;
  Layer layer_;
  Balance balance_;
  int64_t blocks_;
  RoundedRows rows_ = {};
  size_t word_count_ = 0;
  std::unique_ptr<uint32_t[]> words_;  // NOLINT(modernize-avoid-c-arrays): vector would zero it
  std::vector<float> per_row_;
};

}  // namespace oar::cpu::prepared
