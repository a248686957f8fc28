"""What autograd needs of any op, from the links between its operands and its gradient op's."""

from typing import Any

from oarlock._core import Op
from oarlock._errors import ArgumentError
from oarlock._links import Links
from oarlock.torch._direct import Options, Tensors
from oarlock.torch._saved import saveable


class Gradient:
    """A gradient op has no gradient op itself. It saves its inputs, for `Derivatives`."""

    def __init__(self, op: Op) -> None:
        self.links = links = Links(op)
        self.name = op.name
        self._has_gradient_op = bool(op.gradient)
        self.saves_primary = links.saves_primary
        self.differentiable = [not op.gradient or linked for linked in links.has_upstream]
        self._constants = links.constants if op.gradient else []

    def check_constants(self, inputs: Tensors) -> None:
        for i, name in self._constants:
            tensor = inputs[i]
            if tensor is not None and tensor.requires_grad:
                raise ArgumentError(
                    f"{self.name}: {name}: expected a tensor that needs no gradient, since this "
                    "op has none for it, got one that requires grad"
                )

    def check_tangents(self, tangents: Tensors) -> None:
        for i, name in self._constants:
            if tangents[i] is not None:
                raise ArgumentError(
                    f"{self.name}: {name}: expected a tensor without a tangent, since this op has "
                    "no derivative for it, got a dual tensor"
                )

    def save(self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options) -> Tensors:
        """Prepare `TorchOp.backward` for a call that `TorchOp.forward` did not make."""
        saved = saveable(
            self.links.pick_saved(inputs + outputs) if self._has_gradient_op else inputs
        )
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.options = options
        ctx.first_shape = None if outputs[0] is None else outputs[0].shape
        return saved
