"""Any declared op as `torch.ops.oarlock.<name>`, for the parts of PyTorch that must see it.

It takes the op's inputs, then as keywords `wanted`, `wide` and every option. It returns every
output, with an empty tensor for one that is not wanted, since vmap takes no optional results.
`wanted` is a list of integers, since TorchScript cannot trace one of booleans.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.autograd import forward_ad

from oarlock._core import Op, OptionKind, TorchOp
from oarlock._options import off_by_default, refuse_true
from oarlock.torch import _fake, _onnx
from oarlock.torch._derivatives import Derivatives
from oarlock.torch._direct import Options, Tensors, Wanted, only, run_directly
from oarlock.torch._gradient import Gradient
from oarlock.torch._primitives import Described
from oarlock.torch._vmap import BatchedCall, Dims

_LIBRARY: Any = torch.library.Library("oarlock", "DEF")  # type: ignore[no-untyped-call]
_SCHEMA_TYPES = {
    OptionKind.INTEGER: "int",
    OptionKind.OPTIONAL_INTEGER: "int?",
    OptionKind.FLAG: "bool",
    OptionKind.CHOICE: "str",
    OptionKind.REAL: "float",
    OptionKind.OPTIONAL_REAL: "float?",
}
CUSTOM_OPS: dict[str, "CustomOp"] = {}


def _schema_type(option: Any) -> str:
    # A seed may be drawn inside a compiled graph, and is then a symbol.
    return "SymInt" if option.name == "seed" else _SCHEMA_TYPES[option.kind]


class CustomOp:
    def __init__(self, op: Op, gradient: Gradient, eager: TorchOp) -> None:
        self._op = op
        self._eager = eager
        self._gradient = gradient
        self._derivatives = Derivatives(op, gradient.links, eager)
        eager.differentiate = self._derivatives.gradients
        self._defaults = op.defaults
        self._prefix, self._off_by_default = f"{op.name}: ", off_by_default(op)
        # In a schema, an option cannot share its name with an input.
        input_names = [operand.name for operand in op.inputs]
        self._keywords = {o: f"{o}_value" if o in input_names else o for o in op.defaults}

        name = f"oarlock::{op.name}"
        _LIBRARY.define(self._schema(), tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(op.name, self._real, "CompositeExplicitAutograd")
        torch.library.register_fake(name, self._fake, lib=_LIBRARY)
        torch.library.register_autograd(name, _backward, setup_context=self._setup, lib=_LIBRARY)
        torch.library.register_vmap(name, self._batched, lib=_LIBRARY)
        self._overload = getattr(torch.ops.oarlock, op.name).default
        torch.library.register_torch_dispatch(
            name, FunctionalTensorMode, self._functionalize, lib=_LIBRARY
        )
        CUSTOM_OPS[op.name] = self

    def run(self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool) -> Tensors:
        refuse_true(self._prefix, self._off_by_default, options)
        keywords = {key: options.get(o, self._defaults[o]) for o, key in self._keywords.items()}
        outputs = self._overload(*inputs, wanted=[int(w) for w in wanted], wide=wide, **keywords)
        return (outputs,) if len(wanted) == 1 else tuple(outputs)

    def run_transformed(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors:
        """For torch.func, which a bare custom op fails, and dual numbers, which it would drop."""
        if _only_functionalizes():
            return self.run(inputs, options, wanted, wide)
        call = _Call(self, options, wanted, wide)
        outputs: Tensors = _Transformed.apply(*inputs, call)
        return outputs

    def run_batched(
        self, size: int, inputs: Tensors, dims: Dims, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors:
        """Return the outputs with their batch first. One that is not wanted has empty samples."""
        call = BatchedCall(self._op, self._eager.run, size, inputs, dims, self._defaults | options)
        primary: Any = inputs[self._op.primary]
        outputs = call.outputs(wanted, wide)
        return tuple(primary.new_empty((size, 0)) if o is None else o for o in outputs)

    def save(
        self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options, wanted: Wanted
    ) -> Tensors:
        saved = self._gradient.save(ctx, inputs, only(wanted, outputs), options)
        live = [a and b for a, b in zip(wanted, self._gradient.differentiable, strict=True)]
        ctx.live = tuple(live)
        ctx.eager = self._eager
        return saved

    def tangents(self, ctx: Any, tangents: Tensors) -> Tensors:
        """Every float output needs one, since vmap loses the mark of a non-differentiable one."""
        self._gradient.check_tangents(tangents)
        floats = [o if o.dtype.is_floating_point else None for o in ctx.outputs]
        live = tuple(o if is_live else None for o, is_live in zip(floats, ctx.live, strict=True))
        found = self._derivatives.tangents(ctx.saved_tensors, tangents, ctx.options, live)
        return tuple(
            o.zeros() if tangent is None and o is not None else tangent
            for tangent, o in zip(found, floats, strict=True)
        )

    def _schema(self) -> str:
        op = self._op
        inputs = [f"Tensor{'?' if o.optional else ''} {o.name}" for o in op.inputs]
        options = [f"{_schema_type(o)} {self._keywords[o.name]}" for o in op.options]
        parameters = ", ".join([*inputs, "*", "int[] wanted", "bool wide", *options])
        return f"{op.name}({parameters}) -> ({', '.join('Tensor' for _ in op.outputs)})"

    def _real(self, *inputs: Any, wanted: list[int], wide: bool, **keywords: Any) -> Any:
        options = self._options(keywords)
        with torch.no_grad():
            outputs = run_directly(self._op, inputs, options, _flags(wanted), wide, vetted=False)
        return self._filled(outputs, inputs)

    def _fake(self, *inputs: Any, wanted: list[int], wide: bool, **keywords: Any) -> Any:
        outputs = _fake.new_outputs(self._op, inputs, self._options(keywords), _flags(wanted), wide)
        return self._filled(outputs, inputs)

    def _batched(
        self, info: Any, dims: Dims, *inputs: Any, wanted: list[int], wide: bool, **keywords: Any
    ) -> Any:
        options = self._options(keywords)
        outputs = self.run_batched(info.batch_size, inputs, dims, options, _flags(wanted), wide)
        return (outputs[0], 0) if len(outputs) == 1 else (outputs, (0,) * len(outputs))

    def _functionalize(self, mode: Any, op: Any, types: Any, inputs: Any, keywords: Any) -> Any:
        """The ONNX exporter traces an exported program again in this mode, to decompose it.

        A decomposition in PyTorch's global table would reach fake tensors and Inductor as well.
        """
        if not _onnx.is_exporting():
            return mode.__torch_dispatch__(op, types, inputs, keywords)
        wanted, wide = _flags(keywords["wanted"]), keywords["wide"]
        with mode:
            outputs = _onnx.exported(self._op, inputs, self._options(keywords), wanted, wide)
            return self._filled(outputs, inputs)

    def _setup(self, ctx: Any, inputs: Any, keyword_only_inputs: Options, output: Any) -> None:
        outputs = (output,) if isinstance(output, Tensor) else tuple(output)
        options, wanted = self._options(keyword_only_inputs), keyword_only_inputs["wanted"]
        self.save(ctx, tuple(inputs), outputs, options, _flags(wanted))
        dead = [o for o, is_live in zip(outputs, ctx.live, strict=True) if not is_live]
        ctx.mark_non_differentiable(*dead)

    def _options(self, keywords: Options) -> Options:
        return {o: keywords[key] for o, key in self._keywords.items()}

    def _filled(self, outputs: Tensors, inputs: tuple[Tensor, ...]) -> Any:
        filled = tuple(inputs[self._op.primary].new_empty(0) if o is None else o for o in outputs)
        return filled[0] if len(filled) == 1 else filled


def _flags(wanted: list[int]) -> Wanted:
    return tuple(map(bool, wanted))


def _only_functionalizes() -> bool:
    """`torch.func.functionalize` refuses an `autograd.Function`, which only derivatives need."""
    active = {interpreter.key() for interpreter in get_interpreter_stack() or ()}
    return (
        TransformType.Functionalize in active
        and TransformType.Grad not in active
        and forward_ad._current_level < 0
    )


def _backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
    eager: TorchOp = ctx.eager
    return eager.backward(ctx, *only(ctx.live, upstreams))


@dataclass
class _Call:
    custom_op: CustomOp
    options: Options
    wanted: Wanted
    wide: bool


class _Transformed(torch.autograd.Function):
    """Takes the inputs, then a `_Call`."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        call = arguments[-1]
        return call.custom_op.run(arguments[:-1], call.options, call.wanted, call.wide)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call = inputs[-1]
        saved = call.custom_op.save(ctx, inputs[:-1], output, call.options, call.wanted)
        ctx.save_for_forward(*saved)
        ctx.custom_op = call.custom_op
        ctx.outputs = [Described(o.dtype, o.shape, o.device) for o in output]

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
        return _backward(ctx, *upstreams)

    @staticmethod
    def vmap(info: Any, dims: Dims, *arguments: Any) -> Any:
        """A rule that PyTorch generates would make a new class for each call, which is slow."""
        call = arguments[-1]
        outputs = call.custom_op.run_batched(
            info.batch_size, arguments[:-1], dims[:-1], call.options, call.wanted, call.wide
        )
        return outputs, (0,) * len(outputs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return ctx.custom_op.tangents(ctx, tangents[:-1])
