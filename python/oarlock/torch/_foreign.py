"""Ops on a device for which Oarlock has no kernels, as PyTorch's own. See oarlock/_foreign."""

from typing import Any

import torch
from torch import Tensor

from oarlock import _foreign
from oarlock._adapter import Options, Tensors, Wanted
from oarlock._core import Op
from oarlock._foreign.library import Library
from oarlock._runtime.devices import has_back_end
from oarlock.torch._primitives import PRIMITIVES, type_of

# DLPack's device types, by which a back end says whose memory it takes.
_MEMORY_TYPES = {"cuda": 10 if torch.version.hip else 2, "mps": 8, "xpu": 14}
_PRIVATE_USE_MEMORY = 12

_LIBRARY = Library(
    name="PyTorch",
    primitives=PRIMITIVES,
    type_of=type_of,
    device_of=lambda tensor: str(tensor.device),
    number=lambda like, value, dtype: like.new_full((), value, dtype=getattr(torch, dtype)),
    arange=lambda like, count: torch.arange(count, device=like.device),
    cast=lambda tensor, dtype: tensor.to(getattr(torch, dtype)),
    equal=torch.eq,
    where=torch.where,
    permute=torch.permute,
    concatenate=torch.cat,
    add_product=Tensor.addmm_,
    gather=lambda tensor, indices: tensor.gather(-1, indices),
    max=lambda tensor: tensor.amax(-1, keepdim=True),
    argmax=lambda tensor: tensor.argmax(-1, keepdim=True),
    sort=lambda tensor, descending: tensor.sort(dim=-1, descending=descending, stable=True),
    uniform=torch.rand_like,
)


def lacks_kernels(tensor: Tensor) -> bool:
    if tensor.is_cpu or tensor.is_meta:
        return False
    kind = "cuda" if tensor.is_cuda else tensor.device.type  # the device object is slow to make
    if kind in _MEMORY_TYPES:
        return not has_back_end(_MEMORY_TYPES[kind])
    is_private_use = kind == torch._C._get_privateuse1_backend_name()
    return not (is_private_use and has_back_end(_PRIVATE_USE_MEMORY))


def run(
    op: Op,
    inputs: Tensors,
    options: Options,
    wanted: Wanted,
    wide: bool,
    out: Tensor | None,
    contiguous: bool,
) -> tuple[Any, ...]:
    """As `Op.run`. The results have a kernel's strides, on which torch.compile relies."""
    primary: Any = inputs[op.primary]
    _foreign.announce(_LIBRARY, primary.device.type)
    with torch.no_grad(), torch._C._DisableAutocast():
        results = _foreign.run(_LIBRARY, op, inputs, options, wanted, wide, out)
        if out is not None:
            return results if results[0] is out else (out.copy_(results[0]), *results[1:])
        types: Any = _LIBRARY.types_of(inputs)
        present = tuple(result is not None for result in results)
        described = op.describe_outputs(types, options, present, wide, contiguous)
        return tuple(
            None if output is None else _laid_out(result, output[2], inputs)
            for result, output in zip(results, described, strict=True)
        )


def _laid_out(result: Tensor, model: int | None, inputs: tuple[Any, ...]) -> Tensor:
    """Copy a result that is out of the model's order, or is a view, which autograd would guard."""
    if model is None:
        form = torch.empty(result.shape, device="meta")
    else:
        form = torch.empty_like(inputs[model], device="meta")
    if result.stride() == form.stride() and result.storage_offset() == 0 and not result._is_view():
        return result
    return result.new_empty_strided(result.shape, form.stride()).copy_(result)
