"""Runs any declared op on tensors, by the cheapest route that PyTorch's current state allows.

- A direct call, if nothing needs to see the op.
- An `autograd.Function`, if only a gradient is needed.
- A custom op, which costs microseconds more, for torch.compile, torch.func, tracers, dispatch
  modes and tensor subclasses.

The extension's `TorchOp` chooses, and takes the first two routes itself.
"""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from oarlock import _core
from oarlock.torch import _onnx
from oarlock.torch._conventions import check_tensor
from oarlock.torch._custom_op import CustomOp
from oarlock.torch._direct import Options, Tensors, Wanted, only, run_directly
from oarlock.torch._front_end import FRONT_END, is_unwatched
from oarlock.torch._gradient import Gradient
from oarlock.torch._labels import RELABELLED
from oarlock.torch._layout import CONTIGUOUS_OPS


class Operator:
    """One declared op and its gradient op, registered with PyTorch."""

    def __init__(self, name: str, kind: type[_core.TorchOp] = _core.TorchOp) -> None:
        self._op = op = _core.ops[name]
        self._name = name
        self._inputs = [(operand.label, operand.optional) for operand in RELABELLED[op].inputs]
        weights = (_core.Extent.PROJECTION, _core.Extent.CLASS_VECTORS)
        self._is_weight = [operand.extent in weights for operand in op.inputs]
        self._gradient = Gradient(op)
        backward = Operator(op.gradient)._eager if op.gradient else None
        eager = kind(FRONT_END, op, RELABELLED[op], op in CONTIGUOUS_OPS, backward)
        eager.apply = applier(name, eager.forward, eager.backward)
        eager.check_constants = self._gradient.check_constants
        eager.run_watched = self._run_watched
        self._eager: _core.TorchOp = eager
        self._overwrite = applier(name, self._forward_in_place, eager.backward)
        self._custom_op = CustomOp(op, self._gradient, eager)

    def run(
        self, inputs: Tensors, options: Options, wanted: Wanted = (True,), wide: bool = False
    ) -> tuple[Any, ...]:
        """As `Op.run`, with autograd."""
        if is_dynamo_compiling():  # any other tracer has a dispatch mode, which `TorchOp` sees
            return self._run_watched(inputs, options, wanted, wide)
        return self._eager.run(inputs, options, wanted, wide)

    def activate(self, input: Tensor, options: Options, inplace: bool = False) -> Tensor:
        """Run an op of one input and one output."""
        if not inplace:
            run: Any = self._run_watched if is_dynamo_compiling() else self._eager.run
            result: Tensor = run((input,), options, (True,), False)[0]
            return result
        inputs = (input,)
        self.check_types(inputs)
        # Under nested transforms, a tensor does not show that an outer one needs its gradient.
        saved = self._gradient.saves_primary and is_grad_enabled()
        if is_unwatched(inputs):
            if not _needs_gradient(inputs):
                run_directly(self._op, inputs, options, (True,), False, input)
                return input
            # Autograd may refuse to overwrite a leaf or a view, but would say so only afterwards.
            if not (input.is_leaf or input._is_view()):
                if saved:
                    self._overwrite(input.clone(), input, options)
                else:
                    self._eager.record_in_place(inputs, options)
                return input
        saved = saved or forward_ad._current_level >= 0  # and then the tangent is saved
        return input.copy_(self.run((input.clone() if saved else input,), options)[0])

    def _forward_in_place(
        self, ctx: Any, copy: Tensor, original: Tensor, options: Options
    ) -> Tensor:
        """Write over a tensor the result for a copy of it, which the backward pass needs."""
        run_directly(self._op, (original,), options, (True,), False, original)
        ctx.mark_dirty(original)
        self._gradient.save(ctx, (copy,), (original,), options)
        return original

    def _run_watched(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors:
        self.check_types(inputs)
        if not is_dynamo_compiling() and _is_tracing() and _onnx.is_exporting():  # by TorchScript
            return _onnx.exported(self._op, inputs, options, wanted, wide)
        computed = wanted
        if _needs_gradient(inputs):
            self._gradient.check_constants(inputs)
            computed = self._gradient.links.with_saved(wanted)
        if forward_ad._current_level >= 0 or _are_functorch_transforms_active():
            if not is_dynamo_compiling():
                return only(
                    wanted, self._custom_op.run_transformed(inputs, options, computed, wide)
                )
            from oarlock.torch import _compiled_transforms

            return only(
                wanted, _compiled_transforms.run(self._name, inputs, options, computed, wide)
            )
        if is_dynamo_compiling() and _needs_gradient(inputs):
            from oarlock.torch import _compiled_inference

            inputs = _compiled_inference.saveable(inputs, self._is_weight)
        return only(wanted, self._custom_op.run(inputs, options, computed, wide))

    def check_types(self, inputs: Tensors) -> None:
        if not is_dynamo_compiling() and FRONT_END.are_plain(inputs):
            return
        for (name, optional), value in zip(self._inputs, inputs, strict=True):
            if not (optional and value is None):
                check_tensor(self._name, name, value)


def applier(
    name: str, forward: Callable[..., Any], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Return the `apply` of an `autograd.Function` whose `grad_fn` and errors name the op.

    It is the C++ one. Python's adds only what torch.func needs, which takes another route.
    """

    def in_python(ctx: Any, *upstreams: Tensor | None) -> Any:
        """Compiled autograd calls this, and on PyTorch 2.8 it takes only a plain function."""
        return backward(ctx, *upstreams)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(in_python)}
    title = "Oarlock" + name.title().replace("_", "")
    function: Any = type(title, (torch.autograd.Function,), methods)
    # Spares each backward pass the search for this function, and binds it without Python code.
    function._backward_cls.apply = property(partial(MethodType, backward))
    function._backward_cls.options = {}  # `TorchOp.forward` stores only those that are not empty
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def are_alike(first: Tensor, second: Tensor) -> bool:
    """Tell whether a kernel can take the two as they are, and give PyTorch's dtype and layout.

    It is a shortcut, which may say no where it could: while compiling, for one.
    """
    return not is_dynamo_compiling() and FRONT_END.are_alike((first, second))


def _needs_gradient(inputs: Tensors) -> bool:
    return is_grad_enabled() and any(t is not None and t.requires_grad for t in inputs)
