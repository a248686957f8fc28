#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>

namespace oar::fuzz {

// Reads decisions from a fuzzer's input. Zeros, which follow its end, make the ordinary choice.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool exhausted() const { return next_ >= bytes_.size(); }
  uint8_t byte() { return exhausted() ? 0 : bytes_[next_++]; }
  int below(int64_t count) { return static_cast<int>(byte() % count); }  // of at most 256
  // Seldom true, so that random input spoils few parts of a call and gets past the first check.
  bool sometimes() { return byte() >= 208; }
  bool rarely() { return byte() >= 254; }

  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(std::ssize(items))];
  }
  template <class Items>
  const auto& pick(const Items& items) {
    return items[below(std::ssize(items))];
  }

  uint64_t bits();
  // Mostly small or near a power of two, and of either sign.
  int64_t integer();
  // The same without a sign, and seldom huge.
  int64_t size();
  double real();

 private:
  std::span<const uint8_t> bytes_;
  size_t next_ = 0;
};

}  // namespace oar::fuzz
