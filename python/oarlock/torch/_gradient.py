"""Autograd for any op, from the links between its operands and those of its gradient op."""

from collections.abc import Callable, Sequence
from operator import itemgetter, or_
from typing import Any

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

        saved, differentiated = linked(LinkKind.SAVED), linked(LinkKind.GRADIENT)
        inputs = range(len(op.inputs))
        outputs = range(len(inputs), len(inputs) + len(op.outputs))

        self.name = op.name
        self.saves_primary = op.primary in saved
        self.differentiable = [run is None or i in linked(LinkKind.UPSTREAM) for i in outputs]
        self._run = run
        self._constants = [
            (i, op.inputs[i].name) for i in inputs if run and i not in differentiated
        ]
        self._is_saved = [i in saved for i in outputs]
        self._pick_saved = _picker(saved)
        self._pick_differentiated = _picker(differentiated)
        # The gradient op's inputs, from (*saved tensors, *gradients of the outputs).
        self._pick_inputs = _picker(
            [
                saved.index(link.forward_operand)
                if link.kind is LinkKind.SAVED
                else len(saved) + outputs.index(link.forward_operand)
                for link in op.links
                if link.kind is not LinkKind.GRADIENT
            ]
        )
        # A gradient for each input, from (*the gradient op's outputs, None).
        self._pick_gradients = _picker(
            [differentiated.index(i) if i in differentiated else -1 for i in inputs]
        )

    def prepare(self, inputs: Tensors, wanted: Wanted) -> Wanted:
        """Return the outputs that the caller or the backward pass needs."""
        for i, name in self._constants:
            tensor = inputs[i]
            if tensor is not None and tensor.requires_grad:
                raise ArgumentError(
                    f"{self.name}: {name}: expected a tensor that needs no gradient, since this "
                    "op has none for it, got one that requires grad"
                )
        return tuple(map(or_, wanted, self._is_saved))

    def save(self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options) -> None:
        ctx.save_for_backward(*self._pick_saved(inputs + outputs))
        ctx.set_materialize_grads(False)
        ctx.gradient = self
        ctx.options = options
        ctx.first_shape = None if outputs[0] is None else outputs[0].shape

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        """Return a gradient for each input. Autograd casts it and sums it over broadcast axes."""
        if self._run is None:
            raise NotImplementedError(f"{self.name}: second derivatives are not supported")
        needed = self._pick_differentiated(ctx.needs_input_grad)
        if upstreams[0] is None:
            other = next((upstream for upstream in upstreams if upstream is not None), None)
            if other is None:
                return self._pick_gradients([None] * len(needed))
            upstreams = (other.new_zeros(()).expand(ctx.first_shape), *upstreams[1:])
        inputs = self._pick_inputs(ctx.saved_tensors + upstreams)
        return self._pick_gradients((*self._run(inputs, ctx.options, needed), None))


def _picker(places: list[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Return an `itemgetter` that always gives a tuple. A loop would show in a small call."""
    if len(places) > 1:
        return itemgetter(*places)
    return (lambda items: (items[places[0]],)) if places else (lambda _: ())
