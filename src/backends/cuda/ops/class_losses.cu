// The losses with a class axis, other than cross-entropy. Each kernel serves both directions.
#include "backends/cuda/ops/families.h"
#include "backends/cuda/ops/loss_formulas.cuh"
#include "backends/cuda/rows/row_loss.cuh"

namespace oar::cuda {
namespace {

struct ClassLoss {
  Labels labels;
  RowLoss loss;
  View x;
  View grad_x;
  View grad_target;
  Number margin = 0;
  int power = 1;
};

// These ops never run in place, so any block may read it at any time.
template <class T>
OAR_DEVICE Real<T> value_at_label(const ClassLoss& op, const Row& row, const Label<T>& label) {
  if (label.index < 0) return 0;
  return load_float<T>(op.x, row.offset(op.x) + label.index * op.x.axis_stride);
}

template <class S>
__global__ void __launch_bounds__(kMostRowThreads)
    negative_log_likelihood(const __grid_constant__ Tiling tiling,
                            const __grid_constant__ ClassLoss op) {
  using T = Compute<S>;
  using V = Real<T>;
  const Row row(tiling);
  const Label<T> label = op.labels.of<T>(row);
  if (op.loss.loss && row.leads()) {
    op.loss.write(row, 0 - weighted(label.weight, value_at_label(op, row, label)));
  }
  if (!op.grad_x) return;
  const int own = row.find(label.index);
  const V at_label = 0 - weighted(label.weight, op.loss.upstream_of<T>(row));
  const V elsewhere = label.index < 0 ? label.weight : V(0);
  row.write<S>(op.grad_x, [&](int j) { return j == own ? at_label : elsewhere; });
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    multi_margin(const __grid_constant__ Tiling tiling, const __grid_constant__ ClassLoss op) {
  using V = Real<T>;
  using Sums = Array<V, 2>;
  const Row row(tiling);
  const Label<T> label = op.labels.of<T>(row);
  row.read_any();
  const AnyLine<T> x = row.any_line<T>(0);
  const V x_of_label = value_at_label(op, row, label);
  const int own = row.find(label.index);
  const auto term = [&](int j) {
    const Pair<V> found = multi_margin_term(x[j], x_of_label, V(op.margin.as<T>()), op.power);
    return j == own ? Sums{0, 0} : Sums{found.first, found.second};
  };
  Sums sums;
  if (!row.sum(sums, term)) return;

  const V weight = label.weight / row.classes();
  op.loss.write(row, weighted(weight, sums.at[0]));
  if (!op.grad_x) return;
  const V factor = op.loss.upstream_of<T>(row) * weight * op.power;
  row.write_each(op.grad_x, [&](int j) {
    return j == own ? 0 - weighted(factor, sums.at[1]) : weighted(factor, term(j).at[1]);
  });
}

template <class T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    multilabel(const __grid_constant__ Tiling tiling, const __grid_constant__ ClassLoss op) {
  using V = Real<T>;
  const Row row(tiling);
  row.read_any();
  const AnyLine<T> x = row.any_line<T>(0);
  const AnyLine<T> target = row.any_line<T>(1);
  const AnyLine<T> weight = row.any_line<T>(2);
  const V upstream = op.loss.upstream_of<T>(row) / row.classes();
  const auto terms = [&](int j) {
    return Weighted<PlainLogisticLoss>::apply(upstream, x[j], target[j], weight[j]);
  };
  if (op.loss.loss) {
    Array<V, 1> sum;
    if (!row.sum(sum, [&](int j) { return Array<V, 1>{terms(j).loss}; })) return;
    op.loss.write(row, sum.at[0] / row.classes());
  }
  if (op.grad_x) row.write_each(op.grad_x, [&](int j) { return terms(j).gradients[0]; });
  if (op.grad_target) row.write_each(op.grad_target, [&](int j) { return terms(j).gradients[1]; });
}

ClassLoss describe(Call& call, const Labels& labels, int64_t reduction, const Divisor& divisor) {
  const int grad_x = call.raw.input_count + (call.is_forward() ? 1 : 0);
  return {labels, RowLoss::start(call, reduction, divisor), call.view(call.raw.primary),
          call.view(grad_x), call.view(grad_x + 1)};
}

Divisor rows_in_mean(const Call& call, int64_t reduction) {
  return known_divisor(reduction == OAR_REDUCTION_MEAN ? call.raw.loop->count : 1);
}

void nll_loss(Call& call) {
  const auto& options = call.options<oar_nll_loss_options>();
  const int x = call.raw.primary;
  const Labels labels = labels_of(call, x + 1, &options.ignore_index);
  const Divisor divisor = find_divisor(call, labels, options.reduction, options.divisor, x + 3);
  const ClassLoss op = describe(call, labels, options.reduction, divisor);
  with_float_type(call.dtype(), [&]<class S>(S) {
    run_rows(call, negative_log_likelihood<S>, {.measures = false, .writes = op.grad_x.present},
             op);
  });
  op.loss.finish(call);
}

void multi_margin_loss(Call& call) {
  const auto& options = call.options<oar_multi_margin_loss_options>();
  ClassLoss op = describe(call, labels_of(call, call.raw.primary + 1, nullptr), options.reduction,
                          rows_in_mean(call, options.reduction));
  op.margin = options.margin;
  op.power = static_cast<int>(options.p);
  with_compute_type(call.dtype(), [&]<class T>(T) {
    run_rows(call, multi_margin<T>, {.streams = {op.x}, .writes = op.grad_x.present}, op);
  });
  op.loss.finish(call);
}

void multilabel_soft_margin_loss(Call& call) {
  const int64_t reduction = call.options<oar_multilabel_soft_margin_loss_options>().reduction;
  const int x = call.raw.primary;
  const ClassLoss op = describe(call, {}, reduction, rows_in_mean(call, reduction));
  const RowWork work = {.streams = {op.x, call.view(x + 1), call.view(x + 2)},
                        .measures = call.is_forward(),
                        .writes = op.grad_x || op.grad_target};
  with_compute_type(call.dtype(), [&]<class T>(T) { run_rows(call, multilabel<T>, work, op); });
  op.loss.finish(call);
}

}  // namespace

void add_class_losses(Kernels& kernels) {
  for (const std::string suffix : {"", "_grad"}) {
    kernels.add_rows("nll_loss" + suffix, nll_loss);
    kernels.add_rows("multi_margin_loss" + suffix, multi_margin_loss);
    kernels.add_rows("multilabel_soft_margin_loss" + suffix, multilabel_soft_margin_loss);
  }
}

}  // namespace oar::cuda
