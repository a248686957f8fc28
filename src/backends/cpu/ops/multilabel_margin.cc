// multilabel_margin_loss and its _grad op. Each label takes one pass over a dense copy of its row.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/multilabel_margin.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#if OAR_BUILDS_TARGET
#include <atomic>

#include "backends/cpu/head/compensated_sum.h"
#include "backends/cpu/rows/row_loss-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// A task keeps three lines for each row: the values, which classes are labels, and the slopes.
constexpr int kLines = 3;
// Rows with more classes than fit a task's stack have their lines in the workspace. They are dealt
// out in this many groups at most, so that the workspace does not grow with the batch.
constexpr int64_t kMostGroups = 32;

int64_t line_length(int64_t classes) {
  return round_up(std::max<int64_t>(classes, 1), kWidestVector);
}

size_t workspace_bytes(const Arguments& arguments) {
  const int64_t classes = arguments.classes();
  if (classes <= kPanelElements) return 0;
  const int64_t groups = std::min(arguments.primary().size() / classes, kMostGroups);
  return groups * kLines * line_length(classes) * size_of(compute_type(arguments.primary().dtype));
}

// One row of the target.
struct LabelList {
  const std::byte* data;
  DType dtype;
  int64_t stride;

  HWY_INLINE int64_t operator[](int64_t i) const {
    if (dtype == DType::kI64) return reinterpret_cast<const int64_t*>(data)[i * stride];
    if (dtype == DType::kI32) return reinterpret_cast<const int32_t*>(data)[i * stride];
    return reinterpret_cast<const uint8_t*>(data)[i * stride];
  }
};

template <class T>
class MultilabelMargin {
 public:
  using V = Vec<T>;

  // `lines` has room for `most_rows`.
  MultilabelMargin(const RowLoss& op, T* lines, int most_rows)
      : op_(op),
        classes_(op.call.loop->axis_size),
        length_(line_length(classes_)),
        most_rows_(most_rows),
        has_gradient_(op.call.arguments.has(op.grad_x)),
        x_(*op.call.loop, op.x),
        target_(*op.call.loop, op.x + 1),
        gradient_(has_gradient_ ? View(*op.call.loop, op.grad_x) : x_),
        values_(lines),
        is_label_(values_ + most_rows * length_),
        slopes_(is_label_ + most_rows * length_) {}

  // Returns the rows' part of the sum, or nothing if a label is out of range.
  std::optional<double> run(int64_t first, int64_t end) {
    double sum = 0;
    while (first < end) {
      const View::Run x = x_.run_at(first);
      const View::Run target = target_.run_at(first);
      const View::Run gradient = gradient_.run_at(first);
      const auto rows = static_cast<int>(
          std::min({int64_t{most_rows_}, end - first, x.length, target.length, gradient.length}));
      PerRow<T> factors;
      PerRow<T> losses;
      op_.read_upstream(first, rows, gradient_factor(static_cast<double>(classes_)), factors);
      read_values(x.data, rows);
      // Without classes the target may be a null pointer, to which nothing may be added.
      const int64_t label_bytes = classes_ == 0 ? 0 : target_.stride() * size_of(target_.dtype());
      for (int row = 0; row < rows; ++row) {
        const LabelList labels = {target.data + row * label_bytes, target_.dtype(),
                                  target_.axis_stride()};
        const std::optional<int64_t> count = mark_labels(row, labels);
        if (!count) return std::nullopt;
        losses[row] = run_row(row, labels, *count, factors[row]);
      }
      if (has_gradient_) write_gradient(gradient.data, rows);
      sum += op_.write_losses(first, rows, losses);
      first += rows;
    }
    return sum;
  }

 private:
  // Calls move(grid, first class, classes) for pieces that are small enough for one transfer.
  template <class Move>
  void for_each_piece(const View& view, std::byte* data, Move move) const {
    for (int64_t j = 0; j < classes_; j += kPanelElements) {
      const Grid grid = {data + j * view.axis_stride() * size_of(view.dtype()), view.dtype(),
                         view.stride(), view.axis_stride()};
      move(grid, j, static_cast<int>(std::min<int64_t>(kPanelElements, classes_ - j)));
    }
  }

  void read_values(std::byte* data, int rows) {
    for (int row = 1; row <= rows; ++row) {
      std::fill_n(values_ + row * length_ - kWidestVector, kWidestVector, T{0});
    }
    for_each_piece(x_, data, [&](const Grid& grid, int64_t first, int count) HWY_ATTR {
      read_grid(grid, rows, count, values_ + first, length_);
    });
  }

