// A graph's casts, arithmetic and sums. Conversions between dtypes use the matrix product's vector
// code. The rest is limited by memory bandwidth, so it is plain loops.
#include "backends/cpu/glue.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "backends/cpu/merged_dims.h"
#include "backends/cpu/tasks.h"

namespace oar::cpu {
namespace {

using matmul::CopyFunction;

constexpr int64_t kTile = 2048;  // elements

// Cuts tensors of one shape into tiles, and calls `visit` in parallel with one tile of each.
template <size_t kTensors, class Visit>
void for_each_tile(const oar_executor& executor, const std::array<const Tensor*, kTensors>& tensors,
                   const Visit& visit) {
  if (tensors[0]->size() == 0) return;
  const MergedDims<kTensors> inner(tensors, [](int /*d*/) { return true; });
  const MergedDims<kTensors> outer = inner.outer();
  // If a tensor is transposed, a long thin tile would use one element of each of its cache lines.
  bool across = false;
  for (size_t t = 0; t < kTensors; ++t) across |= outer.stride(t) == 1 && inner.stride(t) > 1;
  const int64_t width = std::min(inner.length(), across ? 64 : kTile);
  const int64_t height = std::min(outer.length(), kTile / width);
  const int64_t wide = ceil_div(inner.length(), width);
  const int64_t high = ceil_div(outer.length(), height);
  for_each_in_parallel(executor, outer.lines() * high * wide, width * height, [&](int64_t unit) {
    const int64_t column = unit % wide * width;
    const int64_t row = unit / wide % high * height;
    std::array<MatrixView, kTensors> tiles;
    for (size_t t = 0; t < kTensors; ++t) {
      const int64_t offset =
          outer.offset(t, unit / wide / high) + row * outer.stride(t) + column * inner.stride(t);
      tiles[t] =
          matrix_of(*tensors[t], offset, std::min(height, outer.length() - row),
                    std::min(width, inner.length() - column), outer.stride(t), inner.stride(t));
    }
    visit(tiles);
  });
}

// A tile as dense rows of T. If it is not so already, it is converted through a stack buffer.
template <class T>
class Staged {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the buffer is written before it is read
  Staged(CopyFunction convert, const MatrixView& tile)
      : convert_(convert),
        tile_(tile),
        in_place_(tile.dtype == kDType && (tile.columns == 1 || tile.column_stride == 1) &&
                  (tile.rows == 1 || tile.row_stride == tile.columns)) {}

  T* data() { return in_place_ ? reinterpret_cast<T*>(tile_.data) : buffer_.data(); }
  const T* read() {
    if (!in_place_) convert_(tile_, view());
    return data();
  }
  void write() {
    if (!in_place_) convert_(view(), tile_);
  }

 private:
  static constexpr DType kDType = std::is_same_v<T, double> ? DType::kF64 : DType::kF32;

  MatrixView view() {
    auto* bytes = reinterpret_cast<std::byte*>(buffer_.data());
    return {bytes, kDType, tile_.rows, tile_.columns, tile_.columns, 1};
  }

  CopyFunction convert_;
  const MatrixView& tile_;
  bool in_place_;
  std::array<T, kTile> buffer_;
};

template <class T>
void combine_tiles(CopyFunction convert, Arithmetic arithmetic,
                   const std::array<MatrixView, 3>& tiles) {
  Staged<T> left(convert, tiles[0]);
  Staged<T> right(convert, tiles[1]);
  Staged<T> result(convert, tiles[2]);
  const T* a = left.read();
  const T* b = right.read();
  const T* end = a + tiles[2].rows * tiles[2].columns;
  switch (arithmetic) {
    case Arithmetic::kAdd: std::transform(a, end, b, result.data(), std::plus()); break;
    case Arithmetic::kSubtract: std::transform(a, end, b, result.data(), std::minus()); break;
    case Arithmetic::kMultiply: std::transform(a, end, b, result.data(), std::multiplies()); break;
    case Arithmetic::kDivide: std::transform(a, end, b, result.data(), std::divides());
  }
  result.write();
}

// Adds each column of the tile to its sum, or with `by_row` each row.
template <class T>
void accumulate(CopyFunction convert, const MatrixView& tile, bool by_row, double* sums) {
  Staged<T> staged(convert, tile);
  const T* row = staged.read();
  for (int64_t i = 0; i < tile.rows; ++i, row += tile.columns) {
    if (!by_row) {
      for (int64_t j = 0; j < tile.columns; ++j) sums[j] += row[j];
      continue;
    }
    constexpr int kChains = 8;
    std::array<double, kChains> chains = {};
    int64_t j = 0;
    for (; j + kChains <= tile.columns; j += kChains) {
      for (int k = 0; k < kChains; ++k) chains[k] += row[j + k];
    }
    for (; j < tile.columns; ++j) sums[i] += row[j];
    for (const double chain : chains) sums[i] += chain;
  }
}

class CpuGlue final : public Glue {
 public:
  explicit CpuGlue(const matmul::Kernels& kernels) : kernels_(kernels) {}

