// The logits that a decoder needs, by way of a screen where that is faster than the dense head.
#pragma once

#include <oarlock/prepared_head.h>

#include <memory>
#include <span>
#include <string_view>

#include "backends/cpu/prepared/layer.h"

namespace oar::cpu::prepared {

// Several threads may use one at a time.
class Scorer {
 public:
  virtual ~Scorer() = default;

  // Writes a dense row of `logits`, in the compute type of `input`, for each token. `adjusted` has
  // equally many classes for each token. They get their true logits too, and the need is met even
  // if the caller then changes those in any way.
  virtual void score(const oar_executor&, const MatrixView& input, const Need&,
                     std::span<const int64_t> adjusted, const MatrixView& logits) const = 0;

  virtual oar_prepared_head_stats stats() const = 0;
};

// `provider` is one of the cpu's. The scorer refers to the layer's memory.
std::unique_ptr<Scorer> make_scorer(std::string_view provider, const oar_executor&, const Layer&,
                                    const MatrixView& calibration);

}  // namespace oar::cpu::prepared
