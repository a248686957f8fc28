// What the losses with one value for each row share: the upstream gradient and the reduction.
#if defined(OAR_CPU_ROWS_ROW_LOSS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OAR_CPU_ROWS_ROW_LOSS_INL_H_
#undef OAR_CPU_ROWS_ROW_LOSS_INL_H_
#else
#define OAR_CPU_ROWS_ROW_LOSS_INL_H_
#endif

#include "backends/cpu/rows/labelled-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oar::cpu::HWY_NAMESPACE {

// A call's operands, and what it does with each row's loss and upstream gradient.
class RowLoss {
 public:
  explicit RowLoss(const KernelCall& kernel_call)
      : call(kernel_call),
        x(call.arguments.op.primary),
        target{x + 1, x + 2},
        is_forward(x == 0),
        grad_x(call.arguments.op.input_count() + (is_forward ? 1 : 0)),
        divisor(is_mean() ? static_cast<double>(call.loop->count) : 1) {}

  bool is_mean() const { return call.arguments.reduction() == OAR_REDUCTION_MEAN; }

  // The gradient of each row's loss, times `scale`.
  template <class T>
  void read_upstream(int64_t first, int rows, double scale, PerRow<T>& to) const {
    scale *= gradient_factor(divisor);
    if (is_forward) return to.fill(rows, scale);
    if (is_reduced()) return to.fill(rows, scalar_of(call.arguments[0]) * scale);
    read_points(View(*call.loop, 0), first, rows, to.padded_for(rows));
    to.set(
        rows, [scale](Vec<T> upstream) OAR_LAMBDA { return upstream * scale; }, to);
  }

  // Returns the rows' part of the sum.
  template <class T>
  double write_losses(int64_t first, int rows, const PerRow<T>& losses) const {
    if (!is_forward) return 0;
    if (is_reduced()) return sum_of(losses.data(), rows);
    write_points(losses.data(), first, rows, View(*call.loop, grad_x - 1));
    return 0;
  }

  oar_status finish(double sum) const {
    if (is_forward && is_reduced()) {
      const Tensor& loss = call.arguments[grad_x - 1];
      store_element(loss.data, loss.dtype, sum / divisor);
    }
    return OAR_OK;
  }

  const KernelCall& call;
  int x;
  TargetOperands target;
  bool is_forward;
  int grad_x;
  double divisor;

 private:
  bool is_reduced() const { return call.arguments.reduction() != OAR_REDUCTION_NONE; }
};

}  // namespace oar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
