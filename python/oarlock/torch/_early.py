"""Losses whose forward op can also make the gradients, for an upstream gradient of 1.

The head then needs three matrix products in all. Its gradient op would repeat the first.
"""

import math
from typing import Any

import torch
from torch import Tensor

from oarlock.torch._direct import Options, Tensors, Wanted, run_directly
from oarlock.torch._operator import Operator, function_named, is_unwatched


class EarlyOperator(Operator):
    """In eager mode, makes a reduced loss's gradients in the forward pass."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        op = self._op
        self._loss_alone = (True, *[False] * (len(op.outputs) - 1))
        self._early = function_named(name, _Early)
        # For each output, the input whose gradient it is, if any.
        inputs = {f"grad_{operand.name}": i for i, operand in enumerate(op.inputs)}
        self._sources = [inputs.get(output.name) for output in op.outputs]

    def loss(self, inputs: Tensors, options: Options, wide: bool) -> Tensor:
        result: Tensor = self.run(inputs, options, self._loss_alone, wide)[0]
        return result

    def _run_recorded(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool, inplace: bool
    ) -> Tensors:
        # Loss scaling comes too late for a gradient that float16 has already flushed to 0.
        flushes = any(t is not None and t.requires_grad and t.dtype is torch.half for t in inputs)
        if flushes or options["reduction"] == "none":
            return super()._run_recorded(inputs, options, wanted, wide, inplace)
        call = (self._op, self._gradient, self._sources, options, wanted, wide)
        return (self._early.apply(*inputs, call), *[None] * (len(wanted) - 1))


class _Early(torch.autograd.Function):
    """Takes the inputs, then a tuple of everything else."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs = arguments[:-1]
        op, gradient, sources, options, wanted, wide = arguments[-1]
        computed = [
            needed if source is None else ctx.needs_input_grad[source]
            for needed, source in zip(gradient.prepare(inputs, wanted), sources, strict=True)
        ]
        outputs = run_directly(op, inputs, options, tuple(computed), wide)
        gradient.save(ctx, inputs, outputs, options)
        by_input = dict(zip(sources, outputs, strict=True))
        ctx.early = [by_input.get(i) for i in range(len(inputs))]
        ctx.unused = (None,) * (len(outputs) - 1)
        return outputs[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None) -> Tensors:
        # `.grad` takes a buffer without a copy only if nothing else refers to it.
        early, ctx.early = ctx.early, None
        scale = _as_number(upstream)
        if early is None or not math.isfinite(scale):  # an ignored token's 0 must stay 0
            del early
            return (*ctx.gradient.backward(ctx, (upstream, *ctx.unused)), None)
        if scale != 1:
            for gradient in early:
                if gradient is not None:
                    gradient.mul_(scale)
        return (*early, None)


def _as_number(upstream: Tensor | None) -> float:
    """Return NaN if there is more to it than a number, such as a graph or a batch."""
    if upstream is None or torch.is_grad_enabled() or not is_unwatched((upstream,)):
        return math.nan
    return upstream.item()
