"""Autograd for any op, from the links between its operands and those of its gradient op."""

from collections.abc import Callable
from typing import Any

from oarlock._core import Op
from oarlock._errors import ArgumentError
from oarlock._links import Links
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._saved import saveable

Run = Callable[[Tensors, Options, Wanted], Tensors]


class Gradient:
    """What to save in a forward call, and how to run the gradient op on it.

    A gradient op has no gradient op itself. Its `run` is None, and its backward pass raises.
    """

    def __init__(self, op: Op, run: Run | None) -> None:
        self.links = links = Links(op)
        self.name = op.name
        self.saves_primary = links.saves_primary
        self.differentiable = [run is None or linked for linked in links.has_upstream]
        self._run = run
        self._constants = links.constants if run else []

    def prepare(self, inputs: Tensors, wanted: Wanted) -> Wanted:
        """Return the outputs that the caller or the backward pass needs."""
        for i, name in self._constants:
            tensor = inputs[i]
            if tensor is not None and tensor.requires_grad:
                raise ArgumentError(
                    f"{self.name}: {name}: expected a tensor that needs no gradient, since this "
                    "op has none for it, got one that requires grad"
                )
        return self.links.with_saved(wanted)

    def save(self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options) -> None:
        ctx.save_for_backward(*saveable(self.links.pick_saved(inputs + outputs)))
        ctx.set_materialize_grads(False)
        ctx.gradient = self
        ctx.options = options
        ctx.first_shape = None if outputs[0] is None else outputs[0].shape

    def backward(self, ctx: Any, upstreams: Tensors) -> Tensors:
        """Return a gradient for each input. Autograd casts it and sums it over broadcast axes."""
        if upstreams[0] is None:
            other = next((upstream for upstream in upstreams if upstream is not None), None)
            if other is not None:
                upstreams = (other.new_zeros(()).expand(ctx.first_shape), *upstreams[1:])
        return self.run(ctx.saved_tensors, upstreams, ctx.options, ctx.needs_input_grad)

    def run(self, saved: Tensors, upstreams: Tensors, options: Options, needed: Wanted) -> Tensors:
        if self._run is None:
            raise NotImplementedError(f"{self.name}: second derivatives are not supported")
        links = self.links
        wanted = links.pick_wanted(needed)
        if upstreams[0] is None:
            return links.pick_gradients([None] * len(wanted))
        outputs = self._run(links.pick_inputs(saved + upstreams), options, wanted)
        return links.pick_gradients((*outputs, None))
