"""The call of a kernel, or of what stands in for one. Autograd does not see it."""

from typing import Any

from torch import Tensor

from oarlock._core import Op
from oarlock.torch import _foreign
from oarlock.torch._conventions import on_one_device
from oarlock.torch._labels import RELABELLED
from oarlock.torch._layout import CONTIGUOUS_OPS

Tensors = tuple[Tensor | None, ...]
Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs


def run_directly(
    op: Op,
    inputs: Tensors,
    options: Options,
    wanted: Wanted,
    wide: bool,
    out: Tensor | None = None,
    vetted: bool = True,
) -> tuple[Any, ...]:
    """As `Op.run`, with PyTorch's names for the arguments in its errors."""
    primary, contiguous = inputs[op.primary], op in CONTIGUOUS_OPS
    if isinstance(primary, Tensor):
        if not primary.is_cpu:
            inputs = tuple(on_one_device(inputs))
        if _foreign.lacks_kernels(primary):
            return _foreign.run(RELABELLED[op], inputs, options, wanted, wide, out, contiguous)
    return RELABELLED[op].run(inputs, options, wanted, wide, out, None, None, vetted, contiguous)


def only(wanted: Wanted, tensors: Tensors) -> Tensors:
    return tuple([tensor if keep else None for tensor, keep in zip(tensors, wanted, strict=True)])
