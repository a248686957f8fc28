// Finds the k largest values of a row, in one pass over it and without sorting the rest.
#if defined(OAR_CPU_DECODING_SELECTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_DECODING_SELECTION_INL_H_
#undef OAR_CPU_DECODING_SELECTION_INL_H_
#else
#define OAR_CPU_DECODING_SELECTION_INL_H_
#endif

#include "backends/cpu/decoding/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class Key>
using Keys = hn::Vec<hn::ScalableTag<Key>>;

// A key is an integer that sorts as its value does, with NaN highest and both zeros equal. It is
// the value's magnitude, read as an integer, and negated if the value is negative.
template <class T, class Key = hwy::MakeSigned<T>>
HWY_INLINE Keys<Key> keys_of(Vec<T> x) {
  const hn::ScalableTag<Key> tag;
  const Vec<T> number = select(x == x, x, Vec<T>(kNaN));  // NOLINT(misc-redundant-expression)
  const auto sign = hn::BroadcastSignBit(hn::BitCast(tag, number.raw));
  return hn::Sub(hn::Xor(hn::BitCast(tag, abs(number).raw), sign), sign);
}

// -1 in the lanes where a > b, and 0 elsewhere. Subtracting it counts those lanes.
template <class Key>
HWY_INLINE Keys<Key> minus_one_if_above(Keys<Key> a, Keys<Key> b) {
  return hn::VecFromMask(hn::ScalableTag<Key>(), hn::Gt(a, b));
}

// It keeps a list of candidates, and a floor that a later value must exceed to join them. Whenever
// the list has grown to 2 k, it is cut back to its best k, which raises the floor.
template <class T>
class Selection {
 public:
  // Indices have this type too, so rows of 2^31 values or more need T = double.
  using Key = hwy::MakeSigned<T>;

  // 0 for a small k, whose list is in the object itself.
  static size_t workspace_bytes(int64_t k) {
    return k <= kMostWithoutWorkspace
               ? 0
               : round_up(2 * capacity(k) * static_cast<int64_t>(sizeof(Key)), kWorkspaceAlignment);
  }

  // k is at least 1, and at most a row's length.
  Selection(int64_t k, std::byte* workspace)
      : k_(k),
        keys_(k <= kMostWithoutWorkspace ? own_.data() : reinterpret_cast<Key*>(workspace)),
        indices_(keys_ + capacity(k)) {}
  Selection(const Selection&) = delete;
  Selection& operator=(const Selection&) = delete;

  T kth_largest(const StridedRow& row);
  // Largest first, and the lowest index first among equals. They last until the next call.
  const Key* indices_of_largest(const StridedRow& row);

 private:
  static constexpr int64_t kMostWithoutWorkspace = 1024;
  static constexpr int kPanel = PanelReader<T>::kLength;
  static constexpr int kSlack = kPanel + 2 * Vec<T>::kLanes;
  static constexpr int64_t capacity(int64_t k) { return 2 * k + kSlack; }

  void collect(const StridedRow& row);
  void append(int count, int64_t first);
  void cut_back();

  PanelReader<T> reader_;
  Buffer<Key, kSlack> panel_keys_;
  Buffer<Key, 2 * (2 * kMostWithoutWorkspace + kSlack)> own_;
  int64_t k_;
  // The candidates, in the order of their indices.
  Key* keys_;
  Key* indices_;
  int64_t size_ = 0;
  Key floor_ = 0;
  Key step_ = 1;  // every key of this row is a multiple of it
};

// Whether a call needs T = double: for its dtype, or for the length of its rows.
inline bool needs_wide_keys(const Arguments& arguments) {
  constexpr int64_t kMostNarrow = INT32_MAX - PanelReader<float>::kLength;
  return arguments.primary().dtype == DType::kF64 || arguments.classes() > kMostNarrow;
}

// The workspace of a call in which each task has a Selection. A k of 0 needs none.
inline size_t selection_bytes(const Arguments& arguments, int64_t k) {
  if (arguments.primary().size() == 0) return 0;
  // No memory holds such a k. The limit only keeps the product from overflowing.
  k = std::min(k, int64_t{1} << 50);
  return slot_count(arguments) * (needs_wide_keys(arguments)
                                      ? Selection<double>::workspace_bytes(k)
                                      : Selection<float>::workspace_bytes(k));
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
