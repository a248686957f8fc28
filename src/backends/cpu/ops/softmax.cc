#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/softmax.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>
#if OAR_BUILDS_TARGET
#include "backends/cpu/rows/dense_softmax-inl.h"
#include "backends/cpu/rows/dense_softmax_grad-inl.h"
#include "backends/cpu/rows/logits-inl.h"
#include "backends/cpu/rows/row_order.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {
namespace {

// softmin runs softmax's sweeps, without a mask.
bool is_softmin(const KernelCall& call) { return call.arguments.op.name.starts_with("softmin"); }

oar_softmax_options options_of(const KernelCall& call) {
  if (is_softmin(call)) return OAR_SOFTMAX_OPTIONS_INIT;
  return call.arguments.options<oar_softmax_options>();
}

template <class T>
class Softmax {
 public:
  using V = Vec<T>;
  enum { kX, kMask };

  explicit Softmax(const KernelCall& call)
      : options_(options_of(call)),
        mask_(call, is_softmin(call) ? -1 : kMask),
        logits_(call, kX, {.scale = options_.scale, .negates = is_softmin(call)},
                mask_ ? &mask_ : nullptr),
        y_(call, call.arguments.op.input_count()) {}

  void measure(const Tile& tile) {
    logits_.find_maxima(tile, max_);
    find_origins(tile.rows());
    // The exponentials wait in the output where they can; else they are made twice.
    const bool keep = y_.keeps_panels(tile);
    const auto exponential = [](V z, V m, auto... /*ahead*/)
                                 OAR_LAMBDA { return exp_of_gap(z - m); };
    RowSums<T> sums(tile);
    for (const Panel panel : tile) {
      const Matrix<T> z = logits_.read(panel);
      const Prefetch ahead = logits_.raw().next_tile(tile, panel);
      if (keep) {
        const Prefetch output = y_.next_panel(panel);
        map_and_fold(panel, y_.open(panel), sums, exponential, z, origin_, ahead, output);
      } else {
        fold(panel, sums, exponential, z, origin_, ahead);
      }
    }
    sums.copy_to(sum_, tile.rows());
    factor_.set(
        tile.rows(),
        [masked = V(masked_factor())](V sum)
            OAR_LAMBDA { return select(sum == 0, masked, 1 / sum); },
        sum_);
  }

  RowStats stats_of(int row) const { return {.max = max_[row], .others = sum_[row]}; }

  // A part's exponentials stay relative to its own maximum, and its factor makes up for that.
  void adopt(const Tile& tile, const MergedStats& stats) {
    set_from(stats.own, &RowStats::max, max_);
    find_origins(tile.rows());
    T* factors = factor_.padded_for(tile.rows());
    for (int row = 0; row < tile.rows(); ++row) {
      const RowStats& whole = stats.whole[row];
      factors[row] = static_cast<T>(
          whole.sum() == 0 ? masked_factor() : stats.own[row].rescaling(whole.max) / whole.sum());
    }
  }

  void finish(const Tile& tile) {
    const bool kept = y_.keeps_panels(tile);
    for (const Panel panel : tile) {
      const Matrix<T> y = y_.open(panel);
      if (kept) {
        map(
            panel, y, [](V e, V f) OAR_LAMBDA { return e * f; }, y, factor_);
      } else {
        map(
            panel, y, [](V z, V m, V f, Prefetch) OAR_LAMBDA { return exp_of_gap(z - m) * f; },
            logits_.read(panel), origin_, factor_, y_.next_panel(panel));
      }
      y_.commit(panel, y);
    }
  }

 private:
  // For a row in which every class is masked, so that every exponential is 0.
  double masked_factor() const { return options_.masked_rows == OAR_MASKED_ROWS_ZERO ? 0 : kNaN; }

  void find_origins(int rows) {
    origin_.set(
        rows, [](V m) OAR_LAMBDA { return gap_origin(m); }, max_);
  }

  oar_softmax_options options_;
  Operand<T> mask_;
  Logits<T> logits_;
  Operand<T> y_;
  PerRow<T> max_;
  PerRow<T> origin_;
  PerRow<T> sum_;
  PerRow<T> factor_;
};

// For any layout. kModerateMean explains the two sums.
template <class T>
class SoftmaxGrad {
 public:
  using V = Vec<T>;
  enum { kUpstream, kY, kGradX, kGradMask };

  SoftmaxGrad(const KernelCall& call, double scale)
      : scale_(scale),
        upstream_(call, kUpstream),
        y_(call, kY),
        grad_x_(call, kGradX),
        grad_mask_(call, kGradMask) {}

  void measure(const Tile& tile) {
    RowSums<T> plain(tile);
    for (const Panel panel : tile) {
      with_inputs(panel, [&](auto upstream, auto probabilities) HWY_ATTR {
        fold(
            panel, plain, [](V dy, V y, Prefetch, Prefetch) OAR_LAMBDA { return y * dy; }, upstream,
            probabilities, upstream_.next_panel(panel), y_.next_panel(panel));
      });
    }
    plain.copy_to(plain_mean_, tile.rows());
    check_for_infinities(tile.rows());
    if (all_finite_) return plain.copy_to(mean_, tile.rows());
    RowSums<T> checked(tile);
    for (const Panel panel : tile) {
      fold(
          panel, checked, [](V dy, V y) OAR_LAMBDA { return weighted(y, dy); },
          upstream_.read(panel), y_.read(panel));
    }
    checked.copy_to(mean_, tile.rows());
  }

