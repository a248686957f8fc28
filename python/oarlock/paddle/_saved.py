"""Tensors that wait for a backward pass, where `saved_tensors_hooks` and `recompute` see them."""

import weakref
from typing import Any

from paddle import Tensor, _C_ops, set_grad_enabled
from paddle.base import core

Tensors = tuple[Tensor | None, ...]


class _Probe(list[Tensor]):
    """A list that can be referred to weakly."""


def has_hooks() -> bool:
    """Paddle has no function for this. Under hooks, a context lets go of the list that it saves."""
    context = core.eager.PyLayer()
    context.container = probe = _Probe()
    reference = weakref.ref(probe)
    del probe
    return reference() is None


class Held:
    """Without hooks, the tensors themselves."""

    def __init__(self, op: str, tensors: Tensors) -> None:
        self._op = op
        self._tensors = tuple([None if t is None else t.detach() for t in tensors])
        self._versions = self._current_versions()

    def unpack(self) -> Tensors:
        if self._current_versions() != self._versions:
            raise RuntimeError(
                f"{self._op}: a tensor that the backward pass needs has been changed in place"
            )
        return self._tensors

    def _current_versions(self) -> list[int]:
        return [tensor.inplace_version for tensor in self._tensors if tensor is not None]


class Packed:
    """Under hooks, what they make of the tensors. The context of a `PyLayer` calls them for us.

    `recompute` gives a tensor's memory back without its strides, so the hooks get dense tensors.
    """

    def __init__(self, tensors: Tensors) -> None:
        # An empty tensor has no memory to give to a hook.
        self._empty = [t.detach() if t is not None and 0 in t.shape else None for t in tensors]
        self._orders: dict[int, list[int]] = {}
        dense = []
        for i, tensor in enumerate(tensors):
            if tensor is not None and self._empty[i] is None:
                self._orders[i] = order = _memory_order(tensor)
                dense.append(_C_ops.transpose(tensor.detach(), order).contiguous())
        self._context = core.eager.PyLayer()
        # Paddle leaves gradients off after a hook that returns None, as one of `recompute`'s does.
        with set_grad_enabled(True):
            self._context.container = tuple(dense)

    def unpack(self) -> Tensors:
        tensors: list[Any] = [*self._empty]
        for (i, order), dense in zip(self._orders.items(), self._context.container, strict=True):
            inverse = [order.index(axis) for axis in range(len(order))]
            tensors[i] = _C_ops.transpose(dense.detach(), inverse)
        return tuple(tensors)


def save(op: str, tensors: Tensors, hooked: bool) -> Held | Packed:
    return Packed(tensors) if hooked else Held(op, tensors)


def _memory_order(tensor: Tensor) -> list[int]:
    axes = list(range(tensor.ndim))
    return axes if tensor.is_contiguous() else sorted(axes, key=lambda axis: -tensor.strides[axis])
