"""Connectionist temporal classification."""

from paddle import Tensor

from oarlock._early import EarlyLoss
from oarlock.paddle._conventions import as_loss, cast, check_reduction, is_amp, reduced
from oarlock.paddle._function import function
from oarlock.paddle._operator import Operator

__all__ = ["ctc_loss", "ctc_loss_with_logits"]

_LABELS = {"targets": "labels", "target_lengths": "label_lengths"}
_ctc_loss = Operator("ctc_loss_with_logits", EarlyLoss, logits="log_probs", **_LABELS)
_ctc_loss_with_logits = Operator("ctc_loss_with_logits", EarlyLoss, logits="logits", **_LABELS)


@function()
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Return minus the log-probability of each sequence's labels, over all their alignments.

    As in Paddle, `log_probs` holds logits, [frames, batch, classes], and the softmax is applied
    here. `norm_by_times` divides each sequence's gradient, but not its loss, by its number of
    frames. `labels` is [batch, any length], or all labels end to end.
    """
    inputs = (log_probs, labels, input_lengths, label_lengths)
    return _loss(_ctc_loss, inputs, blank, reduction, norm_by_times, zero_infinity)


@function()
def ctc_loss_with_logits(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Return the same as `ctc_loss`, which in Paddle takes logits too."""
    inputs = (logits, labels, input_lengths, label_lengths)
    return _loss(_ctc_loss_with_logits, inputs, blank, reduction, norm_by_times, zero_infinity)


def _without_column(lengths: Tensor) -> Tensor:
    """Paddle takes lengths of shape [batch, 1] too."""
    is_column = isinstance(lengths, Tensor) and list(lengths.shape)[1:] == [1]
    return lengths.squeeze(1) if is_column else lengths


def _loss(
    operator: Operator,
    inputs: tuple[Tensor, ...],
    blank: int,
    reduction: str,
    norm_by_times: bool,
    zero_infinity: bool,
) -> Tensor:
    check_reduction(reduction)
    options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    inputs = (*inputs[:2], *map(_without_column, inputs[2:]))
    if not norm_by_times:
        return operator(inputs, options, is_amp())
    logits, _, input_lengths, label_lengths = inputs
    losses = operator(inputs, options | {"reduction": "none"}, True)

    def divisors(lengths: Tensor) -> Tensor:
        return cast(lengths, losses.dtype).clip(min=1)

    if not losses.stop_gradient:
        frames = divisors(input_lengths)
        losses.register_hook(lambda gradient: gradient / frames)
    # The copy keeps the hook off the tensor that the caller gets.
    terms = losses / divisors(label_lengths) if reduction == "mean" else losses.clone()
    return as_loss(reduced(terms, reduction), logits)
