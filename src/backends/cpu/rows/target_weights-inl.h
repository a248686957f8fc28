// A class's target weight is the factor of its -log p in a cross-entropy. For class weights w, a
// target q and smoothing e over C classes, it is a = w ((1 - e) q + e / C). It has two parts: a
// label's, which is one number for each row, and a dense part, from soft targets or from smoothing.
#if defined(OAR_CPU_ROWS_TARGET_WEIGHTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_TARGET_WEIGHTS_INL_H_
#undef OAR_CPU_ROWS_TARGET_WEIGHTS_INL_H_
#else
#define OAR_CPU_ROWS_TARGET_WEIGHTS_INL_H_
#endif

#include <atomic>
#include <optional>

#include "backends/cpu/reduction.h"
#include "backends/cpu/rows/rows-inl.h"
#include "backends/cpu/simd/sum-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

struct TargetOperands {
  int target;
  int weight;
  // For a shard of the classes: where it starts, and how many all shards have together.
  int64_t first_class = 0;
  int64_t total_classes = 0;

  int64_t all_classes(const KernelCall& call) const {
    return std::max(total_classes, call.loop->axis_size);
  }
};

inline Grid weights_from(const KernelCall& call, int operand, int64_t first_class) {
  const Tensor& weight = call.arguments[operand];
  return {weight.data + first_class * weight.strides[0] * size_of(weight.dtype), weight.dtype, 0,
          weight.strides[0]};
}

// The labels of up to kMaxTileRows rows.
template <class T>
class Labels {
 public:
  Labels(const KernelCall& call, TargetOperands operands)
      : call_(call),
        view_(*call.loop, operands.target),
        weight_(call.arguments.has(operands.weight) ? operands.weight : -1),
        ignore_index_(
            call.arguments.op.options.read(Shared::kIgnoreIndex, call.arguments.option_values, -1)),
        first_class_(operands.first_class),
        all_classes_(operands.all_classes(call)) {}

  // Returns false if a label is out of range.
  bool read(int64_t first_row, int rows) {
    read_labels(view_, first_row, rows, classes_.data());
    const auto limit = static_cast<uint64_t>(all_classes_);
    const int64_t ignore_index = ignore_index_;
    int64_t kept_rows = 0;
    int64_t faults = 0;
    T* flags = kept.padded_for(rows);
    for (int row = 0; row < rows; ++row) {
      const int64_t label = classes_[row];
      const int64_t keep = label != ignore_index ? 1 : 0;
      faults += keep & (static_cast<uint64_t>(label) >= limit ? 1 : 0);
      kept_rows += keep;
      classes_[row] = label | (keep - 1);
      flags[row] = static_cast<T>(static_cast<int32_t>(keep));
    }
    kept_rows_ = static_cast<int>(kept_rows);
    const bool may_ignore = call_.arguments.op.options.has(Shared::kIgnoreIndex);
    if (faults != 0 || (kept_rows != rows && !may_ignore)) return false;
    if (is_shard()) keep_own_labels(rows);
    if (weight_ >= 0) {
      read_indexed(weights_from(call_, weight_, 0), classes_.data(), rows,
                   weights_.padded_for(rows));
    }
    return true;
  }

  int kept_rows() const { return kept_rows_; }
  // Each row's class and its weight: -1 and 0 if the row is ignored, or another shard has its
  // class.
  int64_t at(int row) const { return classes_[row]; }
  const PerRow<T>& weights() const { return weight_ >= 0 || is_shard() ? weights_ : kept; }

  // As weights(), but 0 where another part of the row has the label. It may fill `scratch`.
  const PerRow<T>& weights_in(const Tile& tile, PerRow<T>& scratch) const {
    if (tile.is_whole()) return weights();
    T* own = scratch.padded_for(tile.rows());
    for (int row = 0; row < tile.rows(); ++row) {
      const int64_t at = classes_[row] - tile.first_class();
      own[row] = at >= 0 && at < tile.own_classes() ? weights()[row] : 0;
    }
    return scratch;
  }

  // Calls visit(row, element) for each label that falls in the panel.
  template <class Visit>
  HWY_INLINE void for_each_in(const Panel& panel, Matrix<T> values, Visit visit) const {
    const ptrdiff_t row_stride = panel.along ? values.line_stride : 1;
    const ptrdiff_t class_stride = panel.along ? 1 : values.line_stride;
    const int rows = panel.rows;
    const int64_t first = panel.first_class;
    const auto count = static_cast<uint64_t>(panel.classes);
    for (int row = 0; row < rows; ++row) {
      const int64_t at = classes_[row] - first;
      if (static_cast<uint64_t>(at) < count)
        visit(row, values.data[row * row_stride + at * class_stride]);
    }
  }

  PerRow<T> kept;  // 1, or 0 for an ignored row

 private:
  bool is_shard() const { return all_classes_ != call_.loop->axis_size; }