  RowStats stats_of(int row) const {
    return {.others = plain_mean_[row], .exp_upstream = mean_[row]};
  }
  void adopt(const Tile& tile, const MergedStats& stats) {
    set_from(stats.whole, &RowStats::others, plain_mean_);
    set_from(stats.whole, &RowStats::exp_upstream, mean_);
    check_for_infinities(tile.rows());
  }

  void finish(const Tile& tile) {
    for (const Panel panel : tile) {
      if (grad_mask_) write(panel, 1, grad_mask_);
      if (grad_x_) write(panel, scale_, grad_x_);
    }
  }

 private:
  void check_for_infinities(int rows) {
    all_finite_ = true;
    for (int row = 0; row < rows; row += V::kLanes) {
      all_finite_ &=
          hn::AllTrue(typename V::Tag(), (abs(plain_mean_.vector(row)) < kModerateMean).raw);
    }
  }

  // Calls use(upstream, y), with 16-bit inputs as they lie if they can be.
  template <class Use>
  HWY_INLINE void with_inputs(const Panel& panel, Use use) {
    const auto with_narrow_y = [&](auto y) HWY_ATTR {
      const auto upstream = upstream_.template read_narrow<typename decltype(y)::Stored>(panel);
      upstream.data != nullptr ? use(upstream, y) : use(upstream_.read(panel), y);
    };
    if (!y_.visit_narrow(panel, with_narrow_y)) use(upstream_.read(panel), y_.read(panel));
  }

  void write(const Panel& panel, double scale, Operand<T>& output) {
    const Matrix<T> out = output.open(panel);
    if (all_finite_) {
      with_inputs(panel, [&](auto upstream, auto probabilities) HWY_ATTR {
        map(
            panel, out,
            [scale = V(scale)](V dy, V y, V m, Prefetch)
                OAR_LAMBDA { return y * (dy - m) * scale; },
            upstream, probabilities, mean_, output.next_panel(panel));
      });
    } else {
      map(
          panel, out,
          [scale = V(scale)](V dy, V y, V m) OAR_LAMBDA { return weighted(y, dy - m) * scale; },
          upstream_.read(panel), y_.read(panel), mean_);
    }
    output.commit(panel, out);
  }

  double scale_;
  Operand<T> upstream_;
  Operand<T> y_;
  Operand<T> grad_x_;
  Operand<T> grad_mask_;
  PerRow<T> plain_mean_;
  PerRow<T> mean_;
  bool all_finite_ = false;
};

// The first step of the ops that need only the softmax's statistics.
template <class T>
class MeasuredLogits {
 public:
  MeasuredLogits(const KernelCall& call, int operand) : logits_(call, operand) {}

  void measure(const Tile& tile) { softmax_.measure(tile, logits_); }
  RowStats stats_of(int row) const { return softmax_.stats_of(row); }
  void adopt(const Tile& /*tile*/, const MergedStats& stats) { softmax_.adopt(stats.whole); }

 protected:
  Logits<T> logits_;
  TileSoftmax<T> softmax_;
};

template <class T>
class LogSoftmax : public MeasuredLogits<T> {
 public:
  using V = Vec<T>;
  enum { kX, kY };

  explicit LogSoftmax(const KernelCall& call) : MeasuredLogits<T>(call, kX), y_(call, kY) {}

  void finish(const Tile& tile) {
    this->softmax_.poison_infinite_rows(tile);
    for (const Panel panel : tile) {
      const Matrix<T> y = y_.open(panel);
      map(
          panel, y, [](V z, Normaliser<V> n) OAR_LAMBDA { return n.log_p(z); },
          this->logits_.read(panel), this->softmax_);
      y_.commit(panel, y);
    }
  }

 private:
  Operand<T> y_;
};

template <class T>
class LogSoftmaxGrad {
 public:
  using V = Vec<T>;
  enum { kUpstream, kY, kGradX };

  explicit LogSoftmaxGrad(const KernelCall& call)
      : upstream_(call, kUpstream), y_(call, kY), grad_x_(call, kGradX) {}

  void measure(const Tile& tile) {
    RowSums<T> sums(tile);
    for (const Panel panel : tile) {
      fold(
          panel, sums, [](V dy) OAR_LAMBDA { return dy; }, upstream_.read(panel));
    }
    sums.copy_to(total_, tile.rows());
  }

  RowStats stats_of(int row) const { return {.others = total_[row]}; }
  void adopt(const Tile& /*tile*/, const MergedStats& stats) {
    set_from(stats.whole, &RowStats::others, total_);
  }

