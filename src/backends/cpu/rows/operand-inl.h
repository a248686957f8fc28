// Gives a row op its operands, a panel at a time.
#if defined(OAR_CPU_ROWS_OPERAND_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_OPERAND_INL_H_
#undef OAR_CPU_ROWS_OPERAND_INL_H_
#else
#define OAR_CPU_ROWS_OPERAND_INL_H_
#endif

#include "backends/cpu/rows/sweep-inl.h"
#include "backends/cpu/simd/convert-inl.h"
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

// As a Matrix<float>, but of 16-bit elements, which a sweep widens in registers as it reads them.
template <class Element>
struct NarrowMatrix {
  using Stored = Element;

  struct Cursor {
    const uint16_t* data;
    ptrdiff_t stride;
    HWY_INLINE Vec<float> operator[](ptrdiff_t at) const {
      return Stored::load(data + at * stride);
    }
  };

  const uint16_t* data;
  ptrdiff_t line_stride;

  HWY_INLINE Cursor along(int row) const { return {data + row * line_stride, 1}; }
  HWY_INLINE Cursor across(int row) const { return {data + row, line_stride}; }
};

// An operand with a value for each element. A panel that lies in it as dense lines of T is used
// where it is; any other goes through a buffer.
template <class T>
class Operand {
 public:
  Operand(const KernelCall& call, int operand)
      : present_(operand >= 0 && call.arguments.has(operand)),
        view_(present_ ? View(*call.loop, operand) : View()),
        rows_(call.loop->count),
        classes_(call.loop->axis_size),
        may_change_(call.arguments.in_place) {}

  explicit operator bool() const { return present_; }
  DType dtype() const { return view_.dtype(); }

  Matrix<T> read(const Panel& panel) {
    if (dtype() == kDTypeOf<T>) {
      if (std::byte* data = readable(panel))
        return {reinterpret_cast<T*>(data), line_stride(panel)};
    }
    // Where the operand is broadcast, one line serves for all, and one panel for those that follow.
    Panel distinct = panel;
    if (view_.is_constant()) distinct.first_row = 0;
    if (view_.axis_stride() == 0) distinct.first_class = 0;
    const bool repeats_a_line = panel.along ? view_.is_constant() : view_.axis_stride() == 0;
    if (repeats_a_line) (panel.along ? distinct.rows : distinct.classes) = 1;
    const Matrix<T> staged = buffer_.matrix(distinct);
    if (buffer_.claim(distinct)) fill(distinct, staged);
    return {staged.data, repeats_a_line ? 0 : staged.line_stride};
  }

  // The panel where it lies, or null if that is not in dense lines of Stored. This suits a sweep
  // with so little arithmetic that a pass through the buffer would be much of its time.
  template <class Stored>
  NarrowMatrix<Stored> read_narrow(const Panel& panel) const {
    if (dtype() != (std::is_same_v<Stored, Float16> ? DType::kF16 : DType::kBF16)) return {};
    return {reinterpret_cast<const uint16_t*>(readable(panel)), line_stride(panel)};
  }

  // Calls use(read_narrow(panel)) if the operand's dtype and layout allow, and says whether it did.
  template <class Use>
  HWY_INLINE bool visit_narrow(const Panel& panel, [[maybe_unused]] Use use) const {
    if constexpr (std::is_same_v<T, float>) {
      const auto offer = [&](auto matrix) HWY_ATTR {
        if (matrix.data != nullptr) use(matrix);
        return matrix.data != nullptr;
      };
      return offer(read_narrow<BFloat16>(panel)) || offer(read_narrow<Float16>(panel));
    }
    return false;
  }

  // Where to compute a panel of output, before commit().
  Matrix<T> open(const Panel& panel) {
    T* data = writable(panel);
    return data != nullptr ? Matrix<T>{data, line_stride(panel)} : open_apart(panel);
  }
  // Never the tensor itself, which may be an input that is still needed.
  Matrix<T> open_apart(const Panel& panel) { return buffer_.matrix(panel); }

  void commit(const Panel& panel, Matrix<T> values) {
    if (values.data != open_apart(panel).data) return;
    for_each_grid(panel, values, [](const Grid& grid, int lines, int length, Matrix<T> from) {
      write_grid(from.data, from.line_stride, lines, length, grid);
    });
  }

  // Whether what is put into open() is still there after the rows' other panels.
  bool keeps_panels(const Tile& tile) const {
    return tile.has_one_panel() || writable(tile.panel(0)) != nullptr;
  }

