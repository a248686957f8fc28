#pragma once

#include <optional>
#include <vector>

#include "conformance/runner/buffer.h"
#include "ops/op.h"

namespace oar::conformance {

enum class Values : uint8_t {
  kTypical,
  kWide,   // tails, confident rows, large offsets, masked classes
  kEdges,  // also NaN, infinities, zeros and the ends of the type's range
  kEvery,  // each value of a 16-bit type once
};

// The fixed parts of one test call. The rest is drawn at random from the seed.
struct Case {
  Dims shape;  // of the primary operand; for the head, of the logits
  int axis = 0;
  int64_t width = 3;                              // of the head's input
  std::optional<Layout> layout = Layout::kDense;  // none: each operand draws its own
  Values values = Values::kTypical;
  bool plain = false;  // default options, one float type and no optional input
  bool in_place = false;
  bool smallest_chunks = false;
  bool out_of_range = false;       // one value is outside its domain, so the call must fail
  std::optional<int> choice = {};  // fixes the value of every enum option
  uint64_t seed = 0;
};

std::vector<Case> cases_for(const OpDecl& op, DType dtype);

// Whether a case runs when only one in `one_in` does. Each dtype gets a different subset, so with
// one in four, every case still runs in some dtype.
constexpr bool is_sampled(int64_t index, DType dtype, int one_in) {
  return (index + index / one_in + static_cast<int>(dtype)) % one_in == 0;
}

}  // namespace oar::conformance
