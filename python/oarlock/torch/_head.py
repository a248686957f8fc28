"""The language-model head: results from hidden states, without the logits."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from oarlock._early import EarlyHead
from oarlock._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from oarlock.torch._conventions import as_factor, is_autocast, is_dtensor
from oarlock.torch._direct import Options
from oarlock.torch._early import EarlyOperator
from oarlock.torch._shardable import (
    CROSS_ENTROPY,
    LINEAR_CROSS_ENTROPY,
    TOKEN_SCORES,
    check_product,
    full_logits,
    narrowed,
    needs_logits,
)

__all__ = ["linear_cross_entropy", "linear_kl_div", "token_scores"]

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_linear_kl_div = EarlyOperator("linear_kl_div", EarlyHead)


class TokenScores(NamedTuple):
    """What `token_scores` returns. Each is shaped as the target."""

    logprob: Tensor
    entropy: Tensor
    argmax: Tensor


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
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
    scratch_bytes: int = 0,
    group: "ProcessGroup | None" = None,
    gradient_sampling: float | None = None,
    seed: int | None = None,
) -> Tensor:
    """Return `cross_entropy` of input @ linear_weight.T + linear_bias, with its extra options.

    `input` may have any leading dimensions, and `options` is ignored. `scratch_bytes` caps the
    working memory; 0 is the device's default. A target of probabilities, or a weight of more than
    two dimensions, needs the logits in full and has no such cap.

    With `group`, `linear_weight` and `linear_bias` hold this rank's classes, in rank order. A
    DTensor that is sharded on the classes needs no `group`. See docs/sharding.md.

    `gradient_sampling` allows a faster, unbiased estimate of the gradients, in which probabilities
    below it are sampled; 2**-11 is a good start. The loss stays exact. `seed` is by default drawn
    from PyTorch's generator.
    """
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
        values["scratch_bytes"] = scratch_bytes
        loss: Tensor = _sharded.linear_cross_entropy(inputs, values, group)
        return loss
    if needs_logits(inputs):
        return _through_logits(inputs, values)
    if seed is None:
        draws = gradient_sampling is not None and torch.is_grad_enabled()
        seed = _draw_seed() if draws else 0
    values |= {"scratch_bytes": scratch_bytes, "gradient_sampling": gradient_sampling, "seed": seed}
    inputs = (as_factor(input), as_factor(linear_weight), *inputs[2:])
    return LINEAR_CROSS_ENTROPY.loss(inputs, values, is_autocast(inputs[0]))


def token_scores(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    ignore_index: int = -100,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    scratch_bytes: int = 0,
    group: "ProcessGroup | None" = None,
) -> TokenScores:
    """Return each token's `logprob` of its target, `entropy` and `argmax`.

    The arguments are those of `linear_cross_entropy`. The first two results are differentiable, and
    float32 for a 16-bit input. An ignored token gives 0, 0 and -1, and ties take the lowest class.
    """
    options = {
        "ignore_index": ignore_index,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "scratch_bytes": scratch_bytes,
    }
    if group is not None or is_dtensor(linear_weight):
        from oarlock.torch import _sharded

        local = (input, linear_weight, target, linear_bias)
        return TokenScores(*_sharded.token_scores(local, options, group))
    inputs = (as_factor(input), as_factor(linear_weight), target, linear_bias)
    wanted = (True, True, True, False)
    logprob, entropy, argmax, _ = TOKEN_SCORES.run(inputs, options, wanted)
    return TokenScores(logprob, entropy, argmax)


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
) -> Tensor:
    """Return KL(teacher, student), where the student's logits are input @ linear_weight.T.

    No gradient reaches the teacher.

    Args:
        teacher_input, teacher_weight: the teacher's hidden states and weight, of any width.
        teacher_logprobs, teacher_indices: or else its top k for each token, [tokens..., k], which
            are renormalised.
        mask: True for the tokens that count. The mean is over those.
        temperature: divides both sides' logits. The loss is not multiplied by its square.
        scratch_bytes: caps the working memory. 0 is the device's default.
    """
    options = {"temperature": temperature, "reduction": reduction, "scratch_bytes": scratch_bytes}
    teacher_input, teacher_weight, teacher_logprobs = [
        tensor.detach() if isinstance(tensor, Tensor) else tensor
        for tensor in (teacher_input, teacher_weight, teacher_logprobs)
    ]
    input = as_factor(input)
    others = [as_factor(tensor) for tensor in (linear_weight, teacher_input, teacher_weight)]
    inputs = (input, *others, teacher_logprobs, teacher_indices, mask)
    return _linear_kl_div.loss(inputs, options, is_autocast(input))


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
