"""Runs any declared op on tensors, by the cheapest route that PyTorch's current state allows.

- A direct call, if nothing needs to see the op.
- An `autograd.Function`, if only a gradient is needed.
- A custom op, which costs microseconds more, for torch.compile, torch.func, tracers, dispatch
  modes and tensor subclasses.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling

from oarlock import _core
from oarlock.torch._conventions import check_tensor
from oarlock.torch._custom_op import CustomOp
from oarlock.torch._direct import RELABELLED, Options, Tensors, Wanted, only, run_directly
from oarlock.torch._gradient import Gradient

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_DIRECT, _RECORDED, _WATCHED = range(3)  # an enum's members are slow to look up


class Operator:
    """One declared op and its gradient op, registered with PyTorch."""

    def __init__(self, name: str) -> None:
        self._op = op = _core.ops[name]
        self._name = name
        self._inputs = [(operand.label, operand.optional) for operand in RELABELLED[op].inputs]
        weights = (_core.Extent.PROJECTION, _core.Extent.CLASS_VECTORS)
        self._is_weight = [operand.extent in weights for operand in op.inputs]
        self._gradient = Gradient(op, Operator(op.gradient).run if op.gradient else None)
        self._custom_op = CustomOp(op, self._gradient)
        self._eager = applier(name, _Eager)
        self._overwrite = applier(name, _Overwrite)

    def run(
        self, inputs: Tensors, options: Options, wanted: Wanted = (True,), wide: bool = False
    ) -> tuple[Any, ...]:
        """As `Op.run`, with autograd."""
        route = _choose_route(inputs)
        if route == _DIRECT:
            return run_directly(self._op, inputs, options, wanted, wide)
        if route == _RECORDED:
            return self._run_recorded(inputs, options, wanted, wide, False)
        return self._run_watched(inputs, options, wanted, wide)

    def activate(self, input: Tensor, options: Options, inplace: bool = False) -> Tensor:
        """Run an op of one input and one output."""
        if not inplace:
            result: Tensor = self.run((input,), options)[0]
            return result
        inputs = (input,)
        self.check_types(inputs)
        saved = self._gradient.saves_primary and _needs_gradient(inputs)
        route = _choose_route(inputs)
        if route == _DIRECT:
            run_directly(self._op, inputs, options, (True,), False, input)
            return input
        # Autograd may refuse to overwrite a leaf or a view, but would say so only afterwards.
        if route == _RECORDED and not (input.is_leaf or input._is_view()):
            if saved:
                self._overwrite(input.clone(), input, (self._op, self._gradient, options))
            else:
                self._run_recorded(inputs, options, (True,), False, True)
            return input
        return input.copy_(self.run((input.clone() if saved else input,), options)[0])

    def _run_recorded(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool, inplace: bool
    ) -> Tensors:
        call = (self._op, self._gradient, options, wanted, wide, inplace)
        outputs: Tensors = self._eager(*inputs, call)
        return outputs

    def _run_watched(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors:
        self.check_types(inputs)
        computed = self._gradient.prepare(inputs, wanted) if _needs_gradient(inputs) else wanted
        has_duals = forward_ad._current_level >= 0
        if is_compiling():
            if has_duals:
                raise NotImplementedError(f"{self._name}: forward-mode autograd is not supported")
            if is_dynamo_compiling() and _needs_gradient(inputs):
                from oarlock.torch import _compiled_inference

                inputs = _compiled_inference.saveable(inputs, self._is_weight)
        elif has_duals or _are_functorch_transforms_active():
            return only(wanted, self._custom_op.run_transformed(inputs, options, computed, wide))
        return only(wanted, self._custom_op.run(inputs, options, computed, wide))

    def check_types(self, inputs: Tensors) -> None:
        for (name, optional), value in zip(self._inputs, inputs, strict=True):
            if not (optional and value is None):
                check_tensor(self._name, name, value)


class _Eager(torch.autograd.Function):
    """Takes the inputs, then a tuple of everything else."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensors:
        inputs = arguments[:-1]
        op, gradient, options, wanted, wide, inplace = arguments[-1]
        computed = gradient.prepare(inputs, wanted)
        if gradient.links.needs_no_stats(inputs):
            computed = wanted
        outputs = run_directly(op, inputs, options, computed, wide, inputs[0] if inplace else None)
        if inplace:
            ctx.mark_dirty(inputs[0])
        gradient.save(ctx, inputs, outputs, options)
        return outputs if computed == wanted else only(wanted, outputs)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
        return (*ctx.gradient.backward(ctx, upstreams), None)


class _Overwrite(torch.autograd.Function):
    """Writes over a tensor the result for a copy of it, which the backward pass needs."""

    @staticmethod
    def forward(ctx: Any, copy: Tensor, original: Tensor, call: Any) -> Tensor:
        op, gradient, options = call
        run_directly(op, (original,), options, (True,), False, original)
        ctx.mark_dirty(original)
        gradient.save(ctx, (copy,), (original,), options)
        return original

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
        return (*ctx.gradient.backward(ctx, upstreams), None, None)


def applier(name: str, function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Return the `apply` of a subclass, so that `grad_fn` and autograd's errors name the op.

    It is the C++ one. Python's adds only what torch.func needs, which takes another route.
    """
    named: Any = type("Oarlock" + name.title().replace("_", ""), (function,), {})
    # Spares each backward pass the search for this function.
    named._backward_cls.apply = function.backward
    apply: Callable[..., Any] = super(torch.autograd.Function, named).apply
    return apply


def is_unwatched(tensors: Tensors) -> bool:
    return _choose_route(tensors) != _WATCHED


def _needs_gradient(inputs: Tensors) -> bool:
    return is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)


def _choose_route(inputs: Tensors) -> int:
    if (
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return _WATCHED
    route = _DIRECT
    for t in inputs:
        if t is None:
            continue
        # PyTorch's dispatcher knows what to do with a tensor whose memory is not its values.
        if type(t) not in _PLAIN_TYPES or t.is_meta or not _has_storage(t):
            return _WATCHED
        if t.is_neg() or t._is_zerotensor():
            return _WATCHED
        if t.requires_grad and is_grad_enabled():
            route = _RECORDED
    return route
