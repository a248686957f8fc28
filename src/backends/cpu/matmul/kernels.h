// The matrix product's vector code for one instruction set: a table with an entry for each format
// in which it can hold its factors. Each provider of the cpu has its own table.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "backends/cpu/matmul/matrix_view.h"
#include "backends/cpu/simd/targets.h"
#include "runtime/matmul.h"

namespace oar::cpu::matmul {

// One way to compute c = a b. The right factor b is packed beforehand, so that a caller can reuse
// it. The left factor a is read where it lies, which suits a weight that is too large to copy.
struct Format {
  DType input;  // what the factors are converted to before they are multiplied
  DType sum;    // what their products are added in, and so the type of c
  // The columns in each strip of b. Formats with the same `sum` must agree on it, because the head
  // uses the result of one product as the right factor of the next.
  int64_t strip;

  // Converts any matrix into `to`, a range of the columns of a packed_view(). It runs on the
  // calling thread.
  void (*pack)(const MatrixView& from, const MatrixView& to);

  // c = a b, or c += a b, on the executor's threads. `a` has any dtype and strides. `b` is packed,
  // and the unused columns of its last strip must be initialised, since it is read in whole
  // vectors. `c` has strips or dense rows. The bits of an element of c depend only on its row of a
  // and its column of b.
  void (*multiply)(const oar_executor&, const MatrixView& a, const MatrixView& b,
                   const MatrixView& c, Store);

  // The size and the layout of a packed right factor.
  int64_t packed_bytes(int64_t rows, int64_t columns) const {
    return rows * round_up(columns, strip) * size_of(input);
  }
  MatrixView packed_view(std::byte* data, int64_t rows, int64_t columns) const {
    return MatrixView::in_strips(data, input, rows, columns, strip);
  }
};

// Copies between matrices of one shape, with any dtypes and layouts, on the calling thread.
using CopyFunction = void (*)(const MatrixView& from, const MatrixView& to);

struct Kernels {
  // Fastest first. For each compute type there is one whose `input` and `sum` are both that type.
  std::span<const Format> formats;
  CopyFunction copy_through_f32;
  CopyFunction copy_through_f64;

  // The fastest format that sums in the result's compute type. One with a narrower input is chosen
  // only if both factors have that type already, so the choice never costs precision.
  const Format& format_for(DType left, DType right, DType result) const {
    return *std::ranges::find_if(formats, [&](const Format& format) {
      const bool fits =
          format.input == format.sum || (left == format.input && right == format.input);
      return fits && format.sum == compute_type(result);
    });
  }

  // The copy whose values pass through the compute type of `dtype`.
  CopyFunction copy_for(DType dtype) const {
    return dtype == DType::kF64 ? copy_through_f64 : copy_through_f32;
  }
};

// For each of kTargets; null where that one is not built.
extern const std::array<const Kernels& (*)(), kTargets.size()> kKernels;

}  // namespace oar::cpu::matmul
