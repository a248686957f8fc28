// What a sweep reads. Each source gives a cursor for one row (along) or for one vector of rows
// (across), and the cursor gives the vector at a class.
#if defined(OAR_CPU_ROWS_SOURCES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_SOURCES_INL_H_
#undef OAR_CPU_ROWS_SOURCES_INL_H_
#else
#define OAR_CPU_ROWS_SOURCES_INL_H_
#endif

#include <cstddef>

#include "backends/cpu/rows/tile.h"
#include "backends/cpu/simd/transfer-inl.h"
#include "formulas/rows/denominator.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/rows/logits.inc"
#include "formulas/rows/stats.inc"
// This needs the statistics.
#include "formulas/rows/objectives.inc"

template <class T>
struct Strided {
  T* data;
  ptrdiff_t stride;
  HWY_INLINE T* address(ptrdiff_t at) const { return data + at * stride; }
  HWY_INLINE Vec<T> operator[](ptrdiff_t at) const { return Vec<T>::load(address(at)); }
};

template <class Value>
struct Fixed {
  Value value;
  HWY_INLINE Value operator[](ptrdiff_t /*at*/) const { return value; }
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
  HWY_INLINE Fixed<Vec<T>> along(int row) const { return {(*this)[row]}; }
  HWY_INLINE Fixed<Vec<T>> across(int row) const { return {vector(row)}; }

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

// As a PerRow, but each row has a Normaliser.
template <class T>
struct Normalisers {
  using Value = Normaliser<Vec<T>>;
  PerRow<T> max;
  PerRow<T> log_sum;

  HWY_INLINE Value vector(int row) const { return {max.vector(row), log_sum.vector(row)}; }
  HWY_INLINE Fixed<Value> along(int row) const { return {{max[row], log_sum[row]}}; }
  HWY_INLINE Fixed<Value> across(int row) const { return {vector(row)}; }
};

// Gives nothing, but has a sweep prefetch as it goes. In one that is heavy on arithmetic, the
// memory for a later sweep then arrives meanwhile.
struct Prefetch {
  uintptr_t address = 0;
  ptrdiff_t row_bytes = 0;
  ptrdiff_t class_bytes = 0;

  HWY_INLINE Prefetch along(int row) const { return {address + row * row_bytes, 0, class_bytes}; }
  HWY_INLINE Prefetch across(int row) const { return along(row); }
  HWY_INLINE Prefetch operator[](ptrdiff_t /*at*/) const { return {}; }
};

// Before a sweep reads `kCount` classes from `at`, of which each `kStep` start a cache line.
template <int kCount, int kStep, class Cursor>
HWY_INLINE void announce(const Cursor& cursor, ptrdiff_t at) {
  if constexpr (std::is_same_v<Cursor, Prefetch>) {
#pragma GCC unroll 4
    for (int i = 0; i < kCount; i += kStep)
      prefetch<2>(cursor.address + (at + i) * cursor.class_bytes);
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
