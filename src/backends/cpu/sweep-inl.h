// Applies a vector function to every element of a panel, in either direction (see tile.h), storing
// its values, folding them into one per row, or both. A row op is written once, as a few sweeps.
#if defined(OAR_CPU_SWEEP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SWEEP_INL_H_
#undef OAR_CPU_SWEEP_INL_H_
#else
#define OAR_CPU_SWEEP_INL_H_
#endif

#include <array>
#include <cstddef>

#include "backends/cpu/tile.h"
#include "backends/cpu/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// ---- What a sweep reads. Each source gives a cursor for one row (along) or for one vector of rows
// (across), and the cursor gives the vector at a class. ----

template <class T>
struct Strided {
  T* data;
  ptrdiff_t stride;
  HWY_INLINE T* address(ptrdiff_t at) const { return data + at * stride; }
  HWY_INLINE Vec<T> operator[](ptrdiff_t at) const { return Vec<T>::load(address(at)); }
};

template <class T>
struct Fixed {
  Vec<T> value;
  HWY_INLINE Vec<T> operator[](ptrdiff_t /*at*/) const { return value; }
};

template <class T>
struct Splat {
  const T* data;
  HWY_INLINE Vec<T> operator[](ptrdiff_t at) const { return data[at]; }
};

// A value for each element of the panel.
template <class T>
struct Matrix {
  T* data;
  ptrdiff_t line_stride;

  HWY_INLINE Strided<T> along(int row) const { return {data + row * line_stride, 1}; }
  HWY_INLINE Strided<T> across(int row) const { return {data + row, line_stride}; }
};

template <class T>
struct PerClass {
  T* data;

  HWY_INLINE Strided<T> along(int /*row*/) const { return {data, 1}; }
  HWY_INLINE Splat<T> across(int /*row*/) const { return {data}; }
};

// A value for each row of a tile, and defined ones up to the end of the last vector.
template <class T>
struct PerRow : Buffer<T, kMaxTileRows> {
  HWY_INLINE Vec<T> vector(int row) const { return Vec<T>::load(this->data() + row); }
  HWY_INLINE Fixed<T> along(int row) const { return {(*this)[row]}; }
  HWY_INLINE Fixed<T> across(int row) const { return {vector(row)}; }

  // Before the rows are set one by one.
  HWY_INLINE T* padded_for(int rows) {
    Vec<T>(0).store(this->data() + (rows - 1) / Vec<T>::kLanes * Vec<T>::kLanes);
    return this->data();
  }

  // Sets each row to `function` of the same row of `sources`.
  template <class Function, class... Sources>
  HWY_INLINE void set(int rows, Function function, const Sources&... sources) {
    for (int row = 0; row < rows; row += Vec<T>::kLanes) {
      Vec<T>(function(sources.vector(row)...)).store(this->data() + row);
    }
  }
  HWY_INLINE void fill(int rows, Vec<T> value) {
    for (int row = 0; row < rows; row += Vec<T>::kLanes) value.store(this->data() + row);
  }
};

// Gives nothing, but has a sweep prefetch as it goes. In one that is heavy on arithmetic, the
// memory for a later sweep then arrives meanwhile. A prefetch is not free, so each cache line gets
// one.
struct Ahead {
  uintptr_t address = 0;  // 0: nothing to fetch
  ptrdiff_t row_bytes = 0;
  ptrdiff_t class_bytes = 0;

  HWY_INLINE Ahead along(int row) const { return {address + row * row_bytes, 0, class_bytes}; }
  HWY_INLINE Ahead across(int row) const {
    return (row * row_bytes) % kCacheLine == 0 ? along(row) : Ahead{};
  }
  HWY_INLINE Ahead operator[](ptrdiff_t /*at*/) const { return {}; }
};

// Before a sweep reads `kCount` classes from `at`, of which each `kStep` start a cache line.
template <int kCount, int kStep, class Cursor>
HWY_INLINE void announce(const Cursor& cursor, ptrdiff_t at) {
  if constexpr (std::is_same_v<Cursor, Ahead>) {
    if (cursor.address == 0) return;
#pragma GCC unroll 4
    for (int i = 0; i < kCount; i += kStep)
      prefetch<2>(cursor.address + (at + i) * cursor.class_bytes);
  }
}

