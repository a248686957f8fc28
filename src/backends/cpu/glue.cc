// A graph's glue. The head's engine does its products and conversions, and what remains waits on
// memory, so this file has no vector code of its own.
#include "backends/cpu/glue.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "backends/cpu/head/engine.h"
#include "backends/cpu/tasks.h"

namespace oar::cpu {
namespace {

using head::Engine;
using head::MatrixView;

constexpr int64_t kTile = 2048;  // elements

// Dimensions that several tensors share, merged where they are adjacent in all of them. The last
// is a line, and the rest are numbered in row-major order.
template <size_t kTensors>
class Merged {
 public:
  template <class Keep>
  Merged(const std::array<const Tensor*, kTensors>& tensors, const Keep& keep) {
    for (int d = 0; d < tensors[0]->rank(); ++d) {
      const int64_t size = tensors[0]->shape[d];
      if (!keep(d) || size == 1) continue;
      const int last = sizes_.size() - 1;
      bool adjacent = last >= 0;
      for (size_t t = 0; adjacent && t < kTensors; ++t) {
        adjacent = strides_[t][last] == tensors[t]->strides[d] * size;
      }
      adjacent ? void(sizes_[last] *= size) : sizes_.push_back(size);
      for (size_t t = 0; t < kTensors; ++t) {
        const int64_t stride = tensors[t]->strides[d];
        adjacent ? void(strides_[t][last] = stride) : strides_[t].push_back(stride);
      }
    }
  }

  int64_t length() const { return sizes_.size() > 0 ? sizes_[sizes_.size() - 1] : 1; }
  int64_t stride(size_t t) const { return sizes_.size() > 0 ? strides_[t][sizes_.size() - 1] : 0; }
  int64_t lines() const { return Dims(sizes_.data(), std::max(sizes_.size() - 1, 0)).product(); }

  // In elements, of a line's start.
  int64_t offset(size_t t, int64_t line) const {
    int64_t offset = 0;
    for (int d = sizes_.size() - 2; d >= 0; --d) {
      offset += line % sizes_[d] * strides_[t][d];
      line /= sizes_[d];
    }
    return offset;
  }

  // Removes the last dimension.
  Merged outer() const {
    Merged rest = *this;
    const int rank = std::max(sizes_.size() - 1, 0);
    rest.sizes_.assign(sizes_.data(), rank);
    return rest;
  }

