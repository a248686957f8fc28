// What a sweep folds its values into: a maximum or some sums for each row.
#if defined(OAR_CPU_ROWS_FOLDS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_FOLDS_INL_H_
#undef OAR_CPU_ROWS_FOLDS_INL_H_
#else
#define OAR_CPU_ROWS_FOLDS_INL_H_
#endif

#include <array>
#include <cstddef>

#include "backends/cpu/rows/sources-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

template <class T, size_t kCount>
struct Terms {
  std::array<Vec<T>, kCount> of;
};

// For a sweep that stores one thing and folds others.
template <class T, size_t kCount>
struct ValueAndTerms : Terms<T, kCount> {
  Vec<T> value;
  HWY_INLINE void store(T* to) const { value.store(to); }
};

template <class T>
HWY_INLINE Vec<T> stored_part(Vec<T> value) {
  return value;
}
template <class T, size_t kCount>
HWY_INLINE Vec<T> stored_part(const ValueAndTerms<T, kCount>& both) {
  return both.value;
}

template <class T>
class RowMaxima {
 public:
  using V = Vec<T>;
  static constexpr size_t kCount = 1;
  static constexpr double kIdentity = -kInfinity;
  static constexpr bool kRounds = false;
  // With a NaN in the row this may give any value. The sum of exponentials is NaN regardless.
  static HWY_INLINE V combine(V a, V b) { return hn::Max(a.raw, b.raw); }
  static HWY_INLINE T of_lanes(V v) {
    if constexpr (HWY_TARGET == HWY_EMU128) {
      // There, Highway's own starts from the lowest finite number, and so never gives -inf.
      std::array<T, V::kLanes> lanes = {};
      v.store(lanes.data());
      return *std::max_element(lanes.begin(), lanes.end());
    }
    return hn::GetLane(hn::MaxOfLanes(typename V::Tag(), v.raw));
  }

  explicit HWY_INLINE RowMaxima(PerRow<T>& values, int rows) : values_(values) {
    values.fill(rows, kIdentity);
  }
  HWY_INLINE void merge(size_t /*term*/, int row, V partial) {
    combine(values_.vector(row), partial).store(values_.data() + row);
  }

 private:
  PerRow<T>& values_;
};

// Beside an infinite sum, its rounding error comes out as NaN.
template <class V>
HWY_INLINE V finite_or_zero(V error) {
  return hn::IfThenElseZero((abs(error) < kInfinity).raw, error.raw);
}

// Kahan's step. `error` is what earlier steps have added too much.
template <class V>
HWY_INLINE V add_compensated(V sum, V term, V& error) {
  const V corrected = term - error;
  const V after = sum + corrected;
  error = finite_or_zero((after - sum) - corrected);
  return after;
}

// A sum along a row, which takes its terms a block at a time. One long chain of additions would
// lose a row's small terms against its large ones, so what each block's addition rounds away is
// kept. That is quicker than Kahan's step, and as good for some thousands of blocks.
template <class T>
struct LongSum {
  using V = Vec<T>;
  static constexpr int kBlock = 16 * V::kLanes;

  // No default values, as the constructor that they imply would lack the instruction set. Start
  // from {0, 0}: on NEON, {} leaves a vector as it finds it.
  V sum;
  V error;

  // Leaves 0 in `block`.
  HWY_INLINE void take(V& block) {
    const V after = sum + block;
    error = error + ((after - sum) - block);
    sum = after;
    block = 0;
  }
  HWY_INLINE V with(V rest) const { return sum + (rest - finite_or_zero(error)); }
};

// Adds parts of rows: panels along a row, or groups of four classes across rows. With more than a
// few it uses Kahan's compensation, so that the error does not grow with the row.
template <class T, size_t kTerms = 1>
class RowSums {
 public:
  using V = Vec<T>;
  static constexpr size_t kCount = kTerms;
  static constexpr double kIdentity = 0;
  static constexpr bool kRounds = true;
  static HWY_INLINE V combine(V a, V b) { return a + b; }
  static HWY_INLINE T of_lanes(V v) {
    return hn::GetLane(hn::SumOfLanes(typename V::Tag(), v.raw));
  }

  explicit HWY_INLINE RowSums(const Tile& tile)
      : compensated_(tile.is_along() ? !tile.has_one_panel() : tile.classes() > 16) {
    for (size_t term = 0; term < kCount; ++term) {
      sums_[term].fill(tile.rows(), 0);
      if (compensated_) errors_[term].fill(tile.rows(), 0);
    }
  }
  HWY_INLINE void merge(size_t term, int row, V partial) {
    if (compensated_) {
      V error = errors_[term].vector(row);
      partial = add_compensated(sums_[term].vector(row), partial, error);
      error.store(errors_[term].data() + row);
    } else {
      partial = partial + sums_[term].vector(row);
    }
    partial.store(sums_[term].data() + row);
  }

  const PerRow<T>& operator[](size_t term) const { return sums_[term]; }
  HWY_INLINE void copy_to(PerRow<T>& to, int rows, size_t term = 0) const {
    for (int row = 0; row < rows; row += V::kLanes) sums_[term].vector(row).store(to.data() + row);
  }

 private:
  std::array<PerRow<T>, kCount> sums_;
  std::array<PerRow<T>, kCount> errors_;
  bool compensated_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
