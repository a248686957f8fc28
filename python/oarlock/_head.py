"""The language-model head: results from hidden states, without the logits."""

import random
from collections.abc import Collection
from typing import NamedTuple

from oarlock import _core
from oarlock._call import ArrayLike, Options, Reduction, Result, call
from oarlock._cross_entropy import loss_options
from oarlock._errors import ArgumentError, ArgumentTypeError


class TokenScores(NamedTuple):
    """What `token_scores` returns. Each is shaped as the target."""

    logprob: Result
    entropy: Result
    argmax: Result


def linear_cross_entropy(
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: ArrayLike | float | None = None,
    scratch_bytes: int = 0,
    gradient_sampling: float | None = None,
    seed: int | None = None,
    return_stats: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return `cross_entropy` of input @ linear_weight.T + linear_bias, with its options.

    Args:
        input: hidden states, [tokens..., width].
        linear_weight: [classes, width].
        target: integer class labels, [tokens...].
        scratch_bytes: caps the working memory. 0 is the device's default.
        gradient_sampling, seed: those of `linear_cross_entropy_grad`. The loss is always exact.
        return_stats: also return the statistics that speed up `linear_cross_entropy_grad`.
    """
    options, divisor = loss_options(
        ignore_index, reduction, label_smoothing, logit_scale, softcap, z_loss, divisor
    )
    options |= {"scratch_bytes": scratch_bytes, **_sampling(gradient_sampling, seed)}
    inputs = (input, linear_weight, target, linear_bias, weight, divisor)
    return call("linear_cross_entropy", inputs, options, out, device, provider, (return_stats,))


def linear_cross_entropy_grad(
    upstream: ArrayLike | float,
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: ArrayLike | float | None = None,
    scratch_bytes: int = 0,
    gradient_sampling: float | None = None,
    seed: int | None = None,
    stats: ArrayLike | None = None,
    frozen: Collection[str] = (),
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> tuple[Result, ...]:
    """Return the gradients for `input`, `linear_weight` and, if it is given, `linear_bias`.

    Args:
        upstream: the gradient of the loss; a number will do for a reduced one.
        gradient_sampling: allows an unbiased estimate, in which probabilities below this are
            sampled. 2**-11 is a good start.
        seed: of that sampling. By default it is drawn from Python's `random`.
        stats: the forward call's.
        frozen: the names of those whose gradient is not wanted. It is None, and costs nothing.
    """
    options, divisor = loss_options(
        ignore_index, reduction, label_smoothing, logit_scale, softcap, z_loss, divisor
    )
    options |= {"scratch_bytes": scratch_bytes, **_sampling(gradient_sampling, seed)}
    inputs = (upstream, input, linear_weight, target, linear_bias, weight, divisor, stats)
    return _gradients("linear_cross_entropy_grad", inputs, options, frozen, out, device, provider)


def token_scores(
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    ignore_index: int = -100,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    return_stats: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return each token's `logprob` of its target, `entropy` and `argmax`, as a named tuple.

    The arguments are those of `linear_cross_entropy`. An ignored token gives 0, 0 and -1, and ties
    take the lowest class. The scores of a 16-bit input are float32, but `out` may have its type.
    With `return_stats`, the result is a pair of the scores and the stats.
    """
    options = _score_options(ignore_index, logit_scale, softcap, scratch_bytes)
    inputs = (input, linear_weight, target, linear_bias)
    also = (True, True, return_stats)
    outputs = call("token_scores", inputs, options, out, device, provider, also)
    scores = TokenScores(*outputs[:3])
    return (scores, outputs[3]) if return_stats else scores


def token_scores_grad(
    upstream: ArrayLike | float | None,
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: ArrayLike,
    *,
    linear_bias: ArrayLike | None = None,
    ignore_index: int = -100,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    stats: ArrayLike | None = None,
    entropy_upstream: ArrayLike | float | None = None,
    frozen: Collection[str] = (),
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> tuple[Result, ...]:
    """Return the gradients of `token_scores`, as `linear_cross_entropy_grad` does.

    `upstream` is the gradient of `logprob` and `entropy_upstream` that of `entropy`. Either may be
    None.
    """
    options = _score_options(ignore_index, logit_scale, softcap, scratch_bytes)
    inputs = (upstream, input, linear_weight, target, linear_bias, stats, entropy_upstream)
    return _gradients("token_scores_grad", inputs, options, frozen, out, device, provider)


def linear_kl_div(
    input: ArrayLike,
    linear_weight: ArrayLike,
    *,
    teacher_input: ArrayLike | None = None,
    teacher_weight: ArrayLike | None = None,
    teacher_logprobs: ArrayLike | None = None,
    teacher_indices: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
    scratch_bytes: int = 0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return KL(teacher, student), where the student's logits are input @ linear_weight.T.

    Args:
        teacher_input, teacher_weight: the teacher's hidden states and weight, of any width.
        teacher_logprobs, teacher_indices: or else its top k for each token, [tokens..., k], which
            are renormalised.
        mask: True for the tokens that count. The mean is over those.
        temperature: divides both sides' logits. The loss is not multiplied by its square.
        scratch_bytes: caps the working memory. 0 is the device's default.
    """
    options = _kl_options(temperature, reduction, scratch_bytes)
    teacher = (teacher_input, teacher_weight, teacher_logprobs, teacher_indices)
    inputs = (input, linear_weight, *teacher, mask)
    return call("linear_kl_div", inputs, options, out, device, provider)


def linear_kl_div_grad(
    upstream: ArrayLike | float,
    input: ArrayLike,
    linear_weight: ArrayLike,
    *,
    teacher_input: ArrayLike | None = None,
    teacher_weight: ArrayLike | None = None,
    teacher_logprobs: ArrayLike | None = None,
    teacher_indices: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    temperature: float = 1.0,
    reduction: Reduction = "mean",
    scratch_bytes: int = 0,
    frozen: Collection[str] = (),
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> tuple[Result, ...]:
    """Return the gradients for `input` and `linear_weight`, with None for one named in `frozen`."""
    options = _kl_options(temperature, reduction, scratch_bytes)
    teacher = (teacher_input, teacher_weight, teacher_logprobs, teacher_indices)
    inputs = (upstream, input, linear_weight, *teacher, mask)
    return _gradients("linear_kl_div_grad", inputs, options, frozen, out, device, provider)


def _score_options(
    ignore_index: int, logit_scale: float, softcap: float | None, scratch_bytes: int
) -> Options:
    return {
        "ignore_index": ignore_index,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
    }


def _kl_options(temperature: float, reduction: str, scratch_bytes: int) -> Options:
    return {"temperature": temperature, "reduction": reduction, "scratch_bytes": scratch_bytes}


def _sampling(threshold: float | None, seed: int | None) -> Options:
    if seed is None:
        seed = 0 if threshold is None else random.getrandbits(63)
    return {"gradient_sampling": threshold, "seed": seed}


def _gradients(
    name: str,
    inputs: tuple[ArrayLike | float | None, ...],
    options: Options,
    frozen: Collection[str],
    out: ArrayLike | None,
    device: str | None,
    provider: str | None,
) -> tuple[Result, ...]:
    """Return a gradient, or None if frozen, for each differentiable input that was given."""
    op = _core.ops[name]
    absent = {o.name for o, value in zip(op.inputs, inputs, strict=True) if value is None}
    known = [output.name.removeprefix("grad_") for output in op.outputs]
    given = [source for source in known if source != "linear_bias" or source not in absent]
    if isinstance(frozen, str) or not isinstance(frozen, Collection):
        raise ArgumentTypeError(f"{name}: frozen: expected a collection of names, got {frozen!r}")
    wanted = tuple(source not in frozen for source in given)
    if not any(wanted) or any(source not in known for source in frozen):
        raise ArgumentError(f"{name}: frozen: expected some of {given} but not all, got {frozen!r}")
    if out is not None and not wanted[0]:
        raise ArgumentError(f"{name}: out: expected None, since input is frozen, got an array")
    return op.run(inputs, options, wanted, False, out, device, provider, False)[: len(given)]