 private:
  Dims sizes_;
  std::array<Dims, kTensors> strides_;
};

MatrixView matrix_of(const Tensor& tensor, int64_t offset, int64_t rows, int64_t columns,
                     int64_t row_stride, int64_t column_stride) {
  std::byte* data = tensor.data != nullptr ? tensor.data + offset * size_of(tensor.dtype) : nullptr;
  return {data, tensor.dtype, rows, columns, row_stride, column_stride};
}

template <class Body>
void in_parallel(const oar_executor& executor, int64_t units, int64_t elements, const Body& body) {
  constexpr int64_t kElementsPerCost = 4;
  const Work work = {units, elements / kElementsPerCost, Subnormals::kKeep};
  sum_over_tasks(executor, work, [&](int64_t begin, int64_t end) {
    for (int64_t unit = begin; unit < end; ++unit) body(unit);
    return 0.0;
  });
}

// Covers tensors of one shape with visit(a tile of each), in parallel.
template <size_t kTensors, class Visit>
void for_each_tile(const oar_executor& executor, const std::array<const Tensor*, kTensors>& tensors,
                   const Visit& visit) {
  if (tensors[0]->size() == 0) return;
  const Merged<kTensors> inner(tensors, [](int /*d*/) { return true; });
  const Merged<kTensors> outer = inner.outer();
  // Where a tensor lies across the lines, square tiles use whole cache lines of it.
  bool across = false;
  for (size_t t = 0; t < kTensors; ++t) across |= outer.stride(t) == 1 && inner.stride(t) > 1;
  const int64_t width = std::min(inner.length(), across ? 64 : kTile);
  const int64_t height = std::min(outer.length(), kTile / width);
  const int64_t wide = ceil_div(inner.length(), width);
  const int64_t high = ceil_div(outer.length(), height);
  in_parallel(executor, outer.lines() * high * wide, width * height, [&](int64_t unit) {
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

// A tile as dense rows of T: where it lies if it is so, and else on the stack.
template <class T>
class Staged {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the buffer is written before it is read
  Staged(const Engine& engine, const MatrixView& tile)
      : engine_(engine),
        tile_(tile),
        in_place_(tile.dtype == engine.dtype && (tile.columns == 1 || tile.column_stride == 1) &&
                  (tile.rows == 1 || tile.row_stride == tile.columns)) {}

  T* data() { return in_place_ ? reinterpret_cast<T*>(tile_.data) : buffer_.data(); }
  const T* read() {
    if (!in_place_) engine_.copy(tile_, view());
    return data();
  }
  void write() {
    if (!in_place_) engine_.copy(view(), tile_);
  }

 private:
  MatrixView view() {
    auto* bytes = reinterpret_cast<std::byte*>(buffer_.data());
    return {bytes, engine_.dtype, tile_.rows, tile_.columns, tile_.columns, 1};
  }

  const Engine& engine_;
  const MatrixView& tile_;
  bool in_place_;
  std::array<T, kTile> buffer_;
};

template <class T>
void combine_tiles(const Engine& engine, Arithmetic arithmetic,
                   const std::array<MatrixView, 3>& tiles) {
  Staged<T> left(engine, tiles[0]);
  Staged<T> right(engine, tiles[1]);
  Staged<T> result(engine, tiles[2]);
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
void accumulate(const Engine& engine, const MatrixView& tile, bool by_row, double* sums) {
  Staged<T> staged(engine, tile);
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
  explicit CpuGlue(std::string_view provider)
      : engine_for_(head::kEngines[std::ranges::find(kTargets, provider, &Target::name) -
                                   kTargets.begin()]) {}

  void multiply(const oar_executor& executor, const Tensor& a, const Tensor& b, const Tensor& y,
                std::byte* workspace, head::Store store) const {
    if (y.size() == 0) return;
    const Engine& engine = engine_for_(y.dtype);
    const int last = y.rank() - 1;
    const Merged<2> rows({&a, &y}, [&](int d) { return d != last; });
    const MatrixView right = matrix_of(b, 0, b.shape[0], b.shape[1], b.strides[0], b.strides[1]);
    for (int64_t column = 0; column < right.columns; column += kPanelColumns) {
      const int64_t width = std::min(kPanelColumns, right.columns - column);
      // Once even without depth, to store the zeros.
      for (int64_t k = 0; k == 0 || k < right.rows; k += kPanelDepth) {
        const int64_t depth = std::min(kPanelDepth, right.rows - k);
        const MatrixView panel = pack(
            engine, executor, right.row_range(k, depth).column_range(column, width), workspace);
        for (int64_t line = 0; line < rows.lines(); ++line) {
          const MatrixView left = matrix_of(a, rows.offset(0, line) + k * a.strides[last],
                                            rows.length(), depth, rows.stride(0), a.strides[last]);
          const MatrixView result =
              matrix_of(y, rows.offset(1, line) + column * y.strides[last], rows.length(), width,
                        rows.stride(1), y.strides[last]);
          MatrixView sums = result;
          sums.column_stride = 1;
          if (needs_sums(y)) {
            const int64_t before = line * rows.length() * width * size_of(engine.dtype);
            sums = {workspace + panel_bytes(b, y) + before,
                    engine.dtype,
                    rows.length(),
                    width,
                    width,
                    1};
          }
          engine.multiply(executor, left, panel, sums, k == 0 ? store : head::Store::kAdd);
          if (!needs_sums(y) || k + depth < right.rows) continue;
          in_parallel(executor, rows.length(), width, [&](int64_t row) {
            engine.copy(sums.row_range(row, 1), result.row_range(row, 1));
          });
        }
      }
    }
  }

 private:
  // The part of b that is packed at a time.
  static constexpr int64_t kPanelDepth = 1024;
  static constexpr int64_t kPanelColumns = 512;

  void copy(const oar_executor& executor, const Tensor& from, const Tensor& to) const override {
    const Engine& engine = engine_for_(to.dtype);
    const int64_t size = size_of(to.dtype);
    for_each_tile<2>(executor, {&from, &to}, [&](const std::array<MatrixView, 2>& tiles) {
      const auto& [source, target] = tiles;
      // By way of float32, a float64 or a large integer would be rounded twice.
      const bool twice = size == 2 && size_of(from.dtype) >= 4 && from.dtype != DType::kF32;
      if (is_float(to.dtype) && !twice) return engine.copy(source, target);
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
    const Engine& engine = engine_for_(y.dtype);
    const auto kernel = y.dtype == DType::kF64 ? combine_tiles<double> : combine_tiles<float>;
    for_each_tile<3>(executor, {&a, &b, &y}, [&](const std::array<MatrixView, 3>& tiles) {
      kernel(engine, arithmetic, tiles);
    });
  }

  void sum(const oar_executor& executor, const Tensor& x, std::span<const int64_t> axes,
           double divisor, const Tensor& y) const override {
    constexpr int64_t kMostSums = 256;  // in one task
    const Engine& engine = engine_for_(y.dtype);
    const auto add = y.dtype == DType::kF64 ? accumulate<double> : accumulate<float>;
    const auto summed = [&](int d) { return std::ranges::binary_search(axes, d); };
    const Merged<2> kept({&x, &y}, std::not_fn(summed));
    const Merged<1> terms({&x}, summed);
    // Tiles run along whichever lies closer in memory.
    const bool by_row = kept.length() == 1 || std::abs(terms.stride(0)) < std::abs(kept.stride(0));
    const int64_t line = std::clamp<int64_t>(terms.length(), 1, kTile);
    const int64_t group = std::clamp<int64_t>(by_row ? kTile / line : kept.length(), 1, kMostSums);
    const int64_t groups = ceil_div(kept.length(), group);
    const int64_t elements = group * terms.lines() * terms.length();
    in_parallel(executor, kept.lines() * groups, elements, [&](int64_t unit) {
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
          add(engine, by_row ? tile : tile.transposed(), by_row, sums.data());
        }
      }
      for (int64_t i = 0; i < count; ++i) sums[i] /= divisor;
      engine.copy({reinterpret_cast<std::byte*>(sums.data()), DType::kF64, 1, count, 0, 1},
                  matrix_of(y, start(1), 1, count, 0, kept.stride(1)));
    });
  }

  // The engine adds into dense rows of its own type. Any other result is summed in the workspace.
  static bool needs_sums(const Tensor& y) {
    const int last = y.rank() - 1;
    return y.dtype != compute_type(y.dtype) || (y.shape[last] > 1 && y.strides[last] != 1);
  }

  int64_t panel_bytes(const Tensor& b, const Tensor& y) const {
    const Engine& engine = engine_for_(y.dtype);
    const int64_t columns = round_up(std::min(b.shape[1], kPanelColumns), engine.strip);
    return round_up(
        std::clamp<int64_t>(b.shape[0], 1, kPanelDepth) * columns * size_of(engine.dtype),
        kWorkspaceAlignment);
  }

  size_t product_bytes(const Tensor& b, const Tensor& y) const override {
    if (y.size() == 0) return 0;
    const int64_t sums = y.size() / b.shape[1] * std::min(b.shape[1], kPanelColumns);
    return panel_bytes(b, y) + (needs_sums(y) ? sums * size_of(compute_type(y.dtype)) : 0);
  }

  void multiply(const oar_executor& executor, const Tensor& a, const Tensor& b, const Tensor& y,
                std::byte* workspace) const override {
    multiply(executor, a, b, y, workspace, head::Store::kOverwrite);
  }

  // Into strips, the last of which is filled up with zeros.
  static MatrixView pack(const Engine& engine, const oar_executor& executor, const MatrixView& from,
                         std::byte* to) {
    const int64_t strip = engine.strip;
    const MatrixView panel = {to, engine.dtype, from.rows,        from.columns, strip,
                              1,  strip,        from.rows * strip};
    in_parallel(executor, ceil_div(from.columns, strip), from.rows * strip, [&](int64_t unit) {
      const int64_t first = unit * strip;
      const int64_t count = std::min(strip, from.columns - first);
      if (count < strip)
        std::memset(panel.at(0, first), 0, from.rows * strip * size_of(panel.dtype));
      engine.copy(from.column_range(first, count), panel.column_range(first, count));
    });
    return panel;
  }

  const Engine& (*engine_for_)(DType);
};

}  // namespace

std::unique_ptr<Glue> glue(std::string_view provider) {
  return std::make_unique<CpuGlue>(provider);
}

void add_product(std::string_view provider, const oar_executor& executor, const Tensor& a,
                 const Tensor& b, const Tensor& y, std::byte* workspace) {
  CpuGlue(provider).multiply(executor, a, b, y, workspace, head::Store::kAdd);
}

}  // namespace oar::cpu
