"""Every derivative but the first in reverse mode, which has kernels.

They all come from the lowering of the gradient op, so they agree with the kernels at kinks. A
second derivative is its derivative. Forward mode is its transpose, since a gradient op multiplies
its upstream gradient by the transposed Jacobian.
"""

from typing import Any

import torch
from torch import Tensor

from oarlock._core import Extent, Op, TorchOp, ops
from oarlock._derivatives import pull_back, push_forward, transposed
from oarlock._errors import UnsupportedError
from oarlock._links import Links
from oarlock._lowered import Program, lower
from oarlock.torch._cpu_programs import run_on_cpu
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._front_end import is_unwatched
from oarlock.torch._labels import RELABELLED
from oarlock.torch._primitives import Described, run_program, types_of


class Derivatives:
    """For one op or gradient op."""

    def __init__(self, op: Op, links: Links, eager: TorchOp) -> None:
        self._op = op
        self._links = links
        self._eager = eager
        # An activation's Jacobian is its own transpose, so its gradient's kernel can apply it.
        self._is_activation = (
            len(op.inputs) == (1 if op.gradient else 2)
            and [operand.extent for operand in op.outputs] == [Extent.FULL]
            and all(operand.extent is Extent.FULL for operand in op.inputs)
            and "axis" not in op.defaults
        )

    def gradients(
        self, inputs: Tensors, upstreams: Tensors, options: Options, needed: Wanted
    ) -> Tensors:
        """The backward pass of a gradient op, with the arguments of `TorchOp.gradients`."""
        if not any(_present(upstreams)):
            return (None,) * len(needed)
        program = self._lowered(inputs, options, _present(upstreams))
        padding = (None,) * (len(needed) - len(inputs))
        needed = tuple(needed[: len(inputs)])
        if not (self._is_activation and needed[0]):
            return _gradients(program, inputs, upstreams, needed) + padding
        of_upstream = self._eager.run((upstreams[0], inputs[1]), options, (True,), False)
        return (
            of_upstream + _gradients(program, inputs, upstreams, (False, needed[1]))[1:] + padding
        )

    def tangents(
        self,
        saved: Tensors,
        tangents: Tensors,
        options: Options,
        outputs: tuple[Described | None, ...],
    ) -> Tensors:
        """Return each output's tangent. `outputs` has None for those that are to get none."""
        if not any(_present(outputs)):
            return (None,) * len(outputs)
        if not self._op.gradient:
            return _tangents(self._lowered(saved, options, _present(outputs)), saved, tangents)
        if self._is_activation:
            return self._eager.gradients(saved, tangents, options, (True,))

        links = self._links
        tangents = links.pick_wanted(tangents)
        # For each input of the gradient op, the output whose upstream gradient it is, or None.
        sources = links.pick_inputs([*[None] * len(saved), *range(len(outputs))])
        types = links.pick_inputs(types_of((*saved, *outputs)))
        gradient = lower(RELABELLED[ops[self._op.gradient]], types, options, _present(tangents))
        program = transposed(gradient, types_of(tangents), _present(sources))
        results = _recorded(program, (*saved, *tangents))
        by_output = dict(zip([i for i in sources if i is not None], results, strict=True))
        return tuple(by_output.get(i) for i in range(len(outputs)))

    def _lowered(self, inputs: Tensors, options: Options, wanted: Wanted) -> Program:
        if (sampling := options.get("gradient_sampling")) is not None:
            raise UnsupportedError(
                f"{self._op.name.removesuffix('_grad')}: gradient_sampling: expected None for a "
                f"second derivative, since a sampled gradient has no derivative, got {sampling}"
            )
        return lower(RELABELLED[self._op], types_of(inputs), options, wanted)


def _present(values: tuple[object, ...]) -> tuple[bool, ...]:
    return tuple(value is not None for value in values)


def _gradients(program: Program, arguments: Tensors, upstreams: Tensors, needed: Wanted) -> Tensors:
    return _recorded(pull_back(program, types_of(upstreams), needed), (*arguments, *upstreams))


def _tangents(program: Program, arguments: Tensors, tangents: Tensors) -> Tensors:
    return _recorded(push_forward(program, types_of(tangents)), (*arguments, *tangents))


def _recorded(program: Program, arguments: Tensors) -> Tensors:
    """Run a program as one node of autograd's graph, which saves only the arguments."""
    if not any(_present(program.results)):
        return (None,) * len(program.results)
    if not is_unwatched(arguments):
        return _with_gaps(program, OarlockDerivative.apply(program, *arguments))
    if not torch.is_grad_enabled():
        return _run(program, arguments)
    return _with_gaps(program, _apply_plainly(program, *arguments))


def _run(program: Program, arguments: Tensors) -> Tensors:
    """The faster way reads values and overwrites tensors, which only plain CPU tensors allow."""
    is_plain = is_unwatched(arguments) and all(t is None or t.is_cpu for t in arguments)
    results = run_on_cpu(program, arguments) if is_plain else None
    return run_program(program, arguments) if results is None else results


def _with_gaps(program: Program, values: Tensors) -> Tensors:
    remaining = iter(values)
    return tuple(None if result is None else next(remaining) for result in program.results)


def _without_gaps(program: Program, values: Tensors) -> Tensors:
    return tuple(v for v, result in zip(values, program.results, strict=True) if result is not None)


class OarlockDerivative(torch.autograd.Function):
    """Takes a program and its arguments. vmap takes no results of None, so those are left out."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*given: Any) -> Tensors:
        return _without_gaps(given[0], _run(given[0], given[1:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.program = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
        program, needed = ctx.program, tuple(ctx.needs_input_grad[1:])
        if not any(_present(upstreams)):
            return (None,) * len(ctx.needs_input_grad)
        return None, *_gradients(program, ctx.saved_tensors, _with_gaps(program, upstreams), needed)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensors:
        return _without_gaps(ctx.program, _tangents(ctx.program, ctx.saved_tensors, tangents))


# The C++ `apply`. Python's adds only what torch.func needs, and takes longer than a small program.
_apply_plainly: Any = super(torch.autograd.Function, OarlockDerivative).apply
