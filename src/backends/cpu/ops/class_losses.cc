// The losses of rows along a class axis, other than cross-entropy. Each serves its _grad op too.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/class_losses.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#include <oarlock/losses.h>
#if OAR_BUILDS_TARGET
#include <atomic>
#include <cmath>

#include "backends/cpu/rows/row_loss-inl.h"
#include "layout/overlap.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

#include "formulas/losses/loss_catalogue.inc"

namespace {

// Sets each row to -weighted(weight, value), which is 0 and never -0 for a weight of 0.
template <class T>
void weigh_and_negate(int rows, const PerRow<T>& weights, PerRow<T>& values) {
  values.set(
      rows, [](Vec<T> weight, Vec<T> value) OAR_LAMBDA { return 0 - weighted(weight, value); },
      weights, values);
}

// Returns the sum of the losses, if they are reduced. This and the next function stop at a label
// that is out of range, and set `failed`.
template <class T>
double find_nll_losses(const RowLoss& op, std::atomic<bool>& failed) {
  const int64_t count = op.call.loop->count;
  const Work work = {ceil_div(count, kMaxTileRows), int64_t{2} * kMaxTileRows, Subnormals::kKeep};
  return sum_over_tasks(op.call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Labels<T> labels(op.call, op.target);
    double sum = 0;
    for (int64_t first = begin * kMaxTileRows; first < end * kMaxTileRows; first += kMaxTileRows) {
      const auto rows = static_cast<int>(std::min<int64_t>(kMaxTileRows, count - first));
      if (!labels.read(first, rows)) {
        failed = true;
        break;
      }
      PerRow<T> values;
      LabelledRows<T>(op.call, op.x, first, rows).read(labels, values);
      weigh_and_negate(rows, labels.weights(), values);
      sum += op.write_losses(first, rows, values);
    }
    return sum;
  });
}

// Where rows lie side by side, a piece of rows is a short strip of each class, and those are slow
// to clear. With many classes the labels' elements are few, and need not find the zeros in the
// cache. So a gradient without gaps is then cleared first, as one range. Returns whether it was.
bool clear_as_one_range(const RowLoss& op) {
  constexpr int64_t kFewestClasses = 256;
  constexpr int64_t kPieceBytes = 65536;
  const Loop& loop = *op.call.loop;
  if (loop.operands[op.grad_x].axis_stride == 1 || loop.axis_size < kFewestClasses ||
      loop.count <= kMaxTileRows) {
    return false;
  }
  const Tensor& gradient = op.call.arguments[op.grad_x];
  const std::span<std::byte> memory = bytes_touched(gradient);
  const int64_t bytes = std::ssize(memory);
  if (bytes != gradient.size() * size_of(gradient.dtype)) return false;
  const bool is_large = bytes >= cache_bytes() / 2;
  for_each_in_parallel(
      op.call.executor, ceil_div(bytes, kPieceBytes), kPieceBytes / 4, [&](int64_t piece) HWY_ATTR {
        const int64_t first = piece * kPieceBytes;
        clear_bytes(&memory[first], std::min(kPieceBytes, bytes - first), is_large);
      });
  return true;
}

// Nearly all of this work is in writing zeros. Long runs of them are the quickest, but must leave
// enough pieces for the threads. So a piece is several short rows, or a part of a long one.
template <class T>
void write_nll_gradient(const RowLoss& op, std::atomic<bool>& failed) {
  constexpr int64_t kPieceElements = 32768;
  const Loop& loop = *op.call.loop;
  const int64_t classes = loop.axis_size;
  if (loop.count == 0 || classes == 0) return;
  const int64_t most_rows = loop.operands[op.grad_x].axis_stride == 1
                                ? std::clamp<int64_t>(kPieceElements / classes, 1, kMaxTileRows)
                                : kMaxTileRows;
  const int64_t step = std::min(most_rows, loop.count);
  const bool is_clear = clear_as_one_range(op);
  const int64_t width = is_clear ? classes : std::min(classes, 2 * kPieceElements / step);
  const int64_t parts = ceil_div(classes, width);
  const int64_t row_cost = is_clear ? 4 : 1 + width / 8;
  const Work work = {ceil_div(loop.count, step) * parts, step * row_cost, Subnormals::kKeep};
  sum_over_tasks(op.call.executor, work, [&](int64_t begin, int64_t end) HWY_ATTR {
    Labels<T> labels(op.call, op.target);
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t first = piece / parts * step;
      const int64_t first_class = piece % parts * width;
      const auto rows = static_cast<int>(std::min(step, loop.count - first));
      if (!labels.read(first, rows)) {
        failed = true;
        break;
      }
      PerRow<T> values;
      op.read_upstream(first, rows, 1, values);
      weigh_and_negate(rows, labels.weights(), values);
      const LabelledRows<T> gradient(op.call, op.grad_x, first, rows,
                                     {first_class, std::min(width, classes - first_class)});
      if (!is_clear) gradient.zero();
      gradient.write(labels, values);
    }
    return 0.0;
  });
}

