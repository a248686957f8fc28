"""Gated activations, each in one pass forward and one backward."""

import torch
from torch import Tensor

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import check_tensor, on_one_device
from oarlock.torch._direct import Options
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._layout import is_row_major, laid_out, memory_order, unpermuted
from oarlock.torch._operands import has_summed_gradient, paired, widened
from oarlock.torch._operator import Operator, are_alike

__all__ = ["geglu", "glu", "swiglu"]

_glu = Operator("glu")
_swiglu = Operator("swiglu")
_geglu = Operator("geglu")


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half of input along a dimension, times the sigmoid of the second half."""
    if isinstance(input, Proxy):
        return recorded(glu, locals())
    _glu.check_types((input,))
    if input.is_contiguous() or is_row_major(input) or not _can_halve(input, dim):
        return _glu.activate(input, {"axis": dim})
    # The op's result is contiguous, so it gets the dimensions in the order of the input's memory.
    order = memory_order((input,), (0,), input.shape)
    result = _glu.activate(input.permute(order), {"axis": order.index(dim % input.dim())})
    return unpermuted(result, order)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Return silu(gate) * up. Shapes broadcast and dtypes are promoted as in that product."""
    if isinstance(gate, Proxy) or isinstance(up, Proxy):
        return recorded(swiglu, locals())
    return _gated("swiglu", _swiglu, gate, up, {})


def geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    """Return gelu(gate) * up. Shapes broadcast and dtypes are promoted as in that product."""
    if isinstance(gate, Proxy) or isinstance(up, Proxy):
        return recorded(geglu, locals())
    return _gated("geglu", _geglu, gate, up, {"approximate": approximate})


def _can_halve(input: Tensor, dim: int) -> bool:
    return isinstance(dim, int) and -input.dim() <= dim < input.dim() and input.shape[dim] % 2 == 0


def _gated(name: str, operator: Operator, gate: Tensor, up: Tensor, options: Options) -> Tensor:
    if are_alike(gate, up):
        product: Tensor = operator.run((gate, up), options)[0]
        return product
    check_tensor(name, "gate", gate)
    check_tensor(name, "up", up)
    given = (gate, up)
    if gate.dtype != up.dtype and gate.is_floating_point():
        dtype = _product_dtype(gate, up)
        gate, up = gate.to(dtype), up.to(dtype)
    if gate.shape != up.shape:
        for size, other in paired(gate, up):
            if size != other and size != 1 and other != 1:
                raise ArgumentError(
                    f"{name}: up: expected a shape that broadcasts with {list(gate.shape)}, "
                    f"got {list(up.shape)}"
                )
        gate, up = on_one_device([gate, up])
        shape = torch.broadcast_shapes(gate.shape, up.shape)  # type: ignore[no-untyped-call]
        dtype = gate.dtype
        if has_summed_gradient(gate, shape) or has_summed_gradient(up, shape):
            gate, up = widened(gate), widened(up)
        result = operator.run((gate.expand(shape), up), options)[0].to(dtype)
    else:
        result = operator.run((gate, up), options)[0]
    return laid_out(result, given, ((0,), 1))


def _product_dtype(gate: Tensor, up: Tensor) -> torch.dtype:
    """As `torch.result_type`, which torch.compile cannot trace: a 0-d float gives way."""
    if up.is_floating_point() and (gate.dim() == 0) != (up.dim() == 0):
        return up.dtype if gate.dim() == 0 else gate.dtype
    return torch.promote_types(gate.dtype, up.dtype)
