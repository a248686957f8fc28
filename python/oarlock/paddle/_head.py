"""The language-model head. As in `paddle.nn.Linear`, a weight is [width, classes]."""

from typing import Any, NamedTuple

import paddle
from paddle import Tensor

from oarlock._early import EarlyHead
from oarlock.paddle._adapter import ADAPTER
from oarlock.paddle._conventions import FLOAT_TYPES, as_loss, cast, is_amp, size_of
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator

__all__ = ["linear_cross_entropy", "linear_kl_div", "token_scores", "token_statistics"]

_linear_cross_entropy = Operator("linear_cross_entropy", EarlyHead)
_token_scores = Operator("token_scores")
_token_statistics = Operator("token_statistics")
_linear_kl_div = Operator("linear_kl_div", EarlyHead)


class TokenScores(NamedTuple):
    """What `token_scores` returns. Each is shaped as the input without its last axis."""

    logprob: Tensor
    entropy: Tensor
    argmax: Tensor


class TokenStatistics(NamedTuple):
    """What `token_statistics` returns. A result that was not asked for is None."""

    logprob: Tensor
    entropy: Tensor | None
    argmax: Tensor | None
    mean_logit: Tensor | None
    log_sum_sq_probs: Tensor | None
    candidate_logprobs: Tensor | None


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
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
    scratch_bytes: int = 0,
    name: str | None = None,
) -> Tensor:
    """Return the cross-entropy of input @ linear_weight + linear_bias, without those logits.

    The options are the core's: the mean is over the kept tokens, whatever `ignore_index` is.
    `logit_scale` may be a tensor of one element, which gets a gradient.
    """
    hidden, bias, scale = _with_scale("logit_scale", logit_scale, input, linear_bias)
    count = divisor.detach() if isinstance(divisor, Tensor) else None
    options = {
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "logit_scale": scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "divisor": divisor if count is None else None,
        "scratch_bytes": scratch_bytes,
    }
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (hidden, matrix, _per_token(label, input), bias, weight, count)
    loss = _linear_cross_entropy(inputs, options, is_amp())
    return loss if hidden is input else as_loss(loss, input, linear_weight, linear_bias, weight)


@function()
def token_scores(
    input: Tensor,
    linear_weight: Tensor,
    label: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    name: str | None = None,
) -> TokenScores:
    """Return each token's `logprob` of its label, `entropy` and `argmax`.

    The first two are differentiable, and float32 for a 16-bit input. An ignored token gives 0, 0
    and -1.
    """
    input, linear_bias, scale = _with_scale("logit_scale", logit_scale, input, linear_bias)
    options = {
        "ignore_index": ignore_index,
        "logit_scale": scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
    }
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (input, matrix, _per_token(label, input), linear_bias)
    return TokenScores(*_token_scores.run(inputs, options, (True, True, True))[:3])


