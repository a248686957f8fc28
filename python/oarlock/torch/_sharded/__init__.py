"""The loss and the head with the classes split over a process group. See docs/sharding.md.

Each function takes the inputs and options of its op. This package is imported on first use, since
not every PyTorch has torch.distributed.
"""

from typing import Any

import torch
from torch import Tensor

from oarlock.torch._direct import Options
from oarlock.torch._sharded import head, loss
from oarlock.torch._sharded.dtensor import Placement


@torch.compiler.disable  # type: ignore[untyped-decorator]
def cross_entropy(
    inputs: tuple[Any, ...], options: Options, return_softmax: bool, group: Any
) -> tuple[Tensor, Tensor | None]:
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
    return where.replicated(head.linear_cross_entropy(inputs, options, where.group))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def token_scores(inputs: tuple[Any, ...], options: Options, group: Any) -> list[Tensor]:
    where, inputs = _local_head("token_scores", inputs, group)
    return [where.replicated(score) for score in head.token_scores(inputs, options, where.group)]


def _local_head(
    name: str, inputs: tuple[Any, ...], group: Any
) -> tuple[Placement, tuple[Any, ...]]:
    input, linear_weight, target, linear_bias, *rest = inputs
    where = Placement(name, "linear_weight", linear_weight, 0, group)
    return where, (
        where.whole(input),
        where.shard("linear_weight", linear_weight),
        where.target(target, input.dim() - 1 if isinstance(input, Tensor) else 0),
        where.shard("linear_bias", linear_bias),
        *map(where.whole, rest),
    )
