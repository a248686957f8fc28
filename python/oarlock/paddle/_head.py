"""The language-model head. As in `paddle.nn.Linear`, a weight is [width, classes]."""

from typing import NamedTuple

from paddle import Tensor

from oarlock._early import EarlyHead
from oarlock.paddle._conventions import is_amp
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator

__all__ = ["linear_cross_entropy", "linear_kl_div", "token_scores"]

_linear_cross_entropy = Operator("linear_cross_entropy", EarlyHead)
_token_scores = Operator("token_scores")
_linear_kl_div = Operator("linear_kl_div", EarlyHead)


class TokenScores(NamedTuple):
    """What `token_scores` returns. Each is shaped as the input without its last axis."""

    logprob: Tensor
    entropy: Tensor
    argmax: Tensor


@function()
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    label: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
    scratch_bytes: int = 0,
    name: str | None = None,
) -> Tensor:
    """Return the cross-entropy of input @ linear_weight + linear_bias, without those logits.

    The options are the core's: the mean is over the kept tokens, whatever `ignore_index` is.
    """
    count = divisor.detach() if isinstance(divisor, Tensor) else None
    options = {
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "divisor": divisor if count is None else None,
        "scratch_bytes": scratch_bytes,
    }
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (input, matrix, _per_token(label, input), linear_bias, weight, count)
    return _linear_cross_entropy(inputs, options, is_amp())


@function()
def token_scores(
    input: Tensor,
    linear_weight: Tensor,
    label: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    name: str | None = None,
) -> TokenScores:
    """Return each token's `logprob` of its label, `entropy` and `argmax`.

    The first two are differentiable, and float32 for a 16-bit input. An ignored token gives 0, 0
    and -1.
    """
    options = {
        "ignore_index": ignore_index,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
    }
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (input, matrix, _per_token(label, input), linear_bias)
    return TokenScores(*_token_scores.run(inputs, options, (True, True, True))[:3])


@function()
def linear_kl_div(
    input: Tensor,
    linear_weight: Tensor,
    *,
    teacher_input: Tensor | None = None,
    teacher_weight: Tensor | None = None,
    teacher_logprobs: Tensor | None = None,
    teacher_indices: Tensor | None = None,
    mask: Tensor | None = None,
    temperature: float = 1.0,
    reduction: str = "mean",
    scratch_bytes: int = 0,
    name: str | None = None,
) -> Tensor:
    """Return KL(teacher, student), where the student's logits are input @ linear_weight.

    The teacher is its hidden states and weight, or else its top k for each token, and gets no
    gradient. `mask` is True for the tokens that count.
    """
    if teacher_weight is not None and teacher_input is not None:
        teacher_weight = _by_class("teacher_weight", teacher_weight.detach(), teacher_input)
    teacher = (teacher_input, teacher_weight, teacher_logprobs, teacher_indices)
    frozen = [None if tensor is None else tensor.detach() for tensor in teacher]
    inputs = (input, _by_class("linear_weight", linear_weight, input), *frozen, mask)
    options = {"temperature": temperature, "reduction": reduction, "scratch_bytes": scratch_bytes}
    return _linear_kl_div(inputs, options, is_amp())


def _by_class(argument: str, weight: Tensor, input: Tensor) -> Tensor:
    """Return a view as [classes, width]."""
    fits = weight.ndim == 2 and input.ndim > 0 and weight.shape[0] == input.shape[-1]
    expected = f"shape [width, classes] for hidden states of shape {list(input.shape)}"
    require(fits, argument, expected, list(weight.shape))
    return weight.transpose([1, 0])


def _per_token(label: Tensor, input: Tensor) -> Tensor:
    return label.squeeze(-1) if label.ndim == input.ndim and label.shape[-1] == 1 else label
