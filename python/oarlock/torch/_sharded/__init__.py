"""The loss and the head with the classes split over a process group. See docs/sharding.md.

Each function takes the inputs and options of its op. This package is imported on first use, since
not every PyTorch has torch.distributed.

One all-gather of each token's statistics replaces the usual all-reduces of a maximum and some sums.
Its traffic grows with the number of ranks R, which is the price of a single round. By the ring
algorithms, a rank sends 16 (R - 1) bytes of a float32 loss's statistics for each token. It sends
8 * width * (R - 1) / R bytes of the hidden gradient, as any layer that is split this way must.
Gathering the logits would send 4 * classes * (R - 1) / R.
"""

from typing import Any

import torch
from torch import Tensor

from oarlock.torch._direct import Options
from oarlock.torch._logit_scale import check_scale, scaled
from oarlock.torch._shardable import narrowed
from oarlock.torch._sharded import head, loss
from oarlock.torch._sharded.dtensor import Placement
from oarlock.torch._sharded.group import sharing_failure
from oarlock.torch._sharded.rows import refuse_forward_mode


@torch.compiler.disable  # type: ignore[untyped-decorator]
def cross_entropy(
    inputs: tuple[Any, ...], options: Options, return_softmax: bool, group: Any
) -> tuple[Tensor, Tensor | None]:
    refuse_forward_mode("cross_entropy")
    logits, target, weight, divisor = inputs
    where = Placement("cross_entropy", "input", logits, options["axis"], group)
    whole = (where.whole(weight), where.whole(divisor))
    inputs = (where.shard("input", logits), where.target(target, options["axis"]), *whole)
    result, softmax = loss.cross_entropy(
        "cross_entropy", inputs, options, return_softmax, where.group
    )
    return where.replicated(result), None if softmax is None else where.sharded(softmax)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def linear_cross_entropy(inputs: tuple[Any, ...], options: Options, group: Any) -> Tensor:
    where, inputs = _local_head("linear_cross_entropy", inputs, group)
    scaled_inputs, options = _with_scale("linear_cross_entropy", where, inputs, options)
    result = head.linear_cross_entropy(scaled_inputs, options, where.group)
    return where.replicated(result if scaled_inputs is inputs else narrowed(result, inputs))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def token_scores(inputs: tuple[Any, ...], options: Options, group: Any) -> list[Tensor]:
    where, inputs = _local_head("token_scores", inputs, group)
    inputs, options = _with_scale("token_scores", where, inputs, options)
    return [where.replicated(score) for score in head.token_scores(inputs, options, where.group)]


def _local_head(
    name: str, inputs: tuple[Any, ...], group: Any
) -> tuple[Placement, tuple[Any, ...]]:
    refuse_forward_mode(name)
    input, linear_weight, target, linear_bias, *rest = inputs
    where = Placement(name, "linear_weight", linear_weight, 0, group)
    return where, (
        where.whole(input),
        where.shard("linear_weight", linear_weight),
        where.target(target, input.dim() - 1 if isinstance(input, Tensor) else 0),
        where.shard("linear_bias", linear_bias),
        *map(where.whole, rest),
    )


def _with_scale(
    name: str, where: Placement, inputs: tuple[Any, ...], options: Options
) -> tuple[tuple[Any, ...], Options]:
    """Take a `logit_scale` that is a tensor into the local inputs."""
    if not isinstance(options["logit_scale"], Tensor):
        return inputs, options
    scale = where.whole(options["logit_scale"])
    input, linear_weight, target, bias, *rest = inputs
    with sharing_failure(where.group, input):
        check_scale(name, "logit_scale", scale, input)
    # Each rank has only its own classes' part of the gradient that comes through the bias.
    bias = scaled(bias, head.Replicated.apply(scale.double(), where.group), input)
    local = (scaled(input, scale, input), linear_weight, target, bias, *rest)
    return local, {**options, "logit_scale": 1.0}
