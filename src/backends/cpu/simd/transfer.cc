#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/transfer.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include <cstdlib>
#include <utility>

#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/transfer-inl.h"
#include "backends/cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Lines {
  T* data;
  int64_t line_stride;
  int64_t stride;

  T* line(int i) const { return data + i * line_stride; }
  Lines transposed() const { return {data, stride, line_stride}; }
};

template <class T>
HWY_INLINE void copy_dense(const T* from, int count, T* to) {
  constexpr int kLanes = Vec<T>::kLanes;
#pragma GCC unroll 4
  for (int i = 0; i < count - kLanes; i += kLanes) Vec<T>::load(from + i).store(to + i);
  Vec<T>::load(from + count - kLanes).store(to + count - kLanes);
}

// Copies without converting.
template <class T>
void copy(Lines<const T> from, int lines, int length, Lines<T> to) {
  if constexpr (std::is_floating_point_v<T>) {
    if (from.stride == 1 && to.stride == 1 && length >= Vec<T>::kLanes) {
      for (int i = 0; i < lines; ++i) copy_dense(from.line(i), length, to.line(i));
      return;
    }
    if (from.stride == 0 && to.stride == 1) {
      for (int i = 0; i < lines; ++i) std::fill_n(to.line(i), length, T{*from.line(i)});
      return;
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    if (from.line_stride == 1 && to.stride == 1 &&
        transpose(from.data, from.stride, length, lines, to.data, to.line_stride))
      return;
    if (from.stride == 1 && to.line_stride == 1 &&
        transpose(from.data, from.line_stride, lines, length, to.data, to.stride))
      return;
  }
  // The inner loop runs along the dimension with the smaller stride. If either dimension is very
  // short, it runs along the longer one instead, to save loop overhead.
  const bool lines_closer = std::max(std::abs(from.line_stride), std::abs(to.line_stride)) <
                            std::max(std::abs(from.stride), std::abs(to.stride));
  if (std::min(lines, length) < 8 ? lines > length : lines_closer) {
    std::swap(lines, length);
    from = from.transposed();
    to = to.transposed();
  }
  for (int i = 0; i < lines; ++i) {
    const T* source = from.line(i);
    T* target = to.line(i);
#pragma GCC unroll 4
    for (int j = 0; j < length; ++j) target[j * to.stride] = source[j * from.stride];
  }
}

// The ways to convert, from the cheapest.
enum class Route : uint8_t {
  kByLine,          // each line is dense
  kConvertAsWhole,  // the grid is dense, though its lines may be its columns
  kGatherFirst,
};

Route route_for(const Grid& grid, int lines, int length) {
  if (grid.stride == 1 && length >= Vec<float>::kLanes) return Route::kByLine;
  const bool dense = (grid.line_stride == 1 && grid.stride == lines) ||
                     (grid.stride == 1 && (lines == 1 || grid.line_stride == length));
  return dense ? Route::kConvertAsWhole : Route::kGatherFirst;
}

template <class Stored, class T>
void read_as(const Grid& grid, int lines, int length, Lines<T> to) {
  Lines<const Stored> from = {reinterpret_cast<const Stored*>(grid.data), grid.line_stride,
                              grid.stride};
  if constexpr (std::is_same_v<Stored, T>) {
    copy(from, lines, length, to);
  } else if (const Route route = route_for(grid, lines, length); route == Route::kByLine) {
    for (int i = 0; i < lines; ++i) widen(from.line(i), length, to.line(i));
  } else {
    Buffer<Stored, kMaxTransfer> gathered;
    if (route == Route::kGatherFirst) {
      copy(from, lines, length, {gathered.data(), length, 1});
      from = {gathered.data(), length, 1};
    }
    Buffer<T, kMaxTransfer> widened;
    widen(from.data, lines * length, widened.data());
    copy<T>({widened.data(), from.line_stride, from.stride}, lines, length, to);
  }
}

// Any byte but 0 is true.
template <class T>
void read_bools(const Grid& grid, int lines, int length, Lines<T> to) {
  read_as<uint8_t>(grid, lines, length, to);
  for (int i = 0; i < lines; ++i) {
    T* line = to.line(i);
    for (int j = 0; j < length; ++j) line[j] = line[j] < 1 ? line[j] : 1;
  }
}

template <class Stored, class T>
void write_as(Lines<const T> from, int lines, int length, const Grid& grid) {
  const Lines<Stored> to = {reinterpret_cast<Stored*>(grid.data), grid.line_stride, grid.stride};
  if constexpr (std::is_same_v<Stored, T>) {
    copy(from, lines, length, to);
  } else if (const Route route = route_for(grid, lines, length); route == Route::kByLine) {
    for (int i = 0; i < lines; ++i) narrow(from.line(i), length, to.line(i));
  } else if (Buffer<T, kMaxTransfer> arranged; route == Route::kConvertAsWhole) {
    copy(from, lines, length, {arranged.data(), to.line_stride, to.stride});
    narrow(arranged.data(), lines * length, to.data);
  } else {
    Buffer<Stored, kMaxTransfer> narrowed;
    copy(from, lines, length, {arranged.data(), length, 1});
    narrow(arranged.data(), lines * length, narrowed.data());
    copy<Stored>({narrowed.data(), length, 1}, lines, length, to);
  }
}

template <class Stored, class T>
void read_indexed_as(const Grid& grid, const int64_t* indices, int count, T* to) {
  const auto* from = reinterpret_cast<const Stored*>(grid.data);
  Buffer<Stored, kMaxTransfer> gathered;
  for (int i = 0; i < count; ++i) {
    gathered[i] = indices[i] < 0 ? Stored{} : from[indices[i] * grid.stride];
  }
  widen(gathered.data(), count, to);
}

template <class Stored>
void read_labels_as(const Grid& grid, int lines, int length, int64_t* to) {
  for (int i = 0; i < lines; ++i, to += length) {
    const Stored* from = reinterpret_cast<const Stored*>(grid.data) + i * grid.line_stride;
    if (grid.stride == 1) {
      widen(from, length, to);
    } else {
      for (int j = 0; j < length; ++j) to[j] = from[j * grid.stride];
    }
  }
}

}  // namespace