template <class T>
oar_status nll_loss(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  RowLoss op(call);
  // Reading the labels is much of the work, so they get a pass of their own only where it is
  // needed.
  if (op.is_mean() || call.loop->axis_size == 0) {
    const std::optional<KeptRows> kept = find_kept_rows<T>(call, op.target);
    if (!kept) return OAR_OUT_OF_RANGE;
    if (op.is_mean()) {
      const double given = call.arguments.options<oar_nll_loss_options>().divisor;
      op.divisor = given != 0 ? given : kept->weight;
      if (call.arguments.has(op.x + 3)) op.divisor = scalar_of(call.arguments[op.x + 3]);
    }
  }
  std::atomic<bool> failed = false;
  if (call.arguments.has(op.grad_x)) write_nll_gradient<T>(op, failed);
  const double sum = op.is_forward ? find_nll_losses<T>(op, failed) : 0;
  return failed ? OAR_OUT_OF_RANGE : op.finish(sum);
}

template <class T>
class MultiMargin {
 public:
  using V = Vec<T>;

  MultiMargin(const KernelCall& call, const RowLoss& op)
      : op_(op),
        options_(call.arguments.options<oar_multi_margin_loss_options>()),
        labels_(call, op.target),
        x_(call, op.x),
        gradient_(call, op.grad_x) {
    const auto count = static_cast<int>(std::min<int64_t>(call.loop->axis_size, kMaxTransfer));
    for (int j = 0; j < count; ++j) classes_[j] = static_cast<T>(j);
  }

  // This writes the gradient too, but for the label's own class.
  void measure(const Tile& tile) {
    start(tile);
    PerRow<T> own;
    LabelledRows<T>(op_.call, op_.x, tile.first_row(), tile.rows()).read(labels_, own);
    RowSums<T, 2> sums(tile);
    for (const Panel panel : tile) sweep(panel, own, sums);
    sums.copy_to(terms_, tile.rows(), 0);
    sums.copy_to(slopes_, tile.rows(), 1);
  }

  RowStats stats_of(int row) const { return {.others = terms_[row], .exp_upstream = slopes_[row]}; }
  void adopt(const Tile& tile, const MergedStats& stats) {
    start(tile);
    set_from(stats.whole, &RowStats::others, terms_);
    set_from(stats.whole, &RowStats::exp_upstream, slopes_);
  }

  double finish(const Tile& tile) {
    if (!tile.is_first_part()) return 0;
    const int rows = tile.rows();
    if (gradient_) {
      weigh_and_negate(rows, factor_, slopes_);
      LabelledRows<T>(op_.call, op_.grad_x, tile.first_row(), rows).write(labels_, slopes_);
    }
    terms_.set(
        rows,
        [classes = static_cast<double>(tile.classes())](V w, V sum)
            OAR_LAMBDA { return weighted(w, sum / classes); },
        labels_.weights(), terms_);
    return op_.write_losses(tile.first_row(), rows, terms_);
  }

 private:
  void start(const Tile& tile) {
    const double scale = static_cast<double>(options_.p) / static_cast<double>(tile.classes());
    labels_.read(tile.first_row(), tile.rows());
    op_.read_upstream(tile.first_row(), tile.rows(), scale, factor_);
    factor_.set(
        tile.rows(), [](V w, V f) OAR_LAMBDA { return weighted(w, f); }, labels_.weights(),
        factor_);
  }

  void sweep(const Panel& panel, const PerRow<T>& own, RowSums<T, 2>& sums) {
    PerRow<T> label;  // its place in the panel
    label.padded_for(panel.rows);
    for (int row = 0; row < panel.rows; ++row) {
      label[row] = static_cast<T>(labels_.at(row) - panel.first_class);
    }
    const auto terms = [margin = V(options_.margin), p = static_cast<int>(options_.p)](
                           V x, V x_of_label, V j, V y, V f, Prefetch) OAR_LAMBDA {
      const Pair<V> term = multi_margin_term(x, x_of_label, margin, p);
      const V slope = zero_if(j == y, term.second);
      return ValueAndTerms<T, 2>{{{zero_if(j == y, term.first), slope}}, weighted(f, slope)};
    };
    const PerClass<T> classes = {classes_.data()};
    const Prefetch ahead = x_.next_panel(panel);
    if (!gradient_)
      return fold(panel, sums, terms, x_.read(panel), own, classes, label, factor_, ahead);
    const Matrix<T> out = gradient_.open(panel);
    map_and_fold(panel, out, sums, terms, x_.read(panel), own, classes, label, factor_, ahead);
    gradient_.commit(panel, out);
  }

  const RowLoss& op_;
  oar_multi_margin_loss_options options_;
  Labels<T> labels_;
  Operand<T> x_;
  Operand<T> gradient_;
  Buffer<T, kMaxTransfer> classes_;  // 0, 1, 2, ...
  PerRow<T> factor_;
  // Each row's sum of terms, and of their slopes.
  PerRow<T> terms_;
  PerRow<T> slopes_;
};

