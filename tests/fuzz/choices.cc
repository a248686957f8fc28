#include "choices.h"

#include <bit>
#include <limits>

namespace oar::fuzz {

uint64_t Choices::bits() {
  uint64_t value = 0;
  for (int i = 0; i < 8; ++i) value |= uint64_t{byte()} << 8 * i;
  return value;
}

int64_t Choices::integer() {
  const int form = below(16);
  uint64_t magnitude = 0;
  if (form < 8) {
    magnitude = below(form < 6 ? 5 : 256);
  } else if (form < 15) {
    magnitude = uint64_t{1} << below(64);
    magnitude += below(3) - 1;
  } else {
    magnitude = bits();
  }
  return static_cast<int64_t>(form % 3 == 1 ? 0 - magnitude : magnitude);
}

int64_t Choices::size() {
  const int form = below(16);
  if (form < 13) return below(form < 9 ? 5 : 140);
  const int64_t power = int64_t{2} << below(form < 15 ? 13 : 61);
  return power + below(3) - 1;
}

double Choices::real() {
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  const int form = below(8);
  if (form == 7) return std::bit_cast<double>(bits());
  const auto magnitude =
      pick<double>({0, 1, 0.5, 0.25, 2, 1e-3, 30, 1e30, 1e-30, Float::min(), Float::max(),
                    Double::denorm_min(), Double::max(), Double::infinity(), Double::quiet_NaN()});
  return form < 5 ? magnitude : -magnitude;
}

}  // namespace oar::fuzz
