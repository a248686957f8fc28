#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/ops/softmax.cc"
#include "backends/cpu/simd/targets.h"

// Compiles the rest of this file once for each target.
#include <hwy/foreach_target.h>

#include "backends/cpu/rows/dense_softmax-inl.h"
#include "backends/cpu/rows/logits-inl.h"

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
        logits_(call, kX,
                is_softmin(call) ? LogitTransform{.negates = true}
                                 : LogitTransform{.scale = options_.scale, .mask = kMask}),
        y_(call, call.arguments.op.input_count()) {}

  void operator()(const Tile& tile) {
    PerRow<T> max;
    logits_.find_maxima(tile, max);
    if (options_.masked_rows == OAR_MASKED_ROWS_ZERO) {
      max.set(
          tile.rows(), [](V m) OAR_LAMBDA { return zero_if(m == -kInfinity, m); }, max);
    }

    // The exponentials wait in the output where they can; else they are made twice.
    const bool keep = y_.keeps_panels(tile);
    const auto exponential = [](V z, V m, auto... /*ahead*/)
                                 OAR_LAMBDA { return exp_of_gap(z - m); };
    RowSums<T> sums(tile);
    for (const Panel panel : tile) {
      const Matrix<T> z = logits_.read(panel);
      const Prefetch ahead = logits_.raw().next_tile(panel);
      if (keep) {
        const Prefetch output = y_.next_panel(panel);
        map_and_fold(panel, y_.open(panel), sums, exponential, z, max, ahead, output);
      } else {
        fold(panel, sums, exponential, z, max, ahead);
      }
    }

    PerRow<T> factor;
    factor.set(
        tile.rows(), [](V sum) OAR_LAMBDA { return zero_if(sum == 0, 1 / sum); }, sums[0]);
    for (const Panel panel : tile) {
      const Matrix<T> y = y_.open(panel);
      if (!keep) map(panel, y, exponential, logits_.read(panel), max, y_.next_panel(panel));
      map(
          panel, y, [](V e, V f) OAR_LAMBDA { return e * f; }, y, factor);
      y_.commit(panel, y);
    }
  }

 private:
  oar_softmax_options options_;
  Logits<T> logits_;
  Operand<T> y_;
};

template <class T>
class SoftmaxGrad {
 public:
  using V = Vec<T>;
  enum { kUpstream, kY, kGradX, kGradMask };

  explicit SoftmaxGrad(const KernelCall& call)
      : scale_(is_softmin(call) ? -1 : options_of(call).scale),
        upstream_(call, kUpstream),
        y_(call, kY),
        grad_x_(call, kGradX),
        grad_mask_(call, kGradMask) {}

  void operator()(const Tile& tile) {
    RowSums<T> mean(tile);
    for (const Panel panel : tile) {
      fold(
          panel, mean, [](V dy, V y, Prefetch, Prefetch) OAR_LAMBDA { return weighted(y, dy); },
          upstream_.read(panel), y_.read(panel), upstream_.next_tile(panel), y_.next_tile(panel));
    }
    for (const Panel panel : tile) {
      if (grad_mask_) write(panel, mean[0], 1, grad_mask_);
      if (grad_x_) write(panel, mean[0], scale_, grad_x_);
    }
  }

 private:
  void write(const Panel& panel, const PerRow<T>& mean, double scale, Operand<T>& output) {
    const Matrix<T> out = output.open(panel);
    map(
        panel, out,
        [scale = V(scale)](V dy, V y, V m) OAR_LAMBDA { return weighted(y, dy - m) * scale; },
        upstream_.read(panel), y_.read(panel), mean);
    output.commit(panel, out);
  }

  double scale_;
  Operand<T> upstream_;
  Operand<T> y_;
  Operand<T> grad_x_;
  Operand<T> grad_mask_;
};

template <class T>
class LogSoftmax {
 public:
  using V = Vec<T>;
  enum { kX, kY };

  explicit LogSoftmax(const KernelCall& call) : logits_(call, kX), y_(call, kY) {}

  void operator()(const Tile& tile) {
    TileSoftmax<T> stats;
    stats.measure(tile, logits_);
    stats.poison_infinite_rows(tile);
    for (const Panel panel : tile) {
      const Matrix<T> y = y_.open(panel);
      map(
          panel, y, [](V z, Normaliser<V> n) OAR_LAMBDA { return n.log_p(z); }, logits_.read(panel),
          stats);
      y_.commit(panel, y);
    }
  }