  void keep_own_labels(int rows) {
    T* weights = weights_.padded_for(rows);
    for (int row = 0; row < rows; ++row) {
      const int64_t own = classes_[row] - first_class_;
      classes_[row] = own >= 0 && own < call_.loop->axis_size ? own : -1;
      weights[row] = classes_[row] >= 0 ? 1 : 0;
    }
  }

  Buffer<int64_t, kMaxTileRows> classes_;
  PerRow<T> weights_;
  const KernelCall& call_;
  View view_;
  int weight_;
  int64_t ignore_index_;
  int64_t first_class_;
  int64_t all_classes_;
  int kept_rows_ = 0;
};

struct KeptRows {
  double weight;  // the sum of their class weights
  double count;
};

// Returns nothing if a label is out of range. Running this first also means that a call fails
// before it has written anything.
template <class T>
std::optional<KeptRows> find_kept_rows(const KernelCall& call, TargetOperands operands) {
  const int64_t rows = call.loop->count;
  const Work work = {ceil_div(rows, kMaxTileRows), kMaxTileRows / 2, Subnormals::kKeep};
  std::atomic<bool> in_range = true;
  std::atomic<int64_t> kept = 0;
  const double sum = sum_over_tasks(call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Labels<T> labels(call, operands);
    double part = 0;
    int64_t part_kept = 0;
    for (int64_t first = begin * kMaxTileRows; first < end * kMaxTileRows; first += kMaxTileRows) {
      const auto count = static_cast<int>(std::min<int64_t>(kMaxTileRows, rows - first));
      if (!labels.read(first, count)) {
        in_range = false;
        break;
      }
      part += sum_of(labels.weights().data(), count);
      part_kept += labels.kept_rows();
    }
    kept += part_kept;
    return part;
  });
  return in_range ? std::optional(KeptRows{sum, static_cast<double>(kept)}) : std::nullopt;
}

template <class T>
class DenseTargetWeights {
 public:
  using V = Vec<T>;

  // Only soft targets use `buffer`.
  DenseTargetWeights(const KernelCall& call, TargetOperands operands, double smoothing,
                     PanelBuffer<T>& buffer)
      : call_(call),
        soft_(call, is_float(call.arguments[operands.target].dtype) ? operands.target : -1),
        buffer_(buffer),
        weight_(call.arguments.has(operands.weight) ? operands.weight : -1),
        smoothing_(smoothing),
        all_classes_(static_cast<double>(std::max<int64_t>(operands.all_classes(call), 1))) {}

  bool is_soft() const { return static_cast<bool>(soft_); }
  bool exist() const { return is_soft() || smoothing_ != 0; }
  // Otherwise known_sum() is their sum.
  bool need_summing() const { return is_soft() || (weight_ >= 0 && smoothing_ != 0); }

  double known_sum(const Tile& tile) const {
    return smoothing_ * (static_cast<double>(tile.own_classes()) / all_classes_);
  }

  double smoothing() const { return smoothing_; }
  double smoothing_per_class() const { return smoothing_ / all_classes_; }

  // Calls `use` with the panel's target weights, as a Matrix or as a PerClass.
  template <class Use>
  HWY_INLINE void visit(const Panel& panel, Use use) {
    if (is_soft()) {
      use(soft_weights(panel));
    } else {
      use(smoothing_weights(panel));
    }
  }

  // `factor` must be the same at every call.
  PerClass<T> scaled_weights(const Panel& panel, double factor) {
    const int64_t first = weight_ >= 0 ? panel.first_class : 0;
    if (first != first_weight_ || panel.classes > weight_count_) {
      first_weight_ = first;
      weight_count_ = panel.classes;
      if (weight_ >= 0) {
        read_grid(weights_from(call_, weight_, first), 1, panel.classes, weights_.data(), 0);
        for (int c = 0; c < panel.classes; ++c) weights_[c] *= static_cast<T>(factor);
      } else {
        std::fill_n(weights_.data(), panel.classes, static_cast<T>(factor));
      }
    }
    return {weights_.data()};
  }

  PerClass<T> smoothing_weights(const Panel& panel) {
    return scaled_weights(panel, smoothing_per_class());
  }

  Matrix<T> soft_weights(const Panel& panel) {
    if (weight_ < 0 && smoothing_ == 0) return soft_.read(panel);
    const Matrix<T> target_weights = buffer_.matrix(panel);
    if (buffer_.claim(panel)) {
      map(
          panel, target_weights,
          [keep = V(1 - smoothing_), spread = V(smoothing_per_class())](V q, V w)
              OAR_LAMBDA { return w * mul_add(q, keep, spread); },
          soft_.read(panel), scaled_weights(panel, 1));
    }
    return target_weights;
  }

 private:
  const KernelCall& call_;
  Operand<T> soft_;
  PanelBuffer<T>& buffer_;
  Buffer<T, kPanelElements + kPanelSlack> weights_;
  int64_t first_weight_ = -1;
  int weight_count_ = 0;
  int weight_;
  double smoothing_;
  double all_classes_;
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
