"""The language-model head: results from hidden states, without the logits."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from oarlock.torch._conventions import (
    allows_bfloat16,
    as_factor,
    check_tensor,
    is_autocast,
    is_dtensor,
)
from oarlock.torch._direct import Options
from oarlock.torch._early import Distillation
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._logit_scale import with_scale
from oarlock.torch._operator import Operator
from oarlock.torch._shardable import (
    CROSS_ENTROPY,
    LINEAR_CROSS_ENTROPY,
    TOKEN_SCORES,
    check_product,
    full_logits,
    narrowed,
    needs_logits,
)

__all__ = ["linear_cross_entropy", "linear_kl_div", "token_scores", "token_statistics"]

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_linear_kl_div = Distillation()
_token_statistics = Operator("token_statistics")


class TokenScores(NamedTuple):
    """What `token_scores` returns. Each is shaped as the target."""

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


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
    scratch_bytes: int = 0,
    group: "ProcessGroup | None" = None,
    gradient_sampling: float | None = None,
    seed: int | None = None,
) -> Tensor:
    """Return `cross_entropy` of input @ linear_weight.T + linear_bias, with its extra options.

    `input` has the hidden states, [tokens..., width], and `target` their labels, [tokens...].
    `linear_weight` is the output layer's, [classes, width], while `weight` weighs the classes, as
    in `cross_entropy`. `options` is PyTorch's argument, and is ignored. `scratch_bytes` caps the
    working memory; 0 is the device's default. A target of probabilities, or a weight of more than
    two dimensions, needs the logits in full and has no such cap. `logit_scale` may be a tensor of
    one element, which gets a gradient.

    With `group`, `linear_weight` and `linear_bias` hold this rank's classes, in rank order. A
    DTensor that is sharded on the classes needs no `group`. See docs/sharding.md.

    `gradient_sampling` allows a faster, unbiased estimate of the gradients, in which probabilities
    below it are sampled; 2**-11 is a good start. The loss stays exact. `seed` is by default drawn
    from PyTorch's generator.

    The time goes into matrix products of the logits' size. A call without gradients takes one. In
    eager mode, a mean or a sum takes three, because the forward pass makes the gradients too. The
    backward pass makes the logits again, which is a fourth product, for `reduction="none"`, in
    compiled code, and for a float16 input, whose loss scale must be applied before the gradient is
    rounded. A bfloat16 kernel also does so if few tokens' logits fit in `scratch_bytes`. A frozen
    input or weight saves one product.

    A tensor `logit_scale` multiplies the hidden states and the bias in float32, so nothing waits
    for the device or breaks a compiled graph. Outside autocast, a 16-bit input is then multiplied
    as a float32 one is, which is slower on tensor cores and matrix units.

    Autocast never rounds the bias or the logits. On CUDA it casts the hidden states and the weight,
    since the tensor cores need both in 16 bits. On a CPU with a bfloat16 kernel, bfloat16 autocast
    rounds them as they are read, from 256 classes on. That makes no copy, and a float32 weight gets
    its gradient in float32 directly. Any other CPU multiplies in float32.
    """
    if isinstance(input, Proxy) or isinstance(linear_weight, Proxy) or isinstance(target, Proxy):
        return recorded(linear_cross_entropy, locals())
    soft = isinstance(target, Tensor) and target.is_floating_point()
    if soft and ignore_index is not None:
        raise ArgumentError(
            "linear_cross_entropy: ignore_index: expected None for a target of probabilities, "
            f"got {ignore_index}"
        )
    if isinstance(input, Tensor) and input.dim() == 1 and isinstance(target, Tensor):
        # PyTorch takes the one label as [1] too.
        target = target.squeeze(0) if not soft and target.dim() == 1 else target
    divisor_tensor = divisor if isinstance(divisor, Tensor) else None
    inputs = (input, linear_weight, target, linear_bias, weight, divisor_tensor)
    values = {
        "ignore_index": -100 if ignore_index is None else ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "divisor": divisor if divisor_tensor is None else None,
    }
    if group is not None or is_dtensor(linear_weight):
        from oarlock.torch import _sharded

        if gradient_sampling is not None:
            raise UnsupportedError(
                "linear_cross_entropy: gradient_sampling: expected None for a sharded weight, "
                f"got {gradient_sampling}"
            )
        values |= {"scratch_bytes": scratch_bytes, "allow_bfloat16": allows_bfloat16(input)}
        loss: Tensor = _sharded.linear_cross_entropy(inputs, values, group)
        return loss
    if isinstance(logit_scale, Tensor):
        values["logit_scale"] = 1.0
        hidden, bias, _ = with_scale(
            "linear_cross_entropy", "logit_scale", logit_scale, input, linear_bias
        )
        loss = _local_loss(
            (hidden, linear_weight, target, bias, *inputs[4:]),
            values,
            scratch_bytes,
            gradient_sampling,
            seed,
        )
        return narrowed(loss, inputs)
    return _local_loss(inputs, values, scratch_bytes, gradient_sampling, seed)


def _local_loss(
    inputs: tuple[Any, ...],
    values: Options,
    scratch_bytes: int,
    gradient_sampling: float | None,
    seed: int | None,
) -> Tensor:
    if needs_logits(inputs):
        return _through_logits(inputs, values)
    if seed is None:
        draws = gradient_sampling is not None and torch.is_grad_enabled()
        seed = _draw_seed() if draws else 0
    values |= {"scratch_bytes": scratch_bytes, "gradient_sampling": gradient_sampling, "seed": seed}
    values["allow_bfloat16"] = allows_bfloat16(inputs[0])
    inputs = (as_factor(inputs[0]), as_factor(inputs[1]), *inputs[2:])
    return LINEAR_CROSS_ENTROPY.loss(inputs, values, is_autocast(inputs[0]))


def token_scores(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    logit_scale: Tensor | float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    group: "ProcessGroup | None" = None,
) -> TokenScores:
    """Return each token's `logprob` of its target, `entropy` and `argmax`.

    The arguments are those of `linear_cross_entropy`. The first two results are differentiable, and
    float32 for a 16-bit input. An ignored token gives 0, 0 and -1, and ties take the lowest class.
    """
    if isinstance(input, Proxy) or isinstance(linear_weight, Proxy) or isinstance(target, Proxy):
        return recorded(token_scores, locals())
    options = {
        "ignore_index": ignore_index,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
        "allow_bfloat16": allows_bfloat16(input),
    }
    if group is not None or is_dtensor(linear_weight):
        from oarlock.torch import _sharded

        local = (input, linear_weight, target, linear_bias)
        return TokenScores(*_sharded.token_scores(local, options, group))
    input, linear_bias, options["logit_scale"] = with_scale(
        "token_scores", "logit_scale", logit_scale, input, linear_bias
    )
    inputs = (as_factor(input), as_factor(linear_weight), target, linear_bias)
    wanted = (True, True, True, False)
    logprob, entropy, argmax, _ = TOKEN_SCORES.run(inputs, options, wanted)
    return TokenScores(logprob, entropy, argmax)


def token_statistics(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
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
) -> TokenStatistics:
    """Return each token's `logprob` of its target, and any further results that are asked for.

    The other arguments are those of `token_scores`. Every float result is differentiable, and
    float32 for a 16-bit input. An ignored token gives 0, and -1 for `argmax`.

    Args:
        candidates: further classes for each token, [tokens..., k], whose log-probabilities are
            returned too. -1 is padding, and gives 0.
        support: the classes over which `logprob` and `candidate_logprobs` are normalised,
            [tokens..., n], as after top-k sampling. -1 is padding. The target always counts as one
            of them, and a candidate outside them gives -inf.
        return_mean_logit: also return the mean of the logits, after the scale and the cap.
        return_log_sum_sq_probs: also return log(sum(p**2)).
    """
    if isinstance(input, Proxy) or isinstance(linear_weight, Proxy) or isinstance(target, Proxy):
        return recorded(token_statistics, locals())
    _refuse_shards("token_statistics", linear_weight=linear_weight)
    input, linear_bias, scale = with_scale(
        "token_statistics", "logit_scale", logit_scale, input, linear_bias
    )
    options = {
        "ignore_index": ignore_index,
        "logit_scale": scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
        "allow_bfloat16": allows_bfloat16(input),
    }
    inputs = (as_factor(input), as_factor(linear_weight), target, linear_bias, candidates, support)
    flags = (return_entropy, return_argmax, return_mean_logit, return_log_sum_sq_probs)
    wanted = (True, *[bool(flag) for flag in flags], candidates is not None, False)
    return TokenStatistics(*_token_statistics.run(inputs, options, wanted)[:-1])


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
) -> Any:
    """Return a teacher's divergence from the student whose logits are input @ linear_weight.T.

    No gradient reaches the teacher. Each model's bias, scale and cap are as in
    `linear_cross_entropy`.

    Args:
        teacher_input, teacher_weight: the teacher's hidden states and weight, of any width.
        teacher_logprobs, teacher_indices: or else its top k for each token, [tokens..., k], which
            are renormalised.
        mask: True for the tokens that count. The mean is over those.
        temperature: divides both sides' logits, after any cap. The loss is not multiplied by its
            square.
        scratch_bytes: caps the working memory. 0 is the device's default.
        beta: 0 gives KL(teacher, student) and 1 KL(student, teacher). Between them it is
            beta KL(teacher, m) + (1 - beta) KL(student, m), with
            m = beta teacher + (1 - beta) student.
        return_entropy: return the loss and the student's entropy, which is for each token whatever
            the reduction, and differentiable.
    """
    if isinstance(input, Proxy) or isinstance(linear_weight, Proxy):
        return recorded(linear_kl_div, locals())
    name = "linear_kl_div"
    _refuse_shards(name, linear_weight=linear_weight, teacher_weight=teacher_weight)
    teacher_input, teacher_weight, teacher_logprobs, teacher_bias, teacher_scale = [
        _detached(value)
        for value in (
            teacher_input,
            teacher_weight,
            teacher_logprobs,
            teacher_bias,
            teacher_logit_scale,
        )
    ]
    given = (
        input,
        linear_weight,
        linear_bias,
        teacher_input,
        teacher_weight,
        teacher_logprobs,
        teacher_bias,
        None,
    )
    input, linear_bias, scale = with_scale(name, "logit_scale", logit_scale, input, linear_bias)
    if isinstance(teacher_scale, Tensor) and teacher_input is None:
        check_tensor(name, "teacher_logit_scale", teacher_scale)
        raise ArgumentError(
            f"{name}: teacher_logit_scale: expected teacher_input and teacher_weight with it, "
            "got none"
        )
    teacher_input, teacher_bias, teacher_scale = with_scale(
        name, "teacher_logit_scale", teacher_scale, teacher_input, teacher_bias
    )
    options = {
        "temperature": temperature,
        "reduction": reduction,
        "scratch_bytes": scratch_bytes,
        "allow_bfloat16": allows_bfloat16(input),
        "beta": beta,
        "logit_scale": scale,
        "softcap": softcap,
        "teacher_logit_scale": teacher_scale,
        "teacher_softcap": teacher_softcap,
    }
    input = as_factor(input)
    factors = [as_factor(t) for t in (linear_weight, teacher_input, teacher_weight)]
    inputs = (input, *factors, teacher_logprobs, teacher_indices, mask, linear_bias, teacher_bias)
    wide = is_autocast(input)
    loss, entropy = _linear_kl_div.results(inputs, options, wide, bool(return_entropy))
    if isinstance(logit_scale, Tensor) or isinstance(teacher_logit_scale, Tensor):
        loss = narrowed(loss, given)
    return (loss, entropy) if return_entropy else loss


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def _refuse_shards(name: str, **weights: object) -> None:
    for argument, weight in weights.items():
        if is_dtensor(weight):
            raise UnsupportedError(
                f"{name}: {argument}: expected a plain tensor, got a DTensor; use full_tensor()"
            )


def _draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _through_logits(inputs: tuple[Any, ...], options: Options) -> Tensor:
    """A product and `cross_entropy`, with the arithmetic and the loss's type of the fused op."""
    LINEAR_CROSS_ENTROPY.check_types(inputs)
    input, linear_weight, target, linear_bias, weight, divisor = inputs
    check_product("linear_cross_entropy", input, linear_weight, linear_bias)
    logits = full_logits(input, linear_weight, linear_bias)
    options = {**options, "axis": input.dim() - 1}
    wanted = (True, False, False, False)
    try:
        loss: Tensor = CROSS_ENTROPY.run((logits, target, weight, divisor), options, wanted)[0]
    except (ArgumentError, ArgumentTypeError) as error:
        error.args = ("linear_" + str(error).replace("for input of", "for logits of"),)
        raise
    return narrowed(loss, inputs)
