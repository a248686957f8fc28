"""The cosine, triplet and multilabel margin losses."""

import math
from collections.abc import Callable
from functools import partial

import paddle
from paddle import Tensor

from oarlock._early import EarlyLoss
from oarlock.paddle._adapter import ADAPTER
from oarlock.paddle._conventions import (
    FLOAT_TYPES,
    amp_widens_loss,
    as_loss,
    broadcast,
    cast,
    widened,
)
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator, Options

__all__ = [
    "cosine_embedding_loss",
    "multi_label_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

Distance = Callable[[Tensor, Tensor], Tensor]
Triplet = tuple[Tensor, Tensor, Tensor]

_COSINE_EPSILON = 1e-11  # ten times PyTorch's

_cosine_embedding_loss = Operator("cosine_embedding_loss", EarlyLoss, x="input1", other="input2")
_margin_ranking_loss = Operator("margin_ranking_loss", EarlyLoss)
_multilabel_margin_loss = Operator("multilabel_margin_loss", EarlyLoss)
_triplet_margin_loss = Operator("triplet_margin_loss", EarlyLoss, anchor="input", eps="epsilon")


@function()
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return 1 - cos where the label is 1, and max(0, cos - margin) where it is -1."""
    shape = list(input1.shape)
    require(label.ndim == 1, "label", "one dimension", list(label.shape))
    require(input1.ndim in (1, 2), "input1", "one or two dimensions", shape)
    require(list(input2.shape) == shape, "input2", f"shape {shape}", list(input2.shape))
    # The label is only compared, so it has neither a gradient nor a say in the type.
    label = cast(label.detach(), input1.dtype) if label.dtype in FLOAT_TYPES else label
    x, other = broadcast(input1=_with_an_element(input1), input2=_with_an_element(input2))
    if shape[:-1] != list(label.shape):
        x, other, labels = broadcast(input1=x, input2=other, label=label.unsqueeze(-1))
        label = labels[:, 0]
    options = {"reduction": reduction, "margin": margin, "eps": _COSINE_EPSILON}
    loss = _cosine_embedding_loss((x, other, label), options, amp_widens_loss(x))
    return as_loss(loss, input1, input2)


@function()
def multi_label_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return the sum of max(0, 1 - input[label] + input[j]) / C, over labels and other classes j.

    A row's labels end at its first -1. The label may have fewer columns than the input.
    """
    require(input.ndim == 2, "input", "two dimensions", list(input.shape))
    require(label.ndim == 2, "label", "two dimensions", list(label.shape))
    if (lacking := input.shape[1] - label.shape[1]) > 0:
        padding = paddle._C_ops.full([label.shape[0], lacking], -1, label.dtype, label.place)
        label = paddle.concat([label, padding], 1)
    return _multilabel_margin_loss((input, label), {"reduction": reduction}, amp_widens_loss(input))


@function()
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return max(0, margin + d(input, positive) - d(input, negative)).

    d(a, b) is the p-norm of a - b + epsilon along the last axis. With `swap`, d(positive, negative)
    stands for d(input, negative) where it is smaller. For a p below 1, which gives no true norm,
    and for a negative epsilon, Paddle computes the distances.
    """
    triplet = _checked(input, positive, negative, margin)
    options = {"reduction": reduction, "margin": margin}
    if (isinstance(p, int | float) and p < 1) or (isinstance(epsilon, int | float) and epsilon < 0):
        distance = partial(paddle.nn.functional.pairwise_distance, p=p, epsilon=epsilon)
        wide = (widened(input), widened(positive), widened(negative))
        return as_loss(_with_distance(distance, wide, swap, options), *triplet)
    return _with_norm(triplet, options | {"p": p, "eps": epsilon, "swap": bool(swap)})


@function()
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return `triplet_margin_loss` for any distance that is never negative.

    A negative one is an error on the CPU, and gives NaN on any other device.
    """
    triplet = _checked(input, positive, negative, margin)
    options = {"reduction": reduction, "margin": margin}
    if distance_function is None:
        return _with_norm(triplet, options | {"swap": bool(swap)})
    return _with_distance(distance_function, triplet, swap, options)


def _with_an_element(vectors: Tensor) -> Tensor:
    """The ops refuse vectors without elements. A single 0 gives the same loss."""
    return vectors.sum(-1, keepdim=True) if list(vectors.shape[-1:]) == [0] else vectors


def _checked(input: Tensor, positive: Tensor, negative: Tensor, margin: float) -> Triplet:
    shape = list(input.shape)
    require(list(positive.shape) == shape, "positive", f"shape {shape}", list(positive.shape))
    require(list(negative.shape) == shape, "negative", f"shape {shape}", list(negative.shape))
    require(not isinstance(margin, int | float) or margin >= 0, "margin", "0 or more", margin)
    return input, positive, negative


def _with_norm(triplet: Triplet, options: Options) -> Tensor:
    input, positive, negative = map(_with_an_element, triplet)
    inputs = broadcast(input=input, positive=positive, negative=negative)
    return _triplet_margin_loss(inputs, options, amp_widens_loss(input))


def _with_distance(distance: Distance, triplet: Triplet, swap: bool, options: Options) -> Tensor:
    input, positive, negative = triplet
    near, far = distance(input, positive), distance(input, negative)
    if swap:
        far = paddle.minimum(far, distance(positive, negative))
    is_negative = (widened(near) < 0) | (widened(far) < 0)
    if ADAPTER.is_on_host(near):
        expected = "distances of 0 or more"
        require(not is_negative.any(), "distance_function", expected, "a negative one")
    else:  # an error would have to wait for the device
        wide = widened(near)
        poison = paddle.where(
            is_negative, paddle.full_like(wide, math.nan), paddle.zeros_like(wide)
        )
        near = cast(wide + poison, near.dtype)
    inputs = (far, near, paddle.ones_like(near))
    return _margin_ranking_loss(inputs, options, amp_widens_loss(far))
