// Gives a row op its operands, a panel at a time, and runs it over all tiles.
#if defined(OAR_CPU_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_INL_H_
#undef OAR_CPU_ROWS_INL_H_
#else
#define OAR_CPU_ROWS_INL_H_
#endif

#include "backends/cpu/rows/sweep-inl.h"
#include "backends/cpu/tasks.h"
#include "runtime/backend.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

static_assert(kPanelElements + kPanelSlack <= kMaxTransfer);

// Room for one panel, which remembers the panel that it holds.
template <class T>
class PanelBuffer {
 public:
  Matrix<T> matrix(const Panel& panel) { return {values_.data(), panel.line_stride}; }

  // Whether the caller must now fill it.
  bool claim(const Panel& panel) {
    if (panel == held_) return false;
    held_ = panel;
    return true;
  }

 private:
  Buffer<T, kPanelElements + kPanelSlack> values_;
  Panel held_ = {};
};

// An operand with a value for each element. A panel that lies in it as dense rows of T is used
// where it is; any other goes through a buffer.
template <class T>
class Operand {
 public:
  Operand(const KernelCall& call, int operand)
      : present_(operand >= 0 && call.arguments.has(operand)),
        view_(present_ ? View(*call.loop, operand) : View()),
        rows_(call.loop->count),
        classes_(call.loop->axis_size) {}

  explicit operator bool() const { return present_; }
  DType dtype() const { return view_.dtype(); }

  Matrix<T> read(const Panel& panel) {
    if (const Matrix<T> direct = in_place(panel); direct.data != nullptr) return direct;
    const Matrix<T> staged = buffer_.matrix(panel);
    if (!buffer_.claim(panel)) return staged;
    if (const int spare = panel.rows % Vec<T>::kLanes; spare != 0 && !panel.along) {
      for (int c = 0; c < panel.classes; ++c) {
        Vec<T>(0).store(staged.across(panel.rows - spare).address(c));
      }
    }
    for_each_grid(panel, staged, [&](const Grid& grid, int lines, int length, T* values) {
      read_grid(grid, lines, length, values, staged.line_stride);
    });
    return staged;
  }

  // Where to compute a panel of output, before commit().
  Matrix<T> open(const Panel& panel) {
    const Matrix<T> direct = in_place(panel);
    return direct.data != nullptr ? direct : open_apart(panel);
  }
  // Never the tensor itself, which may be an input that is still needed.
  Matrix<T> open_apart(const Panel& panel) { return buffer_.matrix(panel); }

  void commit(const Panel& panel, Matrix<T> values) {
    if (values.data != open_apart(panel).data) return;
    for_each_grid(panel, values, [&](const Grid& grid, int lines, int length, T* from) {
      write_grid(from, values.line_stride, lines, length, grid);
    });
  }

  // Whether what is put into open() is still there after the tile's other panels.
  bool keeps_panels(const Tile& tile) const {
    return tile.has_one_panel() || in_place(tile.panel(0)).data != nullptr;
  }

  // For prefetching: the panel that follows, or the same classes of the next tile.
  Prefetch next_panel(const Panel& panel) const {
    const int64_t next_class = panel.first_class + panel.classes;
    return next_class < classes_ ? ahead_at(panel, panel.first_row, next_class)
                                 : ahead_at(panel, panel.first_row + panel.rows, 0);
  }
  Prefetch next_tile(const Panel& panel) const {
    return ahead_at(panel, panel.first_row + panel.rows, panel.first_class);
  }

 private:
  Matrix<T> in_place(const Panel& panel) const {
    if (!panel.along || view_.dtype() != kDTypeOf<T> || view_.axis_stride() != 1) return {};
    const View::Run run = view_.run_at(panel.first_row, panel.first_class);
    return {run.length >= panel.rows ? reinterpret_cast<T*>(run.data) : nullptr, view_.stride()};
  }

  Prefetch ahead_at(const Panel& panel, int64_t row, int64_t first_class) const {
    const auto address =
        reinterpret_cast<uintptr_t>(view_.run_at(std::min(row, rows_ - 1), first_class).data);
    const int64_t size = size_of(view_.dtype());
    // Short rows are one block of memory, which may be fetched in any order.
    if (!panel.along && view_.axis_stride() == 1) return {address, size, size * panel.rows};
    return {address, size * view_.stride(), size * view_.axis_stride()};
  }

  template <class Move>
  void for_each_grid(const Panel& panel, Matrix<T> values, Move move) const {
    for (int row = 0; row < panel.rows;) {
      const View::Run run = view_.run_at(panel.first_row + row, panel.first_class);
      const auto rows = static_cast<int>(std::min<int64_t>(run.length, panel.rows - row));
      if (panel.along) {
        move({run.data, dtype(), view_.stride(), view_.axis_stride()}, rows, panel.classes,
             values.along(row).data);
      } else {
        move({run.data, dtype(), view_.axis_stride(), view_.stride()}, panel.classes, rows,
             values.across(row).data);
      }
      row += rows;
    }
  }

  PanelBuffer<T> buffer_;
  bool present_;
  View view_;
  int64_t rows_;
  int64_t classes_;
};

// For operands with a value for each row. `index` picks one of several row statistics.
template <class T>
void read_rows(const KernelCall& call, int operand, const Tile& tile, PerRow<T>& to,
               int index = 0) {
  read_points(View(*call.loop, operand), tile.first_row(), tile.rows(), to.padded_for(tile.rows()),
              index);
}

template <class T>
void write_rows(const PerRow<T>& from, const KernelCall& call, int operand, const Tile& tile,
                int index = 0) {
  write_points(from.data(), tile.first_row(), tile.rows(), View(*call.loop, operand), index);
}

// Each task makes a Worker<T> from `arguments` and calls it on its tiles. Returns the sum of what
// the calls return.
template <class Worker, class... WorkerArguments>
double sum_over_tiles(const KernelCall& call, const WorkerArguments&... arguments) {
  const Tiling tiling(*call.loop);
  const Work work = {tiling.tiles(), tiling.tile_elements(), Subnormals::kMayFlush};
  return sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Worker worker(call, arguments...);
    double sum = 0;
    for (int64_t index = begin; index < end; ++index) {
      if constexpr (std::is_void_v<decltype(worker(tiling.tile(index)))>) {
        worker(tiling.tile(index));
      } else {
        sum += worker(tiling.tile(index));
      }
    }
    return sum;
  });
}

inline void add_rows(std::vector<Kernel>& kernels, std::string_view op, KernelFunction for_float,
                     KernelFunction for_double) {
  for (const DType dtype : kFloatTypes) {
    for (const LoopShape shape : {LoopShape::kRows, LoopShape::kColumns}) {
      kernels.push_back({op, dtype, shape, dtype == DType::kF64 ? for_double : for_float});
    }
  }
}

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
