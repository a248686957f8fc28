"""The rule of any declared op under `torch.vmap`.

An op whose elements or rows do not affect each other takes the batch as one more dimension, in one
kernel call. So does a reduced loss, whose terms are then summed for each sample. Any other call
runs a sample at a time.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from oarlock._core import Extent, Op
from oarlock.torch import _fake
from oarlock.torch._direct import Options, Wanted
from oarlock.torch._operands import widened

Run = Callable[[tuple[Any, ...], Options, Wanted, bool], tuple[Any, ...]]
Dims = tuple[int | None, ...]  # where each tensor has its batch, if it has one

# A kernel takes one of these for all of its rows, so it cannot differ from sample to sample.
_SHARED = (Extent.PER_CLASS, Extent.SCALAR)
_UNBATCHABLE = (Extent.PROJECTION, Extent.CUSTOM)


class BatchedCall:
    """One call under vmap. Its inputs have their batch first, if they have one."""

    def __init__(
        self, op: Op, run: Run, size: int, inputs: tuple[Any, ...], dims: Dims, options: Options
    ) -> None:
        self._op = op
        self._run = run
        self._size = size
        self._options = options
        self._is_batched = [dim is not None for dim in dims]
        self._inputs: list[Any] = [
            t if dim is None else t.movedim(dim, 0) for t, dim in zip(inputs, dims, strict=True)
        ]
        # Those of one sample.
        self._shapes: list[Any] = [
            None if t is None else t.shape[int(is_batched) :]
            for t, is_batched in zip(self._inputs, self._is_batched, strict=True)
        ]
        self._rank = len(self._shapes[op.primary])
        self._reduction = options.get("reduction", "none")

    def outputs(self, wanted: Wanted, wide: bool) -> list[Tensor | None]:
        """Return each wanted output, with its batch first."""
        if self._size == 0:
            empty = self._like_one_sample(wanted, wide)
            return [None if o is None else o.new_empty((0, *o.shape)) for o in empty]
        if self._takes_one_call() and (self._reduction == "none" or self._can_reduce(wanted)):
            return self._in_one_call(wanted, wide)
        pairs = list(zip(self._inputs, self._is_batched, strict=True))
        results = [
            self._run(tuple(t[i] if own else t for t, own in pairs), self._options, wanted, wide)
            for i in range(self._size)
        ]
        return [
            torch.stack([result[i] for result in results]) if is_wanted else None
            for i, is_wanted in enumerate(wanted)
        ]

    def _like_one_sample(self, wanted: Wanted, wide: bool) -> tuple[Tensor | None, ...]:
        sample: Any = tuple(
            None if t is None else t.new_empty(shape)
            for t, shape in zip(self._inputs, self._shapes, strict=True)
        )
        return _fake.new_outputs(self._op, sample, self._options, wanted, wide)

    def _takes_one_call(self) -> bool:
        """A bad axis or rank could become a valid one beside the batch, so the loop gets those."""
        if "axis" in self._options:
            axis = self._options["axis"]
            if type(axis) is not int or not -self._rank <= axis < self._rank:
                return False
        # A row's random numbers depend on its place among the rows.
        if "seed" in self._options:
            return False
        return not any(
            operand.extent in _UNBATCHABLE
            or (operand.extent in _SHARED and is_batched)
            or (operand.extent is Extent.BROADCAST and len(shape) > self._rank)
            for operand, shape, is_batched in zip(
                self._op.inputs, self._shapes, self._is_batched, strict=True
            )
            if shape is not None
        )

    def _can_reduce(self, wanted: Wanted) -> bool:
        """Tell whether the loss is a plain sum of its terms, or that sum over their count."""
        given = {
            o.name for o, t in zip(self._op.inputs, self._inputs, strict=True) if t is not None
        }
        given |= {name for name, value in self._options.items() if value is not None}
        has_early_gradients = self._op.gradient and any(
            is_wanted and o.name.startswith("grad_")
            for o, is_wanted in zip(self._op.outputs, wanted, strict=True)
        )
        if has_early_gradients or given & {"divisor", "normalizer"}:
            return False
        is_plain_mean = self._reduction == "mean" and not given & {"weight", "ignore_value"}
        return is_plain_mean or self._reduction == "sum"

    def _in_one_call(self, wanted: Wanted, wide: bool) -> list[Tensor | None]:
        op, options = self._op, dict(self._options)
        inputs = [self._with_batch(i) for i in range(len(self._inputs))]
        if options.get("axis", -1) >= 0:
            options["axis"] += 1
        is_reduced = self._reduction != "none"
        if is_reduced:
            options["reduction"] = "none"
            if op.inputs[0].extent is Extent.LOSS:
                inputs[0] = self._upstream_of_terms(inputs)
        # The terms of a 16-bit loss are summed in float32, as a kernel sums them.
        sums_terms = is_reduced and op.outputs[0].extent is Extent.LOSS
        results = self._run(tuple(inputs), options, wanted, wide or sums_terms)
        outputs = [
            self._with_batch_first(result, operand) if is_wanted else None
            for result, operand, is_wanted in zip(results, op.outputs, wanted, strict=True)
        ]
        if not sums_terms:
            return outputs
        loss = results[0].unsqueeze(-1).flatten(1).sum(1)
        if self._reduction == "mean":
            loss = loss / self._counts(inputs)
        models: Any = self._like_one_sample(wanted, wide)
        return [
            None if output is None else output.to(model.dtype)
            for output, model in zip([loss, *outputs[1:]], models, strict=True)
        ]

    def _with_batch(self, i: int) -> Any:
        tensor, shape, extent = self._inputs[i], self._shapes[i], self._op.inputs[i].extent
        if tensor is None or extent in _SHARED:
            return tensor
        tensor = tensor.expand(self._size, *shape)
        if extent is Extent.BROADCAST:
            return tensor[(slice(None), *[None] * (self._rank - len(shape)))]
        return tensor.movedim(0, 1) if extent is Extent.ROW_STATS else tensor

    def _with_batch_first(self, output: Tensor, operand: Any) -> Tensor:
        if operand.extent is Extent.BROADCAST:  # a gradient, which has the shape of its input
            names = [f"grad_{o.name}" for o in self._op.inputs]
            return output.reshape(self._size, *self._shapes[names.index(operand.name)])
        return output.movedim(1, 0) if operand.extent is Extent.ROW_STATS else output

    def _shape_of_terms(self) -> list[int]:
        """Return the shape of one sample's loss before it is reduced."""
        shape = list(self._shapes[self._op.primary])
        if self._options.get("keepdims"):
            shape[self._options["axis"]] = 1
        elif "axis" in self._options:
            del shape[self._options["axis"]]
        return shape

    def _counts(self, inputs: list[Any]) -> Tensor:
        """Return what each sample's mean divides by."""
        if "ignore_index" in self._options:
            target = inputs[[o.name for o in self._op.inputs].index("target")]
            if not target.is_floating_point():
                kept: Tensor = target.long() != self._options["ignore_index"]
                return kept.unsqueeze(-1).flatten(1).sum(1)
        count, device = math.prod(self._shape_of_terms()), inputs[self._op.primary].device
        return torch.full((self._size,), count, device=device)

    def _upstream_of_terms(self, inputs: list[Any]) -> Tensor:
        upstream = widened(inputs[0]).reshape(self._size)
        if self._reduction == "mean":
            upstream = upstream / self._counts(inputs).clamp(min=1)
        shape = self._shape_of_terms()
        return upstream.reshape(self._size, *[1] * len(shape)).expand(self._size, *shape)
