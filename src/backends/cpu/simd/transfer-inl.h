// Moves elements between a caller's tensor, of any dtype and strides, and dense lines of the
// compute type T. Kernels see only the dense lines, so each is compiled for float and double, and
// not for every mix of dtypes and layouts.
#if defined(OAR_CPU_SIMD_TRANSFER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_SIMD_TRANSFER_INL_H_
#undef OAR_CPU_SIMD_TRANSFER_INL_H_
#else
#define OAR_CPU_SIMD_TRANSFER_INL_H_
#endif

#include <array>
#include <cstdint>

#include "backends/cpu/simd/vec-inl.h"
#include "backends/cpu/simd/view.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// The most elements that one transfer moves.
inline constexpr int kMaxTransfer = 4096 + 64;

template <class T>
inline constexpr DType kDTypeOf = sizeof(T) == 8 ? DType::kF64 : DType::kF32;

// An aligned array that is left uninitialised, because zeroing it on every call would be slow.
template <class T, int kSize>
struct alignas(64) Buffer : std::array<T, kSize> {
  Buffer() {}  // NOLINT(modernize-use-equals-default): `= default` would let Buffer{} zero it
};

template <class T>
void read_grid(const Grid& from, int lines, int length, T* to, int64_t to_stride);

// Rounds to nearest even.
template <class T>
void write_grid(const T* from, int64_t from_stride, int lines, int length, const Grid& to);

// These move the bits of a 16-bit tensor as they are.
void read_grid(const Grid& from, int lines, int length, uint16_t* to, int64_t to_stride);
void write_grid(const uint16_t* from, int64_t from_stride, int lines, int length, const Grid& to);

// to[i] = from[indices[i]], or 0 for a negative index.
template <class T>
void read_indexed(const Grid& from, const int64_t* indices, int count, T* to);

void read_labels(const View& from, int64_t first, int count, int64_t* to);

template <class T>
void read_points(const View& from, int64_t first, int count, T* to, int64_t axis_index = 0) {
  from.for_each_grid(first, count, axis_index,
                     [&](const Grid& grid, int done, int lines, int length) {
                       read_grid(grid, lines, length, to + done, length);
                     });
}

template <class T>
void write_points(const T* from, int64_t first, int count, const View& to, int64_t axis_index = 0) {
  to.for_each_grid(first, count, axis_index,
                   [&](const Grid& grid, int done, int lines, int length) {
                     write_grid(from + done, length, lines, length, grid);
                   });
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