  // For prefetching: the panel that follows, or the one in the same place in the next tile or part.
  Prefetch next_panel(const Panel& panel) const { return ahead_by(panel, panel.classes); }
  Prefetch next_tile(const Tile& tile, const Panel& panel) const {
    return ahead_by(panel, tile.own_classes());
  }

 private:
  ptrdiff_t line_stride(const Panel& panel) const {
    return panel.along ? view_.stride() : view_.axis_stride();
  }

  // The panel's first element, or null if its lines are not dense and evenly spaced.
  std::byte* dense_lines(const Panel& panel) const {
    if ((panel.along ? view_.axis_stride() : view_.stride()) != 1) return nullptr;
    const View::Run run = view_.run_at(panel.first_row, panel.first_class);
    return run.length >= panel.rows ? run.data : nullptr;
  }

  // Across rows, a sweep uses whole vectors, so the last one may reach past the tile's rows.
  static bool overhangs(const Panel& panel) {
    return !panel.along && panel.rows % Vec<T>::kLanes != 0;
  }

  T* writable(const Panel& panel) const {
    if (dtype() != kDTypeOf<T> || overhangs(panel)) return nullptr;
    return reinterpret_cast<T*>(dense_lines(panel));
  }

  std::byte* readable(const Panel& panel) const {
    return !overhangs(panel) || may_overhang(panel) ? dense_lines(panel) : nullptr;
  }

  // Whether the spare lanes would read this operand's own elements, which no thread is writing.
  // They do if each class's line is directly followed by the next line, which the last is not.
  bool may_overhang(const Panel& panel) const {
    const View::Run first = view_.run_at(0);
    if (may_change_ || first.length < Vec<T>::kLanes || view_.axis_stride() != first.length) {
      return false;
    }
    if (panel.first_class + panel.classes < classes_) return true;
    return first.length * first.repeats == rows_ && panel.first_row + first.length < rows_ &&
           view_.repeat_stride() == classes_ * first.length;
  }

  void fill(const Panel& panel, Matrix<T> staged) const {
    if (overhangs(panel)) {
      const int last_vector = panel.rows & -Vec<T>::kLanes;
      for (int c = 0; c < panel.classes; ++c)
        Vec<T>(0).store(staged.across(last_vector).address(c));
    }
    for_each_grid(panel, staged, [](const Grid& grid, int lines, int length, Matrix<T> to) {
      read_grid(grid, lines, length, to.data, to.line_stride);
    });
  }

  Prefetch ahead_by(const Panel& panel, int64_t classes) const {
    const bool wraps = panel.first_class + classes >= classes_;
    const int64_t row = std::min(panel.first_row + (wraps ? panel.rows : 0), rows_ - 1);
    const int64_t first_class = panel.first_class + classes - (wraps ? classes_ : 0);
    const auto address = reinterpret_cast<uintptr_t>(view_.run_at(row, first_class).data);
    const int64_t size = size_of(view_.dtype());
    // Short rows, or interleaved ones, are one block of memory, which may be fetched in any order.
    if (!panel.along && view_.axis_stride() == 1) return {address, size, size * panel.rows};
    if (panel.along && view_.stride() == 1) return {address, size * panel.classes, size};
    return {address, size * view_.stride(), size * view_.axis_stride()};
  }

  // Calls move(grid, lines, length, the matching part of `values`) until the panel is covered.
  template <class Move>
  void for_each_grid(const Panel& panel, Matrix<T> values, Move move) const {
    const int64_t size = size_of(dtype());
    const auto move_runs = [&](const Grid& runs, int row, int count, int rows) HWY_ATTR {
      // Many short runs make larger grids if they are taken one class at a time.
      if (!panel.along && rows < 8 && count > panel.classes) {
        for (int c = 0; c < panel.classes; ++c) {
          Grid of_class = runs;
          of_class.data += c * view_.axis_stride() * size;
          move(of_class, count, rows, {values.across(row).address(c), rows});
        }
        return;
      }
      for (int i = 0; i < count; ++i, row += rows) {
        std::byte* data = runs.data + i * runs.line_stride * size;
        if (panel.along) {
          move({data, dtype(), view_.stride(), view_.axis_stride()}, rows, panel.classes,
               {values.along(row).data, values.line_stride});
        } else {
          move({data, dtype(), view_.axis_stride(), view_.stride()}, panel.classes, rows,
               {values.across(row).data, values.line_stride});
        }
      }
    };
    view_.for_each_grid(panel.first_row, panel.rows, panel.first_class, move_runs);
  }

  PanelBuffer<T> buffer_;
  bool present_;
  View view_;
  int64_t rows_;
  int64_t classes_;
  bool may_change_;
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

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
