// Every elementwise loss, for a device to walk: a new one then needs no line in the device.
//
// Include it after activations.inc. It needs <oarlock/losses.h>, <array>, <cmath> and <cstring>.
//
// An entry is one form of the op `kOp` and of its _grad op; for any call, exactly one `applies`.
// loss_forms.inc has the other members. `apply(upstream, inputs..., constants...)` gives an
// element's loss and gradients. The forward op's gradient outputs are the first of the _grad op's,
// for an upstream of 1. Either way, `upstream` is first divided by `loss_divisor`, or is 0 if that
// is 0. A nested `ForHardLabels` gives the same bits sooner where the second input is 0 or 1.

#include "formulas/losses/loss_forms.inc"
#include "formulas/losses/losses.inc"
// The rest build on those two.
#include "formulas/losses/binary_losses.inc"
#include "formulas/losses/distance_losses.inc"
#include "formulas/losses/likelihood_losses.inc"
#include "formulas/losses/margin_losses.inc"

template <class Visit>
constexpr void for_each_elementwise_loss(Visit visit) {
  visit(BinaryCrossEntropy{});
  visit(PlainLogisticLoss{});
  visit(LogisticLoss{});
  visit(SigmoidFocalLoss<true>{});
  visit(SigmoidFocalLoss<false>{});

  visit(MseLoss{});
  visit(Weighted<MseLoss, true>{});
  visit(L1Loss{});
  visit(Weighted<L1Loss, true>{});
  visit(SmoothL1Loss{});
  visit(HuberLoss{});
  visit(Weighted<HuberLoss>{});

  visit(HingeLoss{});
  visit(HingeEmbeddingLoss{});
  visit(MarginRankingLoss{});
  visit(SoftMarginLoss{});

  visit(KlDiv{});
  visit(KlDivOfLogs{});
  visit(PoissonNllLoss<true, false>{});
  visit(PoissonNllLoss<true, true>{});
  visit(PoissonNllLoss<false, false>{});
  visit(PoissonNllLoss<false, true>{});
  visit(GaussianNllLoss{});
  visit(LogLoss{});
}
