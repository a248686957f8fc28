"""Losses whose forward op can also make the gradients, for an upstream gradient of 1.

The head then needs three matrix products in all, and cross-entropy one exponential for each logit.
Their gradient ops would repeat the first.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock.torch._direct import Options, Tensors, Wanted, run_directly
from oarlock.torch._operator import Operator, applier, is_unwatched


def _survives_loss_scaling(tensor: Tensor) -> bool:
    """The scale comes too late for a gradient that float16 has already flushed to 0."""
    return tensor.dtype is not torch.half


class EarlyOperator(Operator):
    """In eager mode, makes a reduced loss's gradients in the forward pass."""

    def __init__(self, name: str, pays: Callable[[Tensor], bool] = _survives_loss_scaling) -> None:
        """`pays` tells whether to do so for an input. It must, for all that need a gradient."""
        super().__init__(name)
        self._pays = pays
        op = self._op
        self._loss_alone = (True, *[False] * (len(op.outputs) - 1))
        self._early = applier(name, _Early)
        self._places = self._gradient.links.early
        self._no_other_outputs = (None,) * (len(op.outputs) - 1)

    def loss(self, inputs: Tensors, options: Options, wide: bool) -> Tensor:
        result: Tensor = self.run(inputs, options, self._loss_alone, wide)[0]
        return result

    def _run_recorded(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool, inplace: bool
    ) -> Tensors:
        if wanted != self._loss_alone or options["reduction"] == "none":
            return super()._run_recorded(inputs, options, wanted, wide, inplace)
        computed = [*wanted]
        for i, place in enumerate(self._places):
            tensor = inputs[i]
            if tensor is not None and tensor.requires_grad:
                if place is None or not self._pays(tensor):
                    return super()._run_recorded(inputs, options, wanted, wide, inplace)
                computed[place] = True
        call = (self._op, self._gradient, self._places, options, tuple(computed), wide)
        return (self._early(*inputs, call), *self._no_other_outputs)


class _Early(torch.autograd.Function):
    """Takes the inputs, then a tuple of everything else."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs, call = arguments[:-1], arguments[-1]
        op, _, _, options, computed, wide = call
        outputs = run_directly(op, inputs, options, computed, wide)
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        ctx.call = call
        ctx.early = outputs[1:]
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> Tensors:
        op, gradient, places, options, computed, wide = ctx.call
        inputs = ctx.saved_tensors  # raises if one was changed since
        # `.grad` takes a buffer without a copy only if nothing else refers to it.
        early, ctx.early = ctx.early, None
        if upstream is None:
            return (None,) * (len(inputs) + 1)
        scale = _as_scale(upstream)
        if scale is None:
            del early
            absent = (None,) * len(computed)
            saved = gradient.links.pick_saved(inputs + absent)
            upstreams = (upstream, *absent[1:])
            return (*gradient.run(saved, upstreams, options, ctx.needs_input_grad), None)
        if early is None:
            # By the same route, so that every backward pass gives the same bits.
            early = run_directly(op, inputs, options, computed, wide, None, False)[1:]
        if isinstance(scale, Tensor):
            _scale_on_device(early, scale, places[op.primary])
        elif scale != 1:
            for tensor in early:
                if tensor is not None:
                    tensor.mul_(scale)
        return (*[None if place is None else early[place - 1] for place in places], None)


def _as_scale(upstream: Tensor) -> Tensor | float | None:
    """Return None if scaling won't do: there is more to it than a number, such as a graph."""
    if torch.is_grad_enabled() or not is_unwatched((upstream,)):
        return None
    if not _is_free_to_read(upstream):
        return upstream
    scale = upstream.item()
    return scale if math.isfinite(scale) else None  # an ignored token's 0 must stay 0


def _is_free_to_read(tensor: Tensor) -> bool:
    """Reading a device's number waits for its stream, and breaks a graph's capture."""
    return tensor.is_cpu


def _scale_on_device(early: Tensors, scale: Tensor, primary_place: int | None) -> None:
    for place, tensor in enumerate(early, start=1):
        if tensor is None:
            continue
        # The scale may be infinite, and an ignored token's 0 must stay 0.
        zeros = tensor == 0 if place == primary_place else None
        # A 0-d scale would first be rounded to the gradient's type.
        tensor.mul_(scale.reshape([1] * tensor.dim()))
        if zeros is not None:
            tensor.masked_fill_(zeros, 0)