  void finish(const Tile& tile) {
    for (const Panel panel : tile) {
      const Matrix<T> out = grad_x_.open(panel);
      map(
          panel, out,
          [](V dy, V y, V sum, Prefetch, Prefetch)
              OAR_LAMBDA { return probability_minus_target(exp_parts(y), -dy, -sum); },
          upstream_.read(panel), y_.read(panel), total_, upstream_.next_tile(tile, panel),
          y_.next_panel(panel));
      grad_x_.commit(panel, out);
    }
  }

 private:
  Operand<T> upstream_;
  Operand<T> y_;
  Operand<T> grad_x_;
  PerRow<T> total_;
};

template <class T>
class LogSumExp : public MeasuredLogits<T> {
 public:
  enum { kX, kY };

  explicit LogSumExp(const KernelCall& call) : MeasuredLogits<T>(call, kX), call_(call) {}

  void finish(const Tile& tile) {
    if (!tile.is_first_part()) return;
    PerRow<T> y;
    y.set(
        tile.rows(), [](Normaliser<Vec<T>> n) OAR_LAMBDA { return n.logsumexp(); }, this->softmax_);
    write_rows(y, call_, kY, tile);
  }

 private:
  const KernelCall& call_;
};

template <class T>
class LogSumExpGrad : public MeasuredLogits<T> {
 public:
  enum { kUpstream, kX, kGradX };

  explicit LogSumExpGrad(const KernelCall& call)
      : MeasuredLogits<T>(call, kX), call_(call), grad_x_(call, kGradX) {}

  void finish(const Tile& tile) {
    PerRow<T> upstream;
    read_rows(call_, kUpstream, tile, upstream);
    this->softmax_.write_probabilities(tile, this->logits_, upstream, grad_x_);
  }

 private:
  const KernelCall& call_;
  Operand<T> grad_x_;
};

template <class Worker, int kShortestAlong = kUsualShortestAlong>
oar_status run(const KernelCall& call) {
  sum_over_tiles<Worker, kShortestAlong>(call);
  return OAR_OK;
}

// For the ops whose result may be row-major whatever their input is.
template <class Worker>
oar_status run_forward(const KernelCall& call) {
  const std::optional<Loop> loop = in_order_of_output(call, call.arguments.op.input_count());
  return run<Worker>(
      {call.arguments, loop ? &*loop : call.loop, call.executor, call.stream, call.workspace});
}

template <class T>
oar_status softmax(const KernelCall& call) {
  enum { kX, kMask, kY };
  const oar_softmax_options options = options_of(call);
  const View x(*call.loop, kX);
  const View y(*call.loop, kY);
  const int64_t classes = call.loop->axis_size;
  if (options.scale != 1 || call.arguments.has(kMask) || !DenseSoftmax<T>::suits(x, y, classes)) {
    return run_forward<Softmax<T>>(call);
  }
  sum_over_tasks(call.executor, {call.loop->count, classes, Subnormals::kMayFlush},
                 DenseSoftmax<T>{x, y, classes, options.masked_rows == OAR_MASKED_ROWS_ZERO});
  return OAR_OK;
}

// With three operands to transpose and only one sum, vectors repay running along shorter rows.
template <class Stored>
oar_status softmax_grad(const KernelCall& call) {
  using Dense = DenseSoftmaxGrad<Stored>;
  const double scale = is_softmin(call) ? -1 : options_of(call).scale;
  if (Dense::suits(call)) {
    sum_over_tiles<Dense, kWidestVector>(call, scale);
  } else {
    sum_over_tiles<SoftmaxGrad<typename Dense::T>, kWidestVector>(call, scale);
  }
  return OAR_OK;
}

oar_status softmax_grad_in_float(const KernelCall& call) {
  switch (call.arguments.primary().dtype) {
    case DType::kF16: return softmax_grad<Float16>(call);
    case DType::kBF16: return softmax_grad<BFloat16>(call);
    default: return softmax_grad<float>(call);
  }
}

template <template <class> class Worker, int kShortestAlong = kUsualShortestAlong>
void add(std::vector<Kernel>& kernels, std::string_view op) {
  add_rows(kernels, op, run<Worker<float>, kShortestAlong>, run<Worker<double>, kShortestAlong>);
}

void add_softmax(std::vector<Kernel>& kernels) {
  add_rows(kernels, "softmax", softmax<float>, softmax<double>);
  add_rows(kernels, "softmax_grad", softmax_grad_in_float, softmax_grad<double>);
  add_rows(kernels, "softmin", run_forward<Softmax<float>>, run_forward<Softmax<double>>);
  add_rows(kernels, "softmin_grad", softmax_grad_in_float, softmax_grad<double>);
  add_rows(kernels, "log_softmax", run_forward<LogSoftmax<float>>, run_forward<LogSoftmax<double>>);
  add<LogSoftmaxGrad, 2 * kWidestVector>(kernels, "log_softmax_grad");
  add<LogSumExp>(kernels, "logsumexp");
  add<LogSumExpGrad>(kernels, "logsumexp_grad");
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kSoftmax = OAR_FOR_EACH_TARGET(add_softmax);
}
#endif
