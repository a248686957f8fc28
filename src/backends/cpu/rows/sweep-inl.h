// Applies a vector function to every element of a panel, in either direction (see tile.h), storing
// its values, folding them into one per row, or both. A row op is written once, as a few sweeps.
#if defined(OAR_CPU_ROWS_SWEEP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_SWEEP_INL_H_
#undef OAR_CPU_ROWS_SWEEP_INL_H_
#else
#define OAR_CPU_ROWS_SWEEP_INL_H_
#endif

#include <array>
#include <cstddef>
#include <type_traits>

#include "backends/cpu/rows/folds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

namespace sweep_detail {

template <class T>
struct NoFold {
  static constexpr size_t kCount = 0;
  static constexpr double kIdentity = 0;
  static constexpr bool kRounds = false;
  static HWY_INLINE Vec<T> combine(Vec<T> a, Vec<T> /*b*/) { return a; }
};

// A copy of a small source stays in registers, where a store might have changed the original.
template <class Source>
using Held = std::conditional_t<sizeof(Source) <= 64, const Source, const Source&>;

template <class T, class Fold, bool kStores>
struct Loops {
  using V = Vec<T>;
  using Folded = Terms<T, Fold::kCount>;
  static constexpr int kLanes = V::kLanes;

  static HWY_INLINE Folded all(V value) {
    Folded result;
    for (size_t k = 0; k != Fold::kCount; ++k) result.of[k] = value;
    return result;
  }
  static HWY_INLINE Folded combine(Folded a, const Folded& b) {
    for (size_t k = 0; k != Fold::kCount; ++k) a.of[k] = Fold::combine(a.of[k], b.of[k]);
    return a;
  }
  static HWY_INLINE Folded terms_of(const Folded& terms) { return terms; }
  static HWY_INLINE Folded terms_of(V value) { return all(value); }

  template <class Value>
  static HWY_INLINE Folded finish(const Value& value, Strided<T> out, ptrdiff_t at) {
    if constexpr (kStores) value.store(out.address(at));
    return terms_of(value);
  }

  template <class Function, class... Cursors>
  static HWY_INLINE Folded one(ptrdiff_t at, Strided<T> out, const Function& function,
                               const Cursors&... cursors) {
    (announce<1, 1>(cursors, at), ...);
    return finish(function(cursors[at]...), out, at);
  }

  template <int kStep, class Function, class... Cursors>
  static HWY_INLINE Folded four(ptrdiff_t at, Strided<T> out, const Function& function,
                                const Cursors&... cursors) {
    [[maybe_unused]] constexpr int kLineStep =
        kStep == 1 ? 1 : std::max<int>(kStep, kCacheLine / sizeof(T));
    (announce<4 * kStep, kLineStep>(cursors, at), ...);
    // No store comes between them, so the compiler may interleave their dependency chains.
    const auto a = function(cursors[at]...);
    const auto b = function(cursors[at + kStep]...);
    const auto c = function(cursors[at + 2 * kStep]...);
    const auto d = function(cursors[at + 3 * kStep]...);
    const Folded ab = combine(finish(a, out, at), finish(b, out, at + kStep));
    const Folded cd = combine(finish(c, out, at + 2 * kStep), finish(d, out, at + 3 * kStep));
    return combine(ab, cd);
  }

  // A last, partial vector is read so as to end with the row. It is computed first and stored last,
  // in case `out` is one of the sources.
  template <class Function, class... Cursors>
  static HWY_INLINE Folded row_along(int classes, Strided<T> out, const Function& function,
                                     const Cursors&... cursors) {
    const ptrdiff_t whole = classes & -kLanes;
    const ptrdiff_t grouped = classes & (-4 * kLanes);
    const ptrdiff_t last = classes - kLanes;
    Folded total = all(Fold::kIdentity);
    V tail = 0;
    if (whole != classes) {
      const auto value = function(cursors[last]...);
      if constexpr (kStores) tail = stored_part(value);
      total = terms_of(value);
      const Mask<T> again = V::first_lanes(static_cast<int>(whole - last));
      for (V& term : total.of) term = select(again, V(Fold::kIdentity), term);
    }
    ptrdiff_t at = 0;
    [[maybe_unused]] std::array<LongSum<T>, Fold::kCount> sums;
    for (size_t k = 0; k != Fold::kCount; ++k) sums[k] = {0, 0};
    while (at < grouped) {
      total = combine(total, four<kLanes>(at, out, function, cursors...));
      at += 4 * kLanes;
      if (Fold::kRounds && at % LongSum<T>::kBlock == 0) {
        for (size_t k = 0; k != Fold::kCount; ++k) sums[k].take(total.of[k]);
      }
    }
    for (; at < whole; at += kLanes) {
      total = combine(total, one(at, out, function, cursors...));
    }
    if (kStores && whole != classes) tail.store(out.address(last));
    if (Fold::kRounds && at >= LongSum<T>::kBlock) {
      for (size_t k = 0; k != Fold::kCount; ++k) total.of[k] = sums[k].with(total.of[k]);
    }
    return total;
  }

  template <class Function, class... Sources>
  static HWY_NOINLINE void along(const Panel panel, const Matrix<T> out, Fold& fold,
                                 const Function function, Held<Sources>... sources) {
    std::array<PerRow<T>, Fold::kCount> partials;
    for (PerRow<T>& partial : partials) partial.padded_for(panel.rows);
    for (int row = 0; row < panel.rows; ++row) {
      const Folded folded =
          row_along(panel.classes, out.along(row), function, sources.along(row)...);
      if constexpr (Fold::kCount > 0) {
        for (size_t k = 0; k < Fold::kCount; ++k) partials[k][row] = Fold::of_lanes(folded.of[k]);
      }
    }
    if constexpr (Fold::kCount > 0) {
      for (size_t k = 0; k < Fold::kCount; ++k) {
        for (int row = 0; row < panel.rows; row += kLanes) {
          fold.merge(k, row, partials[k].vector(row));
        }
      }
    }
  }

  // Rows are the inner loop: it is the longer one, and none of its steps waits for another.
  template <class Function, class... Sources>
  static HWY_NOINLINE void across(const Panel panel, const Matrix<T> out, Fold& fold,
                                  const Function function, Held<Sources>... sources) {
    const auto merge = [&]([[maybe_unused]] int row, [[maybe_unused]] const Folded& folded)
                           OAR_LAMBDA {
                             if constexpr (Fold::kCount > 0) {
                               for (size_t k = 0; k < Fold::kCount; ++k)
                                 fold.merge(k, row, folded.of[k]);
                             }
                           };
    // Without stores `out` is null, and may not be offset.
    const auto target = [out](int row) OAR_LAMBDA { return out.across(kStores ? row : 0); };
    ptrdiff_t at = 0;
    for (; at + 4 <= panel.classes; at += 4) {
      for (int row = 0; row < panel.rows; row += kLanes) {
        merge(row, four<1>(at, target(row), function, sources.across(row)...));
      }
    }
    for (; at < panel.classes; ++at) {
      for (int row = 0; row < panel.rows; row += kLanes) {
        merge(row, one(at, target(row), function, sources.across(row)...));
      }
    }
  }
};

template <bool kStores, class T, class Fold, class Function, class... Sources>
HWY_INLINE void sweep(const Panel& panel, Matrix<T> out, Fold& fold, const Function& function,
                      const Sources&... sources) {
  using Run = Loops<T, Fold, kStores>;
  if (panel.along) {
    Run::template along<Function, Sources...>(panel, out, fold, function, sources...);
  } else {
    Run::template across<Function, Sources...>(panel, out, fold, function, sources...);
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