template <class T>
void read_grid(const Grid& from, int lines, int length, T* to, int64_t to_stride) {
  const Lines<T> target = {to, to_stride, 1};
  switch (from.dtype) {
    case DType::kF64: return read_as<double>(from, lines, length, target);
    case DType::kF32: return read_as<float>(from, lines, length, target);
    case DType::kF16: return read_as<Float16>(from, lines, length, target);
    case DType::kBF16: return read_as<BFloat16>(from, lines, length, target);
    case DType::kI64: return read_as<int64_t>(from, lines, length, target);
    case DType::kI32: return read_as<int32_t>(from, lines, length, target);
    case DType::kU8: return read_as<uint8_t>(from, lines, length, target);
    case DType::kBool: return read_bools(from, lines, length, target);
  }
}

template <class T>
void write_grid(const T* from, int64_t from_stride, int lines, int length, const Grid& to) {
  const Lines<const T> source = {from, from_stride, 1};
  switch (to.dtype) {
    case DType::kF64: return write_as<double>(source, lines, length, to);
    case DType::kF32: return write_as<float>(source, lines, length, to);
    case DType::kF16: return write_as<Float16>(source, lines, length, to);
    default: return write_as<BFloat16>(source, lines, length, to);
  }
}

template <class T>
void read_indexed(const Grid& from, const int64_t* indices, int count, T* to) {
  switch (from.dtype) {
    case DType::kF64: return read_indexed_as<double>(from, indices, count, to);
    case DType::kF32: return read_indexed_as<float>(from, indices, count, to);
    case DType::kF16: return read_indexed_as<Float16>(from, indices, count, to);
    default: return read_indexed_as<BFloat16>(from, indices, count, to);
  }
}

void read_labels(const View& from, int64_t first, int count, int64_t* to) {
  from.for_each_grid(first, count, 0, [&](const Grid& grid, int done, int lines, int length) {
    switch (grid.dtype) {
      case DType::kI64: return read_labels_as<int64_t>(grid, lines, length, to + done);
      case DType::kI32: return read_labels_as<int32_t>(grid, lines, length, to + done);
      default: return read_labels_as<uint8_t>(grid, lines, length, to + done);
    }
  });
}

template void read_grid(const Grid&, int, int, float*, int64_t);
template void read_grid(const Grid&, int, int, double*, int64_t);
template void write_grid(const float*, int64_t, int, int, const Grid&);
template void write_grid(const double*, int64_t, int, int, const Grid&);
template void read_indexed(const Grid&, const int64_t*, int, float*);
template void read_indexed(const Grid&, const int64_t*, int, double*);

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
