"""An op in `torch.onnx.export`: the steps of its lowering, which the exporters can translate."""

import sys
from typing import Any

import torch
from torch import Tensor

from oarlock._core import Extent, Op
from oarlock._errors import ArgumentError, UnsupportedError
from oarlock._lowered import OPEN, Program, Type, lower
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._labels import RELABELLED
from oarlock.torch._primitives import run_lowered, run_program


def is_exporting() -> bool:
    """Importing `torch.onnx` takes long, and nothing can be exporting before that."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def exported(
    op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
) -> tuple[Any, ...]:
    """As `run_lowered`, but without fixing the sizes that the export may leave dynamic."""
    if op.name == "top_k":
        return _top_k(inputs[0], options)
    if op.name == "sample":
        return (_sample(inputs[0], options),)
    # A seed may be a symbol. It is only for sampled gradients, which are not exported.
    options = {name: value for name, value in options.items() if name != "seed"}

    def lowered(opens_all: bool) -> Program:
        # A rule that halves an axis takes its length from the tensor, but checks that it is even.
        unknown = 2 if op.outputs[0].extent is Extent.HALVED else OPEN
        types = [
            None if tensor is None else _open_type(tensor, operand.extent, unknown, opens_all)
            for tensor, operand in zip(inputs, op.inputs, strict=True)
        ]
        return lower(RELABELLED[op], types, options, wanted, wide)

    try:
        program = lowered(False)
    except ArgumentError:
        if all(isinstance(size, int) for t in inputs if t is not None for size in t.shape):
            raise
        # One input may have a fixed size where another's is dynamic, as a class weight's often is.
        program = lowered(True)
    except UnsupportedError:
        if not torch._C._is_tracing():
            raise
        # The rule needs real sizes. TorchScript does not tell which are fixed, and warns of this.
        return run_lowered(op, inputs, options, wanted, wide)
    return run_program(program, inputs)


def _open_type(tensor: Tensor, extent: Extent, unknown: int, opens_all: bool) -> Type:
    """A dynamic size is a symbol. The TorchScript exporter makes every size a tensor instead."""

    def size_of(size: Any) -> int:
        # An example batch of 1 is still open. But an operand that may broadcast keeps its 1.
        may_broadcast = extent in (Extent.BROADCAST, Extent.SCALAR)
        if may_broadcast and not isinstance(size, torch.SymInt) and size == 1:
            return 1
        return size if isinstance(size, int) and not opens_all else unknown

    return str(tensor.dtype).removeprefix("torch."), tuple(map(size_of, tensor.shape))


def _top_k(input: Any, options: Options) -> tuple[Tensor, Tensor]:
    """ONNX's TopK also gives ties to the lowest index."""
    values, indices = torch.topk(input, options["k"], options["axis"])
    return values, indices


def _sample(logits: Any, options: Options) -> Tensor:
    if options["temperature"] != 0:
        raise UnsupportedError(
            "sample: temperature: expected 0 in an ONNX export, since ONNX lacks our random "
            f"numbers, got {options['temperature']}"
        )
    return torch.argmax(logits, options["axis"])