// ---- What a sweep folds into ----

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
class RowMaxima {
 public:
  using V = Vec<T>;
  static constexpr size_t kCount = 1;
  static constexpr double kIdentity = -kInfinity;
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

// Kahan's step. `error` is what earlier steps have added too much.
template <class V>
HWY_INLINE V add_compensated(V sum, V term, V& error) {
  const V corrected = term - error;
  const V after = sum + corrected;
  const V excess = (after - sum) - corrected;
  error = select(abs(excess) < kInfinity, excess, V(0));
  return after;
}

// Panels' sums are added with Kahan's compensation, so the error does not grow with the row.
template <class T, size_t kTerms = 1>
class RowSums {
 public:
  using V = Vec<T>;
  static constexpr size_t kCount = kTerms;
  static constexpr double kIdentity = 0;
  static HWY_INLINE V combine(V a, V b) { return a + b; }
  static HWY_INLINE T of_lanes(V v) {
    return hn::GetLane(hn::SumOfLanes(typename V::Tag(), v.raw));
  }

  explicit HWY_INLINE RowSums(const Tile& tile) : compensated_(!tile.has_one_panel()) {
    for (size_t term = 0; compensated_ && term < kCount; ++term) {
      sums_[term].fill(tile.rows(), 0);
      errors_[term].fill(tile.rows(), 0);
    }
  }
  HWY_INLINE void merge(size_t term, int row, V partial) {
    if (compensated_) {
      V error = errors_[term].vector(row);
      partial = add_compensated(sums_[term].vector(row), partial, error);
      error.store(errors_[term].data() + row);
    }
    partial.store(sums_[term].data() + row);
  }

  const PerRow<T>& operator[](size_t term) const { return sums_[term]; }

 private:
  std::array<PerRow<T>, kCount> sums_;
  std::array<PerRow<T>, kCount> errors_;
  bool compensated_;
};

// ---- The loops ----

namespace sweep_detail {

template <class T>
struct NoFold {
  static constexpr size_t kCount = 0;
  static constexpr double kIdentity = 0;
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> /*b*/) { return a; }
};

// One row (along) or one vector of rows (across).
template <class T, class Fold, bool kStores>
struct Line {
  using V = Vec<T>;
  using Folded = Terms<T, Fold::kCount>;

  static HWY_INLINE Folded identity() {
    Folded result;
    for (size_t k = 0; k != Fold::kCount; ++k) result.of[k] = Fold::kIdentity;
    return result;
  }
  static HWY_INLINE Folded combine(Folded a, const Folded& b) {
    for (size_t k = 0; k != Fold::kCount; ++k) a.of[k] = Fold::combine(a.of[k], b.of[k]);
    return a;
  }
  static HWY_INLINE Folded terms_of(const Folded& terms) { return terms; }
  static HWY_INLINE Folded terms_of(V value) {
    Folded result;
    if constexpr (Fold::kCount == 1) result.of[0] = value;
    return result;
  }

  template <class Value>
  static HWY_INLINE Folded finish(const Value& value, Strided<T> out, ptrdiff_t at) {
    if constexpr (kStores) value.store(out.address(at));
    return terms_of(value);
  }

  // Visits 0, kStep, ... below `end`. Folding as a tree, in blocks, keeps rounding errors small.
  template <int kStep, class Function, class... Cursors>
  static HWY_INLINE Folded run(ptrdiff_t end, Strided<T> out, const Function& function,
                               const Cursors&... cursors) {
    constexpr int kGroup = 4 * kStep;
    [[maybe_unused]] constexpr int kLineStep =
        kStep == 1 ? 1 : std::max<int>(kStep, kCacheLine / sizeof(T));
    // A lone sum may hold a confident row's 1, against which a long chain would lose its small
    // terms. Sweeps with several sums keep that 1 apart.
    constexpr bool kCompensates = std::is_same_v<Fold, RowSums<T>>;
    constexpr ptrdiff_t kBlock = (kCompensates ? 4 : 16) * ptrdiff_t{kGroup};
    [[maybe_unused]] V error = 0;
    Folded total = identity();
    ptrdiff_t at = 0;
    for (const ptrdiff_t grouped = end / kGroup * kGroup; at < grouped;) {
      Folded block = identity();
      for (const ptrdiff_t stop = std::min(at + kBlock, grouped); at < stop; at += kGroup) {
        (announce<kGroup, kLineStep>(cursors, at), ...);
        // No store comes between them, so the compiler may interleave their dependency chains.
        const auto a = function(cursors[at]...);
        const auto b = function(cursors[at + kStep]...);
        const auto c = function(cursors[at + 2 * kStep]...);
        const auto d = function(cursors[at + 3 * kStep]...);
        const Folded ab = combine(finish(a, out, at), finish(b, out, at + kStep));
        const Folded cd = combine(finish(c, out, at + 2 * kStep), finish(d, out, at + 3 * kStep));
        block = combine(block, combine(ab, cd));
      }
      if constexpr (kCompensates) {
        total.of[0] = at <= kBlock ? block.of[0] : add_compensated(total.of[0], block.of[0], error);
      } else {
        total = combine(total, block);
      }
    }
    for (; at < end; at += kStep) {
      (announce<1, 1>(cursors, at), ...);
      total = combine(total, finish(function(cursors[at]...), out, at));
    }
    return total;
  }

