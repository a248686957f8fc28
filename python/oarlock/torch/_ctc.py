"""Connectionist temporal classification."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import check_tensor
from oarlock.torch._early import EarlyOperator
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._losses import run_loss

__all__ = ["ctc_loss", "ctc_loss_with_logits"]

Lengths = Tensor | Sequence[int] | int

_ctc_loss = EarlyOperator("ctc_loss")
_ctc_loss_with_logits = EarlyOperator("ctc_loss_with_logits")

_READ_AS_THEY_ARE = (torch.int64, torch.int32, torch.uint8)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return minus the log-probability of each sequence's labels, over all their alignments.

    `log_probs` is [frames, batch, classes], or [frames, classes] for one sequence. `targets` is
    [batch, any length] with any padding, or all labels end to end. It and the lengths are copied to
    the device of `log_probs` if they are elsewhere.

    The gradient is the true one for any input. PyTorch's adds exp(log_probs) to it, which makes no
    difference once it has gone back through a `log_softmax`.
    """
    if isinstance(log_probs, Proxy) or isinstance(targets, Proxy):
        return recorded(ctc_loss, locals())
    inputs = _inputs("ctc_loss", "log_probs", log_probs, targets, input_lengths, target_lengths)
    options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    loss = run_loss(_ctc_loss, inputs, options)
    return loss.squeeze(0) if log_probs.dim() == 2 and reduction == "none" else loss


def ctc_loss_with_logits(
    logits: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return `ctc_loss` of `logits.log_softmax(-1)`, without storing the log-probabilities.

    It is faster than the two steps, and the tiny loss of a confident prediction keeps its digits.
    """
    if isinstance(logits, Proxy) or isinstance(targets, Proxy):
        return recorded(ctc_loss_with_logits, locals())
    name = "ctc_loss_with_logits"
    inputs = _inputs(name, "logits", logits, targets, input_lengths, target_lengths)
    options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    loss = run_loss(_ctc_loss_with_logits, inputs, options)
    return loss.squeeze(0) if logits.dim() == 2 and reduction == "none" else loss


def _inputs(
    name: str,
    argument: str,
    scores: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
) -> tuple[Tensor, ...]:
    """Return the four tensors as the op takes them: batched, and on one device."""
    check_tensor(name, argument, scores)
    check_tensor(name, "targets", targets)
    of_inputs = _lengths(name, "input_lengths", input_lengths)
    of_targets = _lengths(name, "target_lengths", target_lengths)
    if scores.dim() not in (2, 3):
        raise ArgumentError(
            f"{name}: {argument}: expected shape [frames, batch, classes] or [frames, classes], "
            f"got {list(scores.shape)}"
        )
    if scores.dim() == 2:
        scores = scores.unsqueeze(1)
        targets = targets.unsqueeze(0) if targets.dim() == 1 else targets
    if targets.dtype not in _READ_AS_THEY_ARE:  # PyTorch takes even float labels
        targets = targets.long()
    device = scores.device
    return scores, targets.to(device), of_inputs.to(device), of_targets.to(device)


def _lengths(name: str, argument: str, lengths: Lengths) -> Tensor:
    if isinstance(lengths, Tensor):
        check_tensor(name, argument, lengths)
        if lengths.dtype in (torch.int8, torch.int16):
            lengths = lengths.long()
        return lengths if lengths.dim() == 1 else lengths.reshape(-1)
    numbers = list(lengths) if isinstance(lengths, Sequence) else [lengths]
    for number in numbers:
        if not isinstance(number, int) and not hasattr(number, "__index__"):
            raise ArgumentTypeError(
                f"{name}: {argument}: expected a Tensor or integers, got {type(number).__name__}"
            )
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")
