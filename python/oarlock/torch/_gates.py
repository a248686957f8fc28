"""Gated activations, each in one pass forward and one backward."""

import torch
from torch import Tensor

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import on_one_device
from oarlock.torch._direct import Options
from oarlock.torch._operator import Operator

_glu = Operator("glu")
_swiglu = Operator("swiglu")
_geglu = Operator("geglu")


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half of input along a dimension, times the sigmoid of the second half."""
    return _glu.activate(input, {"axis": dim})


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Return silu(gate) * up. Shapes broadcast and dtypes are promoted as in that product."""
    return _gated("swiglu", _swiglu, gate, up, {})


def geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    """Return gelu(gate) * up. Shapes broadcast and dtypes are promoted as in that product."""
    return _gated("geglu", _geglu, gate, up, {"approximate": approximate})


def _gated(name: str, operator: Operator, gate: Tensor, up: Tensor, options: Options) -> Tensor:
    operator.check_types((gate, up))
    if gate.dtype != up.dtype and gate.is_floating_point():
        dtype = _product_dtype(gate, up)
        gate, up = gate.to(dtype), up.to(dtype)
    if gate.shape != up.shape:
        for size, other in zip(reversed(gate.shape), reversed(up.shape), strict=False):
            if size != other and size != 1 and other != 1:
                raise ArgumentError(
                    f"{name}: up: expected a shape that broadcasts with {list(gate.shape)}, "
                    f"got {list(up.shape)}"
                )
        gate, up = on_one_device([gate, up])
        shape = torch.broadcast_shapes(gate.shape, up.shape)  # type: ignore[no-untyped-call]
        gate = gate.expand(shape)
    result: Tensor = operator.run((gate, up), options)[0]
    return result


def _product_dtype(gate: Tensor, up: Tensor) -> torch.dtype:
    """As `torch.result_type`, which torch.compile cannot trace: a 0-d float gives way."""
    if up.is_floating_point() and (gate.dim() == 0) != (up.dim() == 0):
        return up.dtype if gate.dim() == 0 else gate.dtype
    return torch.promote_types(gate.dtype, up.dtype)