  // A last, partial vector is read so as to end with the row. It is computed first and stored last,
  // in case `out` is one of the sources.
  template <class Function, class... Cursors>
  static HWY_INLINE Folded run_along(int classes, Strided<T> out, const Function& function,
                                     const Cursors&... cursors) {
    const int whole = (classes - 1) / V::kLanes * V::kLanes;
    const int last = classes - V::kLanes;
    const auto value = function(cursors[last]...);
    Folded tail = terms_of(value);
    for (size_t k = 0; k != Fold::kCount; ++k) {
      tail.of[k] = select(V::first_lanes(whole - last), V(Fold::kIdentity), tail.of[k]);
    }
    const Folded body = run<V::kLanes>(whole, out, function, cursors...);
    if constexpr (kStores) value.store(out.address(last));
    return combine(body, tail);
  }
};

template <bool kStores, class T, class Fold, class Function, class... Sources>
HWY_NOINLINE void sweep(const Panel panel, const Matrix<T> out, Fold& fold, const Function function,
                        const Sources&... sources) {
  using Run = Line<T, Fold, kStores>;
  constexpr int kLanes = Vec<T>::kLanes;
  if (!panel.along) {
    for (int row = 0; row < panel.rows; row += kLanes) {
      const auto folded =
          Run::template run<1>(panel.classes, out.across(row), function, sources.across(row)...);
      if constexpr (Fold::kCount > 0) {
        for (size_t k = 0; k < Fold::kCount; ++k) fold.merge(k, row, folded.of[k]);
      }
    }
    return;
  }
  std::array<PerRow<T>, Fold::kCount> partials;
  for (PerRow<T>& partial : partials) partial.padded_for(panel.rows);
  for (int row = 0; row < panel.rows; ++row) {
    const auto folded =
        Run::run_along(panel.classes, out.along(row), function, sources.along(row)...);
    if constexpr (Fold::kCount > 0) {
      for (size_t k = 0; k < Fold::kCount; ++k) partials[k][row] = Fold::of_lanes(folded.of[k]);
    }
  }
  if constexpr (Fold::kCount > 0) {
    for (size_t k = 0; k < Fold::kCount; ++k) {
      for (int row = 0; row < panel.rows; row += kLanes)
        fold.merge(k, row, partials[k].vector(row));
    }
  }
}

}  // namespace sweep_detail

// out = function(sources...). `out` may be one of the sources.
template <class T, class Function, class... Sources>
HWY_INLINE void map(const Panel& panel, Matrix<T> out, Function function,
                    const Sources&... sources) {
  sweep_detail::NoFold<T> none;
  sweep_detail::sweep<true>(panel, out, none, function, sources...);
}

// `function` returns a vector, or Terms for several sums at once.
template <class Fold, class Function, class... Sources>
HWY_INLINE void fold(const Panel& panel, Fold& into, Function function, const Sources&... sources) {
  sweep_detail::sweep<false>(panel, Matrix<typename Fold::V::Scalar>{}, into, function, sources...);
}

template <class T, class Fold, class Function, class... Sources>
HWY_INLINE void map_and_fold(const Panel& panel, Matrix<T> out, Fold& into, Function function,
                             const Sources&... sources) {
  sweep_detail::sweep<true>(panel, out, into, function, sources...);
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
