#pragma once

#include <oarlock/types.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace oar {

// How failures travel inside the library. The C API turns one into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(oar_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  oar_status status() const { return status_; }

 private:
  oar_status status_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.exceptions(std::ios::badbit);  // or a failed allocation would just cut the text short
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

// Messages read "<argument>: expected ..., got ..."; dispatch puts the op's name in front.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(oar_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

// The shortest text that reads back as `value`.
std::string number_text(double value);

// "a, b or c".
template <class Names>
std::string alternatives(const Names& names) {
  std::string text;
  size_t left = std::size(names);
  for (const auto& name : names) {
    text += name;
    --left;
    if (left > 0) text += left == 1 ? " or " : ", ";
  }
  return text;
}

}  // namespace oar
