#include "base/error.h"

#include <array>
#include <charconv>

namespace oar {

std::string number_text(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace oar