  void write_gradient(std::byte* data, int rows) const {
    for_each_piece(gradient_, data, [&](const Grid& grid, int64_t first, int count) HWY_ATTR {
      write_grid(slopes_ + first, length_, rows, count, grid);
    });
  }

  // Returns the number of labels. The padding after the last class counts as labels too, so that
  // it has no terms.
  std::optional<int64_t> mark_labels(int row, const LabelList& labels) {
    T* is_label = is_label_ + row * length_;
    for (int64_t j = 0; j < classes_; j += V::kLanes) {
      const auto left = static_cast<int>(std::min<int64_t>(classes_ - j, V::kLanes));
      zero_if(V::first_lanes(left), V(1)).store(is_label + j);
      V(0).store(slopes_ + row * length_ + j);
    }
    int64_t count = 0;
    for (; count < classes_ && labels[count] != kPadding; ++count) {
      if (labels[count] < 0 || labels[count] >= classes_) return std::nullopt;
      is_label[labels[count]] = 1;
    }
    return count;
  }

  // Returns the row's loss, and leaves its gradient in its slopes.
  T run_row(int row, const LabelList& labels, int64_t count, T factor) {
    // Longer chains of additions would lose accuracy, so these parts are added in float64.
    constexpr int64_t kPart = int64_t{32} * V::kLanes;
    const T* values = values_ + row * length_;
    const T* is_label = is_label_ + row * length_;
    T* slopes = slopes_ + row * length_;
    head::CompensatedSum loss;
    for (int64_t k = 0; k < count; ++k) {
      const int64_t label = labels[k];
      const V own = values[label];
      V violations = 0;
      for (int64_t first = 0; first < classes_; first += kPart) {
        V terms = 0;
        for (int64_t j = first, end = std::min(first + kPart, classes_); j < end; j += V::kLanes) {
          const V shortfall = relu((V::load(values + j) - own) + 1);
          const V term = zero_if(V::load(is_label + j) == 1, shortfall);
          const V slope = relu_grad(V(1), term);
          terms = terms + term;
          violations = violations + slope;
          (V::load(slopes + j) + slope).store(slopes + j);
        }
        loss += RowSums<T>::of_lanes(terms);
      }
      slopes[label] -= RowSums<T>::of_lanes(violations);
    }
    for (int64_t j = 0; has_gradient_ && j < classes_; j += V::kLanes) {
      weighted(V::load(slopes + j), V(factor)).store(slopes + j);
    }
    return count == 0 ? 0 : static_cast<T>(loss.value() / static_cast<double>(classes_));
  }

  const RowLoss& op_;
  int64_t classes_;
  int64_t length_;
  int most_rows_;
  bool has_gradient_;
  View x_;
  View target_;
  View gradient_;
  T* values_;
  T* is_label_;
  T* slopes_;
};

template <class T>
oar_status multilabel_margin_loss(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const RowLoss op(call);
  const int64_t rows = call.loop->count;
  const int64_t length = line_length(call.loop->axis_size);
  const bool is_long = length > kPanelElements;
  const int64_t group = is_long ? std::max<int64_t>(ceil_div(rows, kMostGroups), 1)
                                : std::min<int64_t>(kPanelElements / length, kMaxTileRows);
  std::atomic<bool> failed = false;
  const Work work = {ceil_div(rows, group), group * length, Subnormals::kKeep};
  const double sum = sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Buffer<T, kLines * kPanelElements> stack;
    T* lines = is_long ? reinterpret_cast<T*>(call.workspace.data()) + begin * kLines * length
                       : stack.data();
    MultilabelMargin<T> worker(op, lines, is_long ? 1 : static_cast<int>(group));
    const std::optional<double> part = worker.run(begin * group, std::min(end * group, rows));
    if (!part) failed = true;
    return part.value_or(0);
  });
  return failed ? OAR_OUT_OF_RANGE : op.finish(sum);
}

void add_multilabel_margin(std::vector<Kernel>& kernels) {
  const size_t first = kernels.size();
  for (const char* op : {"multilabel_margin_loss", "multilabel_margin_loss_grad"}) {
    add_rows(kernels, op, multilabel_margin_loss<float>, multilabel_margin_loss<double>);
  }
  for (Kernel& kernel : std::span(kernels).subspan(first)) kernel.workspace_bytes = workspace_bytes;
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kMultilabelMargin = OAR_FOR_EACH_TARGET(add_multilabel_margin);
}
#endif
