// The matrix product's vector code for one instruction set: a table with an entry for each format
// in which it can hold its factors. Each provider of the cpu has its own table.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "backends/cpu/matmul/matrix_view.h"
#include "backends/cpu/simd/targets.h"
#include "runtime/matmul.h"

namespace oar::cpu::matmul {

// Whether a format can run in this process, and if so, how it compares with float32 products.
enum class Support : uint8_t { kAbsent, kSlower, kFaster };

// One way to compute c = a b. The right factor b is packed beforehand, so that a caller can reuse
// it. The left factor a may be too large for that, so at most a block of it is copied at a time.
struct Format {
  const char* name;  // for `oarlock info` and OARLOCK_CPU_MATMUL
  DType input;       // what the factors are converted to before they are multiplied
  DType sum;         // what their products are added in, and so the type of c
  // The columns in each strip of b. Formats with the same `sum` must agree on it, because the head
  // uses the result of one product as the right factor of the next.
  int64_t strip;
  // Its nominal rate over that of float32 products. A faster product needs more work for each byte
  // that it reads from memory, so the head sizes its chunks by this.
  int speedup = 1;
  // Only for a bfloat16 format.
  Support (*support)() = nullptr;

  // Converts any matrix into `to`, a range of a packed_view(), rounding to nearest even. It runs on
  // the calling thread. A matrix of pairs gets a row of zeros after an odd number of rows, and
  // `multiply` relies on that.
  void (*pack)(const MatrixView& from, const MatrixView& to);

  // c = a b, or c += a b, on the executor's threads. `a` has any dtype and strides. `b` is packed,
  // and the unused columns of its last strip must be initialised, since it is read in whole
  // vectors. `c` has strips or dense rows. The bits of an element of c depend only on its row of a
  // and its column of b, and are the same in the product of the transposes. A bfloat16 format may
  // treat subnormal numbers as 0. For up to 8 columns, do not pad them to a vector: every format
  // but AMX's has kernels for 1, 2, 4 and 8 that read `a` faster.
  void (*multiply)(const oar_executor&, const MatrixView& a, const MatrixView& b,
                   const MatrixView& c, Store);

  bool is_bfloat16() const { return input == DType::kBF16; }

  // The size and the layout of a packed right factor.
  int64_t packed_rows(int64_t rows) const { return is_bfloat16() ? round_up(rows, 2) : rows; }
  int64_t packed_bytes(int64_t rows, int64_t columns) const {
    return packed_rows(rows) * round_up(columns, strip) * size_of(input);
  }
  MatrixView packed_view(std::byte* data, int64_t rows, int64_t columns) const {
    return is_bfloat16() ? MatrixView::in_pairs(data, rows, columns, strip)
                         : MatrixView::in_strips(data, input, rows, columns, strip);
  }
};

// Copies between matrices of one shape, with any dtypes and layouts, on the calling thread.
using CopyFunction = void (*)(const MatrixView& from, const MatrixView& to);

struct Kernels {
  // Fastest first. For each compute type there is one whose `input` and `sum` are both that type.
  std::span<const Format> formats;
  CopyFunction copy_through_f32;
  CopyFunction copy_through_f64;
  mutable std::atomic<const Format*> chosen_for_bfloat16 = nullptr;

  // The fastest format that sums in the result's compute type. A bfloat16 one is chosen only if
  // both factors are bfloat16. A caller that allows a factor to be rounded names that type for it.
  const Format& format_for(DType left, DType right, DType result) const {
    const DType sum = compute_type(result);
    const bool narrow = left == DType::kBF16 && right == DType::kBF16 && sum == DType::kF32;
    return narrow ? bfloat16_format() : plain_format(sum);
  }

  const Format& plain_format(DType sum) const {
    return *std::ranges::find(formats, sum, &Format::input);
  }

  // The one that OARLOCK_CPU_MATMUL names, or else the fastest, which may be the float32 one. The
  // first call decides, so that a workspace that was sized earlier always fits. Throws Error if the
  // named format cannot run.
  const Format& bfloat16_format() const;

  // The copy whose values pass through the compute type of `dtype`.
  CopyFunction copy_for(DType dtype) const {
    return dtype == DType::kF64 ? copy_through_f64 : copy_through_f32;
  }
};

// The value of OARLOCK_CPU_MATMUL, or an empty string.
std::string_view requested_format();

// For each of kTargets; null where that one is not built.
extern const std::array<const Kernels& (*)(), kTargets.size()> kKernels;

}  // namespace oar::cpu::matmul