template <class T>
oar_status multi_margin_loss(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const RowLoss op(call);
  if (!find_kept_rows<T>(call, op.target)) return OAR_OUT_OF_RANGE;
  return op.finish(sum_over_tiles<MultiMargin<T>>(call, op));
}

template <class T>
class Multilabel {
 public:
  using V = Vec<T>;
  using Form = Weighted<PlainLogisticLoss>;

  Multilabel(const KernelCall& call, const RowLoss& op)
      : op_(op),
        x_(call, op.x),
        target_(call, op.target.target),
        weight_(call, op.target.weight),
        grad_x_(call, op.grad_x),
        grad_target_(call, op.grad_x + 1) {
    const int64_t used = std::max<int64_t>(call.loop->axis_size, kMaxTileRows);
    if (!weight_) std::fill_n(ones_.data(), std::min<int64_t>(used, kMaxTransfer), T{1});
  }

  // This writes the gradients too, as they need no sum.
  void measure(const Tile& tile) {
    PerRow<T> factor;
    op_.read_upstream(tile.first_row(), tile.rows(), 1 / static_cast<double>(tile.classes()),
                      factor);
    RowSums<T> sums(tile);
    for (const Panel panel : tile) sweep(panel, factor, sums);
    sums.copy_to(losses_, tile.rows());
  }

  RowStats stats_of(int row) const { return {.others = losses_[row]}; }
  void adopt(const Tile& /*tile*/, const MergedStats& stats) {
    set_from(stats.whole, &RowStats::others, losses_);
  }

  double finish(const Tile& tile) {
    if (!op_.is_forward || !tile.is_first_part()) return 0;
    losses_.set(
        tile.rows(),
        [classes = static_cast<double>(tile.classes())](V sum) OAR_LAMBDA { return sum / classes; },
        losses_);
    return op_.write_losses(tile.first_row(), tile.rows(), losses_);
  }

 private:
  void sweep(const Panel& panel, const PerRow<T>& factor, RowSums<T>& sums) {
    const Matrix<T> x = x_.read(panel);
    const Matrix<T> y = target_.read(panel);
    const Matrix<T> w = weight_ ? weight_.read(panel) : Matrix<T>{ones_.data(), 0};
    const auto both = [](V f, V logit, V label, V weight, auto... /*ahead*/) OAR_LAMBDA {
      const LossTerms<V> terms = Form::apply(f, logit, label, weight);
      return ValueAndTerms<T, 1>{{{terms.loss}}, terms.gradients[0]};
    };
    const Prefetch next_x = x_.next_panel(panel);
    const Prefetch next_y = target_.next_panel(panel);
    if (grad_x_) {
      const Matrix<T> out = grad_x_.open(panel);
      if (op_.is_forward) {
        map_and_fold(panel, out, sums, both, factor, x, y, w, next_x, next_y);
      } else {
        map(panel, out, slope<0>(), factor, x, y, w);
      }
      grad_x_.commit(panel, out);
    } else if (op_.is_forward) {
      fold(panel, sums, both, factor, x, y, w, next_x, next_y);
    }
    if (!grad_target_) return;
    const Matrix<T> out = grad_target_.open(panel);
    map(panel, out, slope<1>(), factor, x, y, w);
    grad_target_.commit(panel, out);
  }

  template <int kInput>
  static auto slope() {
    return [](V f, V logit, V label, V weight)
               OAR_LAMBDA -> V { return Form::apply(f, logit, label, weight).gradients[kInput]; };
  }

  const RowLoss& op_;
  Operand<T> x_;
  Operand<T> target_;
  Operand<T> weight_;
  Operand<T> grad_x_;
  Operand<T> grad_target_;
  Buffer<T, kMaxTransfer> ones_;  // every line of an absent weight
  PerRow<T> losses_;
};

template <class T>
oar_status multilabel_soft_margin_loss(const KernelCall& call) {
  const FloatMode mode(Subnormals::kKeep);
  const RowLoss op(call);
  return op.finish(sum_over_tiles<Multilabel<T>>(call, op));
}

void add_class_losses(std::vector<Kernel>& kernels) {
  for (const char* op : {"nll_loss", "nll_loss_grad"}) {
    add_rows(kernels, op, nll_loss<float>, nll_loss<double>);
  }
  for (const char* op : {"multi_margin_loss", "multi_margin_loss_grad"}) {
    add_rows(kernels, op, multi_margin_loss<float>, multi_margin_loss<double>);
  }
  for (const char* op : {"multilabel_soft_margin_loss", "multilabel_soft_margin_loss_grad"}) {
    add_rows(kernels, op, multilabel_soft_margin_loss<float>, multilabel_soft_margin_loss<double>);
  }
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kClassLosses = OAR_FOR_EACH_TARGET(add_class_losses);
}
#endif