 private:
  void copy(const oar_executor& executor, const Tensor& from, const Tensor& to) const override {
    const CopyFunction convert = kernels_.copy_for(to.dtype);
    const int64_t size = size_of(to.dtype);
    for_each_tile<2>(executor, {&from, &to}, [&](const std::array<MatrixView, 2>& tiles) {
      const auto& [source, target] = tiles;
      // By way of float32, a float64 or a large integer would be rounded twice.
      const bool twice = size == 2 && size_of(from.dtype) >= 4 && from.dtype != DType::kF32;
      if (is_float(to.dtype) && !twice) return convert(source, target);
      for (int64_t i = 0; i < target.rows; ++i) {
        for (int64_t j = 0; j < target.columns; ++j) {
          if (twice) {
            store_element(target.at(i, j), to.dtype, load_element(source.at(i, j), from.dtype));
          } else {
            std::memcpy(target.at(i, j), source.at(i, j), size);
          }
        }
      }
    });
  }

  void combine(const oar_executor& executor, Arithmetic arithmetic, const Tensor& a,
               const Tensor& b, const Tensor& y) const override {
    const CopyFunction convert = kernels_.copy_for(y.dtype);
    const auto kernel = y.dtype == DType::kF64 ? combine_tiles<double> : combine_tiles<float>;
    for_each_tile<3>(executor, {&a, &b, &y}, [&](const std::array<MatrixView, 3>& tiles) {
      kernel(convert, arithmetic, tiles);
    });
  }

  void sum(const oar_executor& executor, const Tensor& x, std::span<const int64_t> axes,
           double divisor, const Tensor& y) const override {
    constexpr int64_t kMostSums = 256;  // in one task
    const CopyFunction convert = kernels_.copy_for(y.dtype);
    const auto add = y.dtype == DType::kF64 ? accumulate<double> : accumulate<float>;
    const auto summed = [&](int d) { return std::ranges::binary_search(axes, d); };
    const MergedDims<2> kept({&x, &y}, std::not_fn(summed));
    const MergedDims<1> terms({&x}, summed);
    // A tile's rows follow the summed or the kept dimensions, whichever have the smaller stride.
    const bool by_row = kept.length() == 1 || std::abs(terms.stride(0)) < std::abs(kept.stride(0));
    const int64_t line = std::clamp<int64_t>(terms.length(), 1, kTile);
    const int64_t group = std::clamp<int64_t>(by_row ? kTile / line : kept.length(), 1, kMostSums);
    const int64_t groups = ceil_div(kept.length(), group);
    const int64_t elements = group * terms.lines() * terms.length();
    for_each_in_parallel(executor, kept.lines() * groups, elements, [&](int64_t unit) {
      const int64_t first = unit % groups * group;
      const int64_t count = std::min(group, kept.length() - first);
      const auto start = [&](size_t t) {
        return kept.offset(t, unit / groups) + first * kept.stride(t);
      };
      std::array<double, kMostSums> sums;
      std::fill_n(sums.begin(), count, 0.0);
      for (int64_t outer = 0; outer < terms.lines(); ++outer) {
        for (int64_t term = 0; term < terms.length(); term += kTile / group) {
          const MatrixView tile = matrix_of(
              x, start(0) + terms.offset(0, outer) + term * terms.stride(0), count,
              std::min(kTile / group, terms.length() - term), kept.stride(0), terms.stride(0));
          add(convert, by_row ? tile : tile.transposed(), by_row, sums.data());
        }
      }
      for (int64_t i = 0; i < count; ++i) sums[i] /= divisor;
      convert({reinterpret_cast<std::byte*>(sums.data()), DType::kF64, 1, count, 0, 1},
              matrix_of(y, start(1), 1, count, 0, kept.stride(1)));
    });
  }

  const matmul::Kernels& kernels_;
};

}  // namespace

std::shared_ptr<const Glue> make_glue(const matmul::Kernels& kernels) {
  return std::make_shared<CpuGlue>(kernels);
}

}  // namespace oar::cpu
