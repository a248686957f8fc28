// Descriptors that are either malformed or backed by memory of ours. Nothing here asks the library
// which of the two one is.
#pragma once

#include <oarlock/types.h>

#include <memory>
#include <optional>
#include <vector>

#include "choices.h"
#include "system.h"

namespace oar::fuzz {

// The most elements of a call that is run, and the most bytes that are filled.
inline constexpr int64_t kMostElements = 1 << 15;

// Exactly so many bytes, so that AddressSanitizer sees the first one too many. Beyond a megabyte
// they are zero pages that cost nothing until they are touched.
class Block {
 public:
  explicit Block(int64_t size);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  int64_t size_;
  std::optional<test::SparseMemory> mapping_;
  std::byte* data_;
};

struct View {
  oar_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides = {};
  std::shared_ptr<Block> block = {};
  oar_tensor descriptor = {};
  bool malformed = false;  // the library must refuse it

  // Chooses a layout, a place, values and flaws. It may lie in the memory of one of `others`.
  void complete(Choices& choices, std::span<const View> others);

  // What a loop over it may have to count to: sizes of 0 are taken as 1.
  double extent() const;
  bool is_empty() const;
  // The bytes of its elements in order, or nothing if there are too many.
  std::vector<std::byte> contents() const;
  std::byte* first_element() const;
};

oar_dtype any_dtype(Choices& choices);

}  // namespace oar::fuzz
