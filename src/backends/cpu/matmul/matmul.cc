// Multiplies whole tensors. The right factor is packed a panel at a time, so that its packed copy
// stays in the cache while every row of the left factor is multiplied by it.
#include "backends/cpu/matmul/matmul.h"

#include <cstring>

#include "backends/cpu/merged_dims.h"
#include "backends/cpu/tasks.h"

namespace oar::cpu::matmul {
namespace {

constexpr int64_t kPanelDepth = 1024;
constexpr int64_t kPanelColumns = 512;
// For multiply_and_convert().
constexpr int64_t kShallowDepth = 256;
constexpr int64_t kTileRows = 48;

int64_t panel_bytes(const Format& format, const Tensor& b) {
  const int64_t depth = std::clamp<int64_t>(b.shape[0], 1, kPanelDepth);
  return round_up(format.packed_bytes(depth, std::min(b.shape[1], kPanelColumns)),
                  kWorkspaceAlignment);
}

// A kernel writes dense rows of its sum type. Any other result is summed in the workspace, after
// the panel, and converted at the end.
bool sums_in_workspace(const Format& format, const Tensor& y) {
  const int last = y.rank() - 1;
  return y.dtype != format.sum || (y.shape[last] > 1 && y.strides[last] != 1);
}

MatrixView pack_panel(const Format& format, const oar_executor& executor, const MatrixView& from,
                      std::byte* to) {
  const int64_t strip = format.strip;
  const MatrixView panel = format.packed_view(to, from.rows, from.columns);
  for_each_in_parallel(
      executor, ceil_div(from.columns, strip), from.rows * strip, [&](int64_t unit) {
        const int64_t first = unit * strip;
        const int64_t count = std::min(strip, from.columns - first);
        // The kernel also reads the unused columns of the last strip.
        if (count < strip)
          std::memset(panel.at(0, first), 0, format.packed_bytes(from.rows, strip));
        format.pack(from.column_range(first, count), panel.column_range(first, count));
      });
  return panel;
}

// For a product of little depth whose result must be converted. A pass over all the sums would take
// about as long as the arithmetic, so a task converts each tile while it is in the cache.
void multiply_and_convert(const Format& format, const oar_executor& executor, const MatrixView& a,
                          const MatrixView& b, const MatrixView& result, CopyFunction convert) {
  constexpr int64_t kTileBytes = 48 << 10;
  const int64_t tile_columns = kTileBytes / kTileRows / size_of(format.sum);
  constexpr int64_t kTermsPerCost = 24;
  const Work work = {ceil_div(a.rows, kTileRows),
                     kTileRows * b.columns * (1 + a.columns / kTermsPerCost), Subnormals::kKeep};
  sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    alignas(64) std::array<std::byte, kTileBytes> tile;
    for (int64_t row = begin * kTileRows; row < end * kTileRows; row += kTileRows) {
      const int64_t rows = std::min(kTileRows, a.rows - row);
      for (int64_t column = 0; column < b.columns; column += tile_columns) {
        const int64_t columns = std::min(tile_columns, b.columns - column);
        const MatrixView sums = {tile.data(), format.sum, rows, columns, columns, 1};
        format.multiply(kCallingThread, a.row_range(row, rows), b.column_range(column, columns),
                        sums, Store::kOverwrite);
        convert(sums, result.row_range(row, rows).column_range(column, columns));
      }
    }
    return 0.0;
  });
}

class CpuMatmul final : public Matmul {
 public:
  // `rounding` is null in the product that rounds.
  CpuMatmul(const Kernels& kernels, std::unique_ptr<const Matmul> rounding)
      : kernels_(kernels), rounding_(std::move(rounding)) {}

  std::string_view bfloat16_kernel() const override {
    const Format& format = kernels_.bfloat16_format();
    return format.is_bfloat16() ? format.name : "";
  }

  const Matmul& allowing_bfloat16() const override { return rounding_ ? *rounding_ : *this; }

  size_t workspace_bytes(const Tensor& a, const Tensor& b, const Tensor& y) const override {
    if (y.size() == 0) return 0;
    const Format& format = format_for(a, b, y);
    const int64_t sums = y.size() / b.shape[1] * std::min(b.shape[1], kPanelColumns);
    return panel_bytes(format, b) + (sums_in_workspace(format, y) ? sums * size_of(format.sum) : 0);
  }

  void multiply(const oar_executor& executor, const Tensor& a, const Tensor& b, const Tensor& y,
                Store store, std::byte* workspace) const override {
    if (y.size() == 0) return;
    const Format& format = format_for(a, b, y);
    const CopyFunction convert = kernels_.copy_for(y.dtype);
    const bool staged = sums_in_workspace(format, y);
    const int last = y.rank() - 1;
    const MergedDims<2> rows({&a, &y}, [&](int d) { return d != last; });
    const int64_t height = rows.length();
    const MatrixView right = matrix_of(b, 0, b.shape[0], b.shape[1], b.strides[0], b.strides[1]);
    for (int64_t column = 0; column < right.columns; column += kPanelColumns) {
      const int64_t width = std::min(kPanelColumns, right.columns - column);
      // This runs once even if the depth is 0, since the result must then be set to zero.
      for (int64_t k = 0; k == 0 || k < right.rows; k += kPanelDepth) {
        const int64_t depth = std::min(kPanelDepth, right.rows - k);
        const MatrixView panel = pack_panel(
            format, executor, right.row_range(k, depth).column_range(column, width), workspace);
        for (int64_t line = 0; line < rows.lines(); ++line) {
          const MatrixView left = matrix_of(a, rows.offset(0, line) + k * a.strides[last], height,
                                            depth, rows.stride(0), a.strides[last]);
          const MatrixView result = matrix_of(y, rows.offset(1, line) + column * y.strides[last],
                                              height, width, rows.stride(1), y.strides[last]);
          if (staged && right.rows <= kShallowDepth && height >= 16 * kTileRows) {
            multiply_and_convert(format, executor, left, panel, result, convert);
            continue;
          }
          MatrixView sums = result;
          sums.column_stride = 1;
          if (staged) {
            // Every panel's sums of a row have the same place, which one thread keeps in its cache.
            const int64_t stride = std::min(kPanelColumns, right.columns);
            const int64_t offset =
                panel_bytes(format, b) + line * height * stride * size_of(format.sum);
            sums = {workspace + offset, format.sum, height, width, stride, 1};
          }
          format.multiply(executor, left, panel, sums, k == 0 ? store : Store::kAdd);
          if (!staged || k + depth < right.rows) continue;
          // Several rows at a time, so that a transposed result is written in whole cache lines.
          constexpr int64_t kRows = 32;
          for_each_in_parallel(executor, ceil_div(height, kRows), kRows * width, [&](int64_t unit) {
            const int64_t count = std::min(kRows, height - unit * kRows);
            convert(sums.row_range(unit * kRows, count), result.row_range(unit * kRows, count));
          });
        }
      }
    }
  }

 private:
  const Format& format_for(const Tensor& a, const Tensor& b, const Tensor& y) const {
    return rounding_ ? kernels_.format_for(a.dtype, b.dtype, y.dtype)
                     : kernels_.format_for(DType::kBF16, DType::kBF16, y.dtype);
  }

  const Kernels& kernels_;
  std::unique_ptr<const Matmul> rounding_;
};

}  // namespace

std::shared_ptr<const Matmul> make_matmul(const Kernels& kernels) {
  return std::make_shared<CpuMatmul>(kernels, std::make_unique<CpuMatmul>(kernels, nullptr));
}

}  // namespace oar::cpu::matmul
