"""Any declared op as `torch.ops.oarlock.<name>`, for the parts of PyTorch that must see it.

It takes the op's inputs, then as keywords `wanted`, `wide` and every option. It returns every
output, with an empty tensor for one that is not wanted, since vmap takes no optional results.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from oarlock._core import Op, OptionKind, TorchOp
from oarlock.torch import _fake
from oarlock.torch._direct import Options, Tensors, Wanted, only, run_directly
from oarlock.torch._gradient import Gradient

_LIBRARY: Any = torch.library.Library("oarlock", "DEF")  # type: ignore[no-untyped-call]
_SCHEMA_TYPES = {
    OptionKind.INTEGER: "int",
    OptionKind.OPTIONAL_INTEGER: "int?",
    OptionKind.FLAG: "bool",
    OptionKind.CHOICE: "str",
    OptionKind.REAL: "float",
    OptionKind.OPTIONAL_REAL: "float?",
}


def _schema_type(option: Any) -> str:
    # A seed may be drawn inside a compiled graph, and is then a symbol.
    return "SymInt" if option.name == "seed" else _SCHEMA_TYPES[option.kind]


class CustomOp:
    def __init__(self, op: Op, gradient: Gradient, eager: TorchOp) -> None:
        self._op = op
        self._eager = eager
        self._gradient = gradient
        self._defaults = op.defaults
        # In a schema, an option cannot share its name with an input.
        input_names = [operand.name for operand in op.inputs]
        self._keywords = {o: f"{o}_value" if o in input_names else o for o in op.defaults}

        name = f"oarlock::{op.name}"
        _LIBRARY.define(self._schema(), tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(op.name, self._real, "CompositeExplicitAutograd")
        torch.library.register_fake(name, self._fake, lib=_LIBRARY)
        torch.library.register_autograd(name, _backward, setup_context=self._setup, lib=_LIBRARY)
        self._overload = getattr(torch.ops.oarlock, op.name).default

    def run(self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool) -> Tensors:
        keywords = {key: options.get(o, self._defaults[o]) for o, key in self._keywords.items()}
        outputs = self._overload(*inputs, wanted=list(wanted), wide=wide, **keywords)
        return (outputs,) if len(wanted) == 1 else tuple(outputs)

    def run_transformed(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
    ) -> Tensors:
        """For torch.func, which a bare custom op fails, and dual numbers, which it would drop."""
        call = _Call(self, options, wanted, wide)
        outputs: Tensors = _Transformed.apply(*inputs, call)
        return outputs

    def save(
        self, ctx: Any, inputs: Tensors, outputs: Tensors, options: Options, wanted: Wanted
    ) -> None:
        self._gradient.save(ctx, inputs, only(wanted, outputs), options)
        live = [a and b for a, b in zip(wanted, self._gradient.differentiable, strict=True)]
        ctx.live = tuple(live)
        ctx.op_name, ctx.eager = self._op.name, self._eager
        ctx.mark_non_differentiable(*[o for o, keep in zip(outputs, live, strict=True) if not keep])

    def _schema(self) -> str:
        op = self._op
        inputs = [f"Tensor{'?' if o.optional else ''} {o.name}" for o in op.inputs]
        options = [f"{_schema_type(o)} {self._keywords[o.name]}" for o in op.options]
        parameters = ", ".join([*inputs, "*", "bool[] wanted", "bool wide", *options])
        return f"{op.name}({parameters}) -> ({', '.join('Tensor' for _ in op.outputs)})"

    def _real(self, *inputs: Any, wanted: list[bool], wide: bool, **keywords: Any) -> Any:
        options = self._options(keywords)
        with torch.no_grad():
            outputs = run_directly(self._op, inputs, options, tuple(wanted), wide, vetted=False)
        return self._filled(outputs, inputs)

    def _fake(self, *inputs: Any, wanted: list[bool], wide: bool, **keywords: Any) -> Any:
        outputs = _fake.new_outputs(self._op, inputs, self._options(keywords), tuple(wanted), wide)
        return self._filled(outputs, inputs)

    def _setup(self, ctx: Any, inputs: Any, keyword_only_inputs: Options, output: Any) -> None:
        outputs = (output,) if isinstance(output, Tensor) else tuple(output)
        options, wanted = self._options(keyword_only_inputs), keyword_only_inputs["wanted"]
        self.save(ctx, tuple(inputs), outputs, options, tuple(wanted))

    def _options(self, keywords: Options) -> Options:
        return {o: keywords[key] for o, key in self._keywords.items()}

    def _filled(self, outputs: Tensors, inputs: tuple[Tensor, ...]) -> Any:
        filled = tuple(inputs[self._op.primary].new_empty(0) if o is None else o for o in outputs)
        return filled[0] if len(filled) == 1 else filled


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

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        call = arguments[-1]
        return call.custom_op.run(arguments[:-1], call.options, call.wanted, call.wide)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call = inputs[-1]
        call.custom_op.save(ctx, inputs[:-1], output, call.options, call.wanted)

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor | None) -> Tensors:
        return _backward(ctx, *upstreams)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(f"{ctx.op_name}: forward-mode autograd is not supported")
