// Inputs for the cosine, triplet and multilabel margin losses.
#include <cmath>

#include "conformance/inputs/values.h"

namespace oar::conformance {

// A row's vectors share a magnitude, which may be one whose square overflows or vanishes. Some are
// zero, and some equal or nearly equal the first input's.
void ValueSource::fill_embeddings(Buffer& buffer) {
  const bool is_first = first_embeddings_.empty();
  const bool is_typical = spec_.values == Values::kTypical;
  const double extreme = dtype_ == DType::kF16 ? 1e4 : (dtype_ == DType::kF64 ? 1e295 : 1e28);
  for (int64_t r = 0; r * classes_ < buffer.size(); ++r) {
    if (is_first) {
      magnitudes_.push_back(is_typical ? 1 : random_.pick({1.0, 1.0, 1e-6, extreme, 1 / extreme}));
    }
    const int64_t kind = is_typical ? 0 : random_.below(8);
    const int64_t first = first_of_row(r);
    for (int64_t j = 0; j < classes_; ++j) {
      const int64_t i = first + j * inner_;
      double value = magnitudes_[r] * random_.uniform(-4, 4);
      if (kind == 1 || (kind == 2 && random_.chance(0.7))) value = 0;
      if (kind == 3) value *= std::exp2(random_.uniform(-30, 0));
      if (!is_first && kind == 4) value = first_embeddings_[i];
      if (!is_first && kind == 5) value = first_embeddings_[i] + value / 1024;
      store(buffer, i, value);
    }
    if (edge(0.25)) {
      const int64_t i = first + random_.below(classes_) * inner_;
      store(buffer, i, random_.pick({kNan, kInf, -kInf, extreme}));
    }
  }
  if (is_first) first_embeddings_ = buffer.values();
}

// The work is the labels times the classes, so only short rows get long lists.
void ValueSource::fill_class_lists(Buffer& buffer) {
  constexpr int64_t kFewLabels = 6;
  const bool can_end = buffer.dtype() != DType::kU8;
  const int64_t classes = can_end ? classes_ : std::min<int64_t>(classes_, UINT8_MAX + 1);
  // Where rows share their memory, what follows one list's end may be inside another list.
  const double ignored = overlaps_itself(buffer.layout()) ? kPadding : -7;
  for (int64_t r = 0; r * classes_ < buffer.size(); ++r) {
    const int64_t most = classes_ <= 65 && random_.chance(0.3) ? classes_ : kFewLabels;
    const int64_t length = can_end ? random_.below(most + 1) : classes_;
    for (int64_t k = 0; k < classes_; ++k) {
      double label = k == length ? kPadding : ignored;
      if (k < length) label = static_cast<double>(random_.below(classes));
      buffer.set(first_of_row(r) + k * inner_, label);
    }
  }
}

}  // namespace oar::conformance
