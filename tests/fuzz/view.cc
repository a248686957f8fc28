#include "view.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"

namespace oar::fuzz {
namespace {

constexpr int64_t kLargestOnHeap = 1 << 20;
constexpr double kLargestOwned = 0x1p34;
// The library's limit is 2^59 bytes. The margin allows for our rounding.
constexpr double kRefused = 0x1.001p59;

// The bytes that a view touches, counted from its first element.
struct Reach {
  double low = 0;
  double high = 0;
};

Reach reach_of(const View& view) {
  const double width = view.dtype.bits / 8.0;
  Reach reach = {0, width};
  for (size_t d = 0; d < view.shape.size(); ++d) {
    const double step = static_cast<double>(view.strides[d]) * width;
    (step < 0 ? reach.low : reach.high) += step * static_cast<double>(view.shape[d] - 1);
  }
  return reach;
}

// Returns whether they are those that null strides stand for.
bool choose_strides(Choices& choices, View& view) {
  const auto rank = static_cast<int>(view.shape.size());
  const int style = choices.sometimes() ? choices.below(6) : -1;
  uint64_t dense = 1;
  view.strides.resize(rank);
  for (int i = 0; i < rank; ++i) {
    const int d = style == 0 ? i : rank - 1 - i;  // 0 transposes
    if (style == 1) dense += choices.below(4);
    if (style == 2 && choices.sometimes()) dense <<= choices.below(32);
    view.strides[d] = static_cast<int64_t>(style == 3 && choices.below(2) == 0 ? 0 - dense : dense);
    if (style == 4 && choices.below(2) == 0) view.strides[d] = 0;
    if (style == 5 && choices.below(2) == 0) view.strides[d] = choices.integer();
    dense *= std::max<int64_t>(view.shape[d], 1);
  }
  return style < 0;
}

template <class Visit>
void for_each_element(const View& view, const Visit& visit, size_t d = 0, int64_t offset = 0) {
  if (d == view.shape.size()) return visit(view.first_element() + offset * (view.dtype.bits / 8));
  for (int64_t i = 0; i < view.shape[d]; ++i) {
    for_each_element(view, visit, d + 1, offset + i * view.strides[d]);
  }
}

// Each element that is far from the last costs a page.
bool is_walkable(const View& view) {
  return !view.malformed && !view.is_empty() &&
         view.extent() <= (view.block->size() > kLargestOnHeap ? 256 : kMostElements);
}

// Zeros suit every domain, labels and probabilities alike.
void fill(Choices& choices, const View& view, DType dtype) {
  const int style = choices.below(8);
  if (style < 4 || !is_walkable(view)) return;
  const uint64_t odd = !is_float(dtype) ? choices.integer() : choices.bits();
  const double real = choices.real();
  const int period = style == 7 ? 1 : 2 + choices.below(9);
  int index = 0;
  for_each_element(view, [&](std::byte* element) {
    if (++index % period != 0) return;
    if (style == 4) return store_element(element, dtype, 1);
    if (style == 5 && is_float(dtype)) return store_element(element, dtype, real);
    std::memcpy(element, &odd, size_of(dtype));
  });
}

void place(Choices& choices, View& view, std::span<const View> others) {
  const Reach reach = reach_of(view);
  const auto span = static_cast<int64_t>(reach.high - reach.low);
  const View* other = !others.empty() && choices.byte() >= 244 ? &choices.pick(others) : nullptr;
  int64_t lead = choices.rarely() ? choices.below(8) : 0;  // which may misalign it
  if (other != nullptr && other->block != nullptr && other->block->size() >= span) {
    view.block = other->block;
    lead =
        std::min<int64_t>(lead + choices.below(9) * view.dtype.bits / 8, view.block->size() - span);
  } else {
    view.block = std::make_shared<Block>(lead + span);
  }
  const int64_t start = lead - static_cast<int64_t>(reach.low);
  const int64_t offset = choices.below(2) * start;
  view.descriptor.data = view.block->data() + start - offset;
  view.descriptor.byte_offset = offset;
}

void spoil(Choices& choices, View& view) {
  oar_tensor& descriptor = view.descriptor;
  switch (choices.below(4)) {
    case 0:
      descriptor.ndim = choices.pick({-1, 65, 66, INT32_MAX, INT32_MIN});
      view.malformed = true;
      break;
    case 1:
      descriptor.shape = nullptr;
      view.malformed |= !view.shape.empty();
      break;
    case 2:
      descriptor.data = nullptr;
      view.malformed |= !view.is_empty();
      break;
    default:
      descriptor.byte_offset = choices.bits() | uint64_t{1} << (60 + choices.below(4));
      view.malformed |= !view.is_empty();
  }
}

}  // namespace

Block::Block(int64_t size) : size_(size) {
  if (size > kLargestOnHeap) {
    data_ = mapping_.emplace(size).data();
  } else {
    data_ = static_cast<std::byte*>(std::calloc(size, 1));
    if (data_ == nullptr && size > 0) throw std::bad_alloc();
  }
}

Block::~Block() {
  if (!mapping_) std::free(data_);
}

void View::complete(Choices& choices, std::span<const View> others) {
  const std::optional<DType> known = from_dlpack(dtype);
  bool is_dense = choose_strides(choices, *this);
  malformed = !known || shape.size() > 64 || extent() * dtype.bits / 8 > kRefused ||
              std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
  descriptor = oar_host_tensor(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.data());
  if (!malformed && !is_empty()) {
    const Reach reach = reach_of(*this);
    malformed = reach.high - reach.low > kRefused;
    if (!malformed && reach.high - reach.low > kLargestOwned) {
      std::ranges::fill(strides, 0);  // it would be accepted, and we cannot own that much
      is_dense = false;
    }
  }
  if (!is_dense || choices.below(2) == 1) descriptor.strides = strides.data();
  if (malformed || is_empty()) {
    block = std::make_shared<Block>(0);
    descriptor.data = block->data();
  } else {
    place(choices, *this, others);
    fill(choices, *this, known.value_or(DType::kU8));
  }
  if (choices.rarely()) spoil(choices, *this);
}

double View::extent() const {
  double count = 1;
  for (const int64_t size : shape) count *= std::max(static_cast<double>(size), 1.0);
  return count;
}

bool View::is_empty() const { return std::ranges::count(shape, 0) > 0; }

std::vector<std::byte> View::contents() const {
  std::vector<std::byte> bytes;
  if (block == nullptr || !is_walkable(*this)) return bytes;
  const int width = dtype.bits / 8;
  bytes.resize(static_cast<size_t>(extent()) * width);
  std::byte* next = bytes.data();
  for_each_element(*this, [&](std::byte* element) { next = std::copy_n(element, width, next); });
  return bytes;
}

std::byte* View::first_element() const {
  return static_cast<std::byte*>(descriptor.data) + descriptor.byte_offset;
}

oar_dtype any_dtype(Choices& choices) {
  if (!choices.sometimes()) return to_dlpack(static_cast<DType>(choices.below(8)));
  return {choices.byte(), choices.byte(), choices.pick<uint16_t>({1, 0, 4})};
}

}  // namespace oar::fuzz