@function()
def token_statistics(
    input: Tensor,
    linear_weight: Tensor,
    label: Tensor,
    *,
    linear_bias: Tensor | None = None,
    candidates: Tensor | None = None,
    support: Tensor | None = None,
    ignore_index: int = -100,
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    return_entropy: bool = False,
    return_argmax: bool = False,
    return_mean_logit: bool = False,
    return_log_sum_sq_probs: bool = False,
    name: str | None = None,
) -> TokenStatistics:
    """Return each token's `logprob` of its label, and any further results that are asked for.

    `candidates` are further classes to score, and `support` those over which the log-probabilities
    are normalised. Both are [tokens..., any size], with -1 as padding. Every float result is
    differentiable.
    """
    input, linear_bias, scale = _with_scale("logit_scale", logit_scale, input, linear_bias)
    options = {
        "ignore_index": ignore_index,
        "logit_scale": scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
    }
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (input, matrix, _per_token(label, input), linear_bias, candidates, support)
    flags = (return_entropy, return_argmax, return_mean_logit, return_log_sum_sq_probs)
    wanted = (True, *map(bool, flags), candidates is not None)
    return TokenStatistics(*_token_statistics.run(inputs, options, wanted)[: len(wanted)])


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
    beta: float = 0.0,
    linear_bias: Tensor | None = None,
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    teacher_bias: Tensor | None = None,
    teacher_logit_scale: Tensor | float = 1.0,
    teacher_softcap: float | None = None,
    return_entropy: bool = False,
    name: str | None = None,
) -> Any:
    """Return a teacher's divergence from the student whose logits are input @ linear_weight.

    The teacher is its hidden states and weight, or else its top k for each token, and gets no
    gradient. `mask` is True for the tokens that count. A `beta` of 0 gives KL(teacher, student), 1
    gives KL(student, teacher), and one between them the generalised Jensen-Shannon divergence. With
    `return_entropy`, it returns the loss and the student's entropy for each token.
    """
    others = (
        linear_weight,
        linear_bias,
        teacher_input,
        teacher_weight,
        teacher_logprobs,
        teacher_bias,
    )
    hidden, bias, scale = _with_scale("logit_scale", logit_scale, input, linear_bias)
    teacher_scale = teacher_logit_scale
    if teacher_weight is not None and teacher_input is not None:
        teacher_weight = _by_class("teacher_weight", teacher_weight.detach(), teacher_input)
        teacher_input, teacher_bias, teacher_scale = _with_scale(
            "teacher_logit_scale", teacher_scale, teacher_input, teacher_bias
        )
    expected = "teacher_input and teacher_weight with it"
    require(not isinstance(teacher_scale, Tensor), "teacher_logit_scale", expected, None)
    teacher = (teacher_input, teacher_weight, teacher_logprobs, teacher_indices, teacher_bias)
    frozen = [None if tensor is None else tensor.detach() for tensor in teacher]
    matrix = _by_class("linear_weight", linear_weight, input)
    inputs = (hidden, matrix, *frozen[:-1], mask, bias, frozen[-1])
    options = {
        "temperature": temperature,
        "reduction": reduction,
        "scratch_bytes": scratch_bytes,
        "beta": beta,
        "logit_scale": scale,
        "softcap": softcap,
        "teacher_logit_scale": teacher_scale,
        "teacher_softcap": teacher_softcap,
    }
    wanted = (True, False, False, False, bool(return_entropy))
    outputs = _linear_kl_div.run(inputs, options, wanted, is_amp())
    loss = as_loss(outputs[0], input, *others)
    return (loss, outputs[-1]) if return_entropy else loss


def _with_scale(
    argument: str, scale: Tensor | float, input: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor | None, float]:
    """Return the hidden states, the bias and the number that the op is to take.

    A tensor goes into the first two, since s (h W + b) = (s h) W + s b, and autograd gives its
    gradient. What is not finite stays as it is, and out of that gradient: a masked class's bias, or
    the hidden state of an ignored token.
    """
    if not isinstance(scale, Tensor):
        return input, bias, scale
    require(size_of(scale) == 1, argument, "one element", list(scale.shape))
    require(not scale.is_complex(), argument, "a real number", scale.dtype)
    dtype = ADAPTER.compute_type(input)

    def scaled(tensor: Tensor) -> Tensor:
        if tensor.dtype not in FLOAT_TYPES:  # for the op to refuse
            return tensor
        wide = cast(tensor, dtype)
        finite = wide.isfinite()
        product = paddle.where(finite, wide, paddle.zeros_like(wide)) * cast(scale, dtype).reshape(
            []
        )
        return paddle.where(finite, product, wide)

    with ADAPTER.without_autocast():
        return scaled(input), None if bias is None else scaled(bias), 1.0


def _by_class(argument: str, weight: Tensor, input: Tensor) -> Tensor:
    """Return a view as [classes, width]."""
    fits = weight.ndim == 2 and input.ndim > 0 and weight.shape[0] == input.shape[-1]
    expected = f"shape [width, classes] for hidden states of shape {list(input.shape)}"
    require(fits, argument, expected, list(weight.shape))
    return weight.transpose([1, 0])


def _per_token(label: Tensor, input: Tensor) -> Tensor:
    return label.squeeze(-1) if label.ndim == input.ndim and label.shape[-1] == 1 else label
