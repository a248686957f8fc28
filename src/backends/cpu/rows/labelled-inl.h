// Reaches the one element of each row that its label names, without a sweep over the row.
#if defined(OAR_CPU_ROWS_LABELLED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_LABELLED_INL_H_
#undef OAR_CPU_ROWS_LABELLED_INL_H_
#else
#define OAR_CPU_ROWS_LABELLED_INL_H_
#endif

#include <hwy/cache_control.h>

#include <cstring>
#include <utility>

#include "backends/cpu/rows/target_weights-inl.h"
#include "platform/cpu_budget.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// Stores that bypass the cache need not read it first. They repay that only in long runs.
inline void clear_bytes(std::byte* data, size_t bytes, bool bypasses_cache) {
  constexpr size_t kShortestRun = 16384;
  if (kIsX86 && bypasses_cache && bytes >= kShortestRun) {
    using V = Vec<float>;
    const size_t head = -reinterpret_cast<uintptr_t>(data) % kCacheLine;
    std::memset(data, 0, head);
    for (data += head, bytes -= head; bytes >= sizeof(V); data += sizeof(V), bytes -= sizeof(V)) {
      hn::Stream(V(0).raw, V::Tag(), reinterpret_cast<float*>(data));
    }
    hwy::FlushStream();
  }
  std::memset(data, 0, bytes);
}

struct ClassRange {
  int64_t first;
  int64_t count;
};

// Up to kMaxTileRows rows of an operand of T or of a 16-bit type, in all of their classes or in a
// range of them. Ignored rows, and labels outside the range, are passed over.
template <class T>
class LabelledRows {
 public:
  LabelledRows(const KernelCall& call, int operand, int64_t first_row, int rows)
      : LabelledRows(call, operand, first_row, rows, {0, call.loop->axis_size}) {}
  LabelledRows(const KernelCall& call, int operand, int64_t first_row, int rows, ClassRange classes)
      : view_(*call.loop, operand),
        classes_(classes),
        elements_(call.loop->count * call.loop->axis_size),
        first_(first_row),
        rows_(rows) {}

  // 0 for an ignored row.
  void read(const Labels<T>& labels, PerRow<T>& to) const {
    T* values = to.padded_for(rows_);
    if (view_.dtype() == kDTypeOf<T>) return gather(labels, values);
    Buffer<uint16_t, kMaxTileRows> bits;
    gather(labels, bits.data());
    read_grid(grid_of(bits.data()), 1, rows_, values, 0);
  }

  void write(const Labels<T>& labels, const PerRow<T>& from) const {
    if (view_.dtype() == kDTypeOf<T>) return scatter(labels, from.data());
    Buffer<uint16_t, kMaxTileRows> bits;
    write_grid(from.data(), 0, 1, rows_, grid_of(bits.data()));
    scatter(labels, bits.data());
  }

  void zero() const {
    view_.for_each_grid(
        first_, rows_, classes_.first, [&](const Grid& grid, int /*done*/, int lines, int rows) {
          const Span across = {rows, grid.stride};
          const Span along = {classes_.count, view_.axis_stride()};
          for (int line = 0; line < lines; ++line) {
            std::byte* data = grid.data + line * grid.line_stride * size_of(grid.dtype);
            if (along.stride == 1) {
              zero(data, across, along);
            } else {
              zero(data, along, across);
            }
          }
        });
  }

 private:
  struct Span {
    int64_t count;
    int64_t stride;
  };

  void zero(std::byte* data, Span outer, Span inner) const {
    const int64_t size = size_of(view_.dtype());
    if (inner.stride == 1 && outer.stride == inner.count) {
      inner.count *= std::exchange(outer.count, 1);
    }
    // With x beside it, such an operand would not stay in the caches anyway.
    const bool is_large = elements_ >= cache_bytes() / 2 / size;
    const int64_t together = inner.stride == 1 ? inner.count : 1;
    for (int64_t i = 0; i < outer.count; ++i) {
      for (int64_t j = 0; j < inner.count; j += together) {
        clear_bytes(data + (i * outer.stride + j * inner.stride) * size, together * size, is_large);
      }
    }
  }

  Grid grid_of(uint16_t* bits) const {
    return {reinterpret_cast<std::byte*>(bits), view_.dtype(), 0, 1};
  }

  template <class Element>
  void gather(const Labels<T>& labels, Element* to) const {
    std::fill_n(to, rows_, Element{0});
    for_each<Element>(labels, [to](int row, const Element& element) { to[row] = element; });
  }

  template <class Element>
  void scatter(const Labels<T>& labels, const Element* from) const {
    for_each<Element>(labels, [from](int row, Element& element) { element = from[row]; });
  }

  template <class Element, class Visit>
  void for_each(const Labels<T>& labels, Visit visit) const {
    const int64_t class_stride = view_.axis_stride();
    const ClassRange classes = classes_;
    view_.for_each_grid(first_, rows_, 0, [&](const Grid& grid, int row, int lines, int length) {
      for (int line = 0; line < lines; ++line) {
        Element* data = reinterpret_cast<Element*>(grid.data) + line * grid.line_stride;
        for (int i = 0; i < length; ++i, ++row) {
          const int64_t label = labels.at(row);
          if (static_cast<uint64_t>(label - classes.first) >= static_cast<uint64_t>(classes.count))
            continue;
          visit(row, data[i * grid.stride + label * class_stride]);
        }
      }
    });
  }

  View view_;
  ClassRange classes_;
  int64_t elements_;  // of the whole operand
  int64_t first_;
  int rows_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
