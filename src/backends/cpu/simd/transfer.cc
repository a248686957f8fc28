#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/transfer.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/copy-inl.h"
#include "backends/cpu/simd/transfer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// A 16-bit type is copied as its bits.
template <class Stored>
using Bits = std::conditional_t<kIsNarrow<Stored>, uint16_t, Stored>;

template <class Stored>
Lines<Bits<Stored>> lines_of(const Grid& grid) {
  return {reinterpret_cast<Bits<Stored>*>(grid.data), grid.line_stride, grid.stride};
}

template <class T>
Lines<const T> for_reading(Lines<T> lines) {
  return {lines.data, lines.line_stride, lines.stride};
}

// The ways to convert, from the cheapest.
enum class Route : uint8_t {
  kByLine,          // each line is dense
  kConvertAsWhole,  // the grid is dense, though its lines may be its columns
  kByColumn,        // each column is dense, so the converted grid is transposed
  kGatherFirst,
};

Route route_for(const Grid& grid, int lines, int length) {
  if (grid.stride == 1 && length >= Vec<float>::kLanes) return Route::kByLine;
  const bool dense = (grid.line_stride == 1 && grid.stride == lines) ||
                     (grid.stride == 1 && (lines == 1 || grid.line_stride == length));
  if (dense) return Route::kConvertAsWhole;
  const bool has_dense_columns = grid.line_stride == 1 && lines >= Vec<float>::kLanes;
  return has_dense_columns ? Route::kByColumn : Route::kGatherFirst;
}

template <class Stored, class T>
void read_as(const Grid& grid, int lines, int length, Lines<T> to) {
  const Lines<const Bits<Stored>> from = for_reading(lines_of<Stored>(grid));
  if constexpr (std::is_same_v<Stored, T>) {
    copy_lines(from, lines, length, to);
  } else {
    const auto convert = [](const Bits<Stored>* bits, int count, T* values) OAR_LAMBDA {
      widen(reinterpret_cast<const Stored*>(bits), count, values);
    };
    Buffer<T, kMaxTransfer> widened;
    Buffer<Bits<Stored>, kMaxTransfer> gathered;
    // A value that repeats along a line is converted once.
    if (from.stride == 0 && length > 0) {
      copy_lines<Bits<Stored>>({from.data, 0, from.line_stride}, 1, lines, {gathered.data(), 0, 1});
      convert(gathered.data(), lines, widened.data());
      return copy_lines<T>({widened.data(), 1, 0}, lines, length, to);
    }
    switch (route_for(grid, lines, length)) {
      case Route::kByLine:
        for (int i = 0; i < lines; ++i) convert(from.line(i), length, to.line(i));
        return;
      case Route::kConvertAsWhole:
        convert(from.data, lines * length, widened.data());
        return copy_lines<T>({widened.data(), from.line_stride, from.stride}, lines, length, to);
      case Route::kByColumn:
        for (int j = 0; j < length; ++j) {
          convert(from.data + j * from.stride, lines, widened.data() + j * lines);
        }
        return copy_lines<T>({widened.data(), 1, lines}, lines, length, to);
      case Route::kGatherFirst: {
        copy_lines(from, lines, length, {gathered.data(), length, 1});
        const bool is_dense = lines == 1 || to.line_stride == length;
        convert(gathered.data(), lines * length, is_dense ? to.data : widened.data());
        if (!is_dense) copy_lines<T>({widened.data(), length, 1}, lines, length, to);
      }
    }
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
  const Lines<Bits<Stored>> to = lines_of<Stored>(grid);
  if constexpr (std::is_same_v<Stored, T>) {
    copy_lines(from, lines, length, to);
  } else {
    const auto convert = [](const T* values, int count, Bits<Stored>* bits)
                             OAR_LAMBDA { narrow(values, count, reinterpret_cast<Stored*>(bits)); };
    Buffer<T, kMaxTransfer> arranged;
    switch (route_for(grid, lines, length)) {
      case Route::kByLine:
        for (int i = 0; i < lines; ++i) convert(from.line(i), length, to.line(i));
        return;
      case Route::kConvertAsWhole:
        copy_lines(from, lines, length, {arranged.data(), to.line_stride, to.stride});
        return convert(arranged.data(), lines * length, to.data);
      case Route::kByColumn:
        copy_lines(from, lines, length, {arranged.data(), 1, lines});
        for (int j = 0; j < length; ++j) {
          convert(arranged.data() + j * lines, lines, to.data + j * to.stride);
        }
        return;
      case Route::kGatherFirst: {
        Buffer<Bits<Stored>, kMaxTransfer> narrowed;
        const bool is_dense = lines == 1 || from.line_stride == length;
        if (!is_dense) copy_lines(from, lines, length, {arranged.data(), length, 1});
        convert(is_dense ? from.data : arranged.data(), lines * length, narrowed.data());
        copy_lines<Bits<Stored>>({narrowed.data(), length, 1}, lines, length, to);
      }
    }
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

void read_grid(const Grid& from, int lines, int length, uint16_t* to, int64_t to_stride) {
  read_as<uint16_t, uint16_t>(from, lines, length, {to, to_stride, 1});
}

void write_grid(const uint16_t* from, int64_t from_stride, int lines, int length, const Grid& to) {
  write_as<uint16_t, uint16_t>({from, from_stride, 1}, lines, length, to);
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
#endif
