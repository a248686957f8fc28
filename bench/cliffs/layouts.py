"""The ways in which people's tensors lie in memory. Each makes a view of a flat tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

Shape = tuple[int, ...]
Arrange = Callable[[Tensor, Shape], Tensor]


def contiguous(flat: Tensor, shape: Sequence[int]) -> Tensor:
    return flat[: math.prod(shape)].view(*shape)


def _innermost(axis: int, flat: Tensor, shape: Shape) -> Tensor:
    sizes = list(shape)
    sizes.append(sizes.pop(axis))
    return contiguous(flat, sizes).movedim(-1, axis)


def _sliced(flat: Tensor, shape: Shape) -> Tensor:
    return contiguous(flat, (*shape[:-1], shape[-1] + 1))[..., :-1]


def _halved(flat: Tensor, shape: Shape) -> Tensor:
    return contiguous(flat, (*shape[:-1], 2 * shape[-1])).chunk(2, -1)[1]


def _strided(flat: Tensor, shape: Shape) -> Tensor:
    return contiguous(flat, (*shape[:-1], 2 * shape[-1]))[..., ::2]


def _broadcast(axis: int, flat: Tensor, shape: Shape) -> Tensor:
    sizes = list(shape)
    sizes[axis] = 1
    return contiguous(flat, sizes).expand(shape)


@dataclass(frozen=True)
class Layout:
    """How the first input lies, and how the other inputs and the upstream gradient do."""

    first: Arrange
    others: Arrange = contiguous
    least_rank: int = 2


_transposed, _channels_last = partial(_innermost, -2), partial(_innermost, 1)

LAYOUTS = {
    "contiguous": Layout(contiguous),
    "transposed": Layout(_transposed, _transposed),
    "transposed-first": Layout(_transposed),
    "channels-last": Layout(_channels_last, _channels_last, least_rank=4),
    "channels-last-first": Layout(_channels_last, least_rank=4),
    "sliced": Layout(_sliced),
    "halved": Layout(_halved, _halved),
    "strided": Layout(_strided),
    "broadcast-0": Layout(partial(_broadcast, 0)),
    "broadcast-1": Layout(partial(_broadcast, 1), least_rank=4),
    "broadcast-2": Layout(partial(_broadcast, 2), least_rank=4),
    "broadcast-last": Layout(partial(_broadcast, -1)),
}
