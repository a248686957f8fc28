"""Autograd for any op, from the links between its operands and those of its gradient op."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from oarlock._core import LinkKind, Op
from oarlock._errors import ArgumentError
from oarlock.torch._direct import Options, Tensors, Wanted

Run = Callable[[Tensors, Options, Wanted], Tensors]


class Gradient:
    """What to save in a forward call, and how to run the gradient op on it.

    A gradient op has no gradient op itself. Its `run` is None, and its backward pass raises.
    """

    def __init__(self, op: Op, run: Run | None) -> None:
        def linked(kind: LinkKind) -> list[int]:
            return [link.forward_operand for link in op.links if link.kind is kind]

        self.name = op.name
        self._run = run
        self._input_count = count = len(op.inputs)
        self._saved = linked(LinkKind.SAVED)
        self._differentiated = linked(LinkKind.GRADIENT)
        self._constants = {
            i: operand.name
            for i, operand in enumerate(op.inputs)
            if run is not None and i not in self._differentiated
        }
        # Where each input of the gradient op is in (*saved tensors, *gradients of the outputs).
        self._sources = [
            self._saved.index(link.forward_operand)
            if link.kind is LinkKind.SAVED
            else len(self._saved) + link.forward_operand - count
            for link in op.links
            if link.kind is not LinkKind.GRADIENT
        ]
        outputs = range(count, count + len(op.outputs))
        self._saved_outputs = [i in self._saved for i in outputs]
        self.differentiable = [run is None or i in linked(LinkKind.UPSTREAM) for i in outputs]
        self.saves_primary = op.primary in self._saved

    def prepare(self, inputs: Tensors, wanted: Wanted) -> Wanted:
        """Return the outputs that the caller or the backward pass needs."""
        for i, name in self._constants.items():
            tensor = inputs[i]
            if tensor is not None and tensor.requires_grad:
                raise ArgumentError(
                    f"{self.name}: {name}: expected a tensor that needs no gradient, since this "
                    "op has none for it, got one that requires grad"
                )
        return tuple([a or b for a, b in zip(wanted, self._saved_outputs, strict=True)])

    def save(self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options) -> None:
        operands = inputs + outputs
        ctx.save_for_backward(*[operands[i] for i in self._saved])
        ctx.set_materialize_grads(False)
        ctx.gradient = self
        ctx.options = options
        ctx.first_shape = None if outputs[0] is None else outputs[0].shape

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        """Return a gradient for each input. Autograd casts it and sums it over broadcast axes."""
        if self._run is None:
            raise NotImplementedError(f"{self.name}: second derivatives are not supported")
        gradients: list[Tensor | None] = [None] * self._input_count
        if upstreams[0] is None:
            other = next((upstream for upstream in upstreams if upstream is not None), None)
            if other is None:
                return tuple(gradients)
            upstreams = (other.new_zeros(()).expand(ctx.first_shape), *upstreams[1:])
        available = ctx.saved_tensors + upstreams
        needed = ctx.needs_input_grad
        results = self._run(
            tuple([available[i] for i in self._sources]),
            ctx.options,
            tuple([needed[i] for i in self._differentiated]),
        )
        for i, result in zip(self._differentiated, results, strict=True):
            gradients[i] = result
        return tuple(gradients)