 private:
  Logits<T> logits_;
  Operand<T> y_;
};

template <class T>
class LogSoftmaxGrad {
 public:
  using V = Vec<T>;
  enum { kUpstream, kY, kGradX };

  explicit LogSoftmaxGrad(const KernelCall& call)
      : upstream_(call, kUpstream), y_(call, kY), grad_x_(call, kGradX) {}

  void operator()(const Tile& tile) {
    RowSums<T> total(tile);
    for (const Panel panel : tile) {
      fold(
          panel, total, [](V dy) OAR_LAMBDA { return dy; }, upstream_.read(panel));
    }
    for (const Panel panel : tile) {
      const Matrix<T> out = grad_x_.open(panel);
      map(
          panel, out,
          [](V dy, V y, V sum, Prefetch, Prefetch)
              OAR_LAMBDA { return probability_minus_target(exp_parts(y), -dy, -sum); },
          upstream_.read(panel), y_.read(panel), total[0], upstream_.next_tile(panel),
          y_.next_tile(panel));
      grad_x_.commit(panel, out);
    }
  }

 private:
  Operand<T> upstream_;
  Operand<T> y_;
  Operand<T> grad_x_;
};

template <class T>
class LogSumExp {
 public:
  using V = Vec<T>;
  enum { kX, kY };

  explicit LogSumExp(const KernelCall& call) : call_(call), logits_(call, kX) {}

  void operator()(const Tile& tile) {
    TileSoftmax<T> stats;
    stats.measure(tile, logits_);
    PerRow<T> y;
    y.set(
        tile.rows(), [](Normaliser<V> n) OAR_LAMBDA { return n.logsumexp(); }, stats);
    write_rows(y, call_, kY, tile);
  }

 private:
  const KernelCall& call_;
  Logits<T> logits_;
};

template <class T>
class LogSumExpGrad {
 public:
  enum { kUpstream, kX, kGradX };

  explicit LogSumExpGrad(const KernelCall& call)
      : call_(call), logits_(call, kX), grad_x_(call, kGradX) {}

  void operator()(const Tile& tile) {
    TileSoftmax<T> stats;
    stats.measure(tile, logits_);
    PerRow<T> upstream;
    read_rows(call_, kUpstream, tile, upstream);
    stats.write_probabilities(tile, logits_, upstream, grad_x_);
  }

 private:
  const KernelCall& call_;
  Logits<T> logits_;
  Operand<T> grad_x_;
};

template <class Worker>
oar_status run(const KernelCall& call) {
  sum_over_tiles<Worker>(call);
  return OAR_OK;
}

template <class T>
oar_status softmax(const KernelCall& call) {
  enum { kX, kMask, kY };
  const oar_softmax_options options = options_of(call);
  const View x(*call.loop, kX);
  const View y(*call.loop, kY);
  const int64_t classes = call.loop->axis_size;
  if (options.scale != 1 || call.arguments.has(kMask) || !DenseSoftmax<T>::suits(x, y, classes)) {
    return run<Softmax<T>>(call);
  }
  sum_over_tasks(call.executor, {call.loop->count, classes, Subnormals::kMayFlush},
                 DenseSoftmax<T>{x, y, classes, options.masked_rows == OAR_MASKED_ROWS_ZERO});
  return OAR_OK;
}

template <template <class> class Worker>
void add(std::vector<Kernel>& kernels, std::string_view op) {
  add_rows(kernels, op, run<Worker<float>>, run<Worker<double>>);
}

void add_softmax(std::vector<Kernel>& kernels) {
  add_rows(kernels, "softmax", softmax<float>, softmax<double>);
  add<SoftmaxGrad>(kernels, "softmax_grad");
  add<Softmax>(kernels, "softmin");
  add<SoftmaxGrad>(kernels, "softmin_grad");
  add<LogSoftmax>(kernels, "log_softmax");
  add<LogSoftmaxGrad>(kernels, "log_softmax_grad");
  add<LogSumExp>(kernels, "logsumexp");
  add<LogSumExpGrad>(kernels, "logsumexp_grad");
}

}  // namespace
}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oar::cpu {
const KernelFamily kSoftmax = OAR_FOR_EACH_TARGET(add_softmax);
}
#endif
