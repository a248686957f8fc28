"""The call into the extension, which PyTorch does not see."""

from typing import Any

from torch import Tensor

from oarlock._core import Op, ops
from oarlock.torch._conventions import on_one_device
from oarlock.torch._layout import CONTIGUOUS_OPS

Tensors = tuple[Tensor | None, ...]
Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs

_LABELS = {"x": "input", "logits": "input", "axis": "dim", "keepdims": "keepdim"}
# For each op, a copy whose errors have PyTorch's names for the arguments.
RELABELLED = {op: op.relabelled(name, _LABELS) for name, op in ops.items()}
RELABELLED[ops["sample"]] = ops["sample"].relabelled("sample", {"axis": "dim"})
RELABELLED[ops["ctc_loss_with_logits"]] = ops["ctc_loss_with_logits"]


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
    if getattr(inputs[op.primary], "is_cuda", False):
        inputs = tuple(on_one_device(inputs))
    contiguous = op in CONTIGUOUS_OPS
    return RELABELLED[op].run(inputs, options, wanted, wide, out, None, None, vetted, contiguous)


def only(wanted: Wanted, tensors: Tensors) -> Tensors:
    return tuple([tensor if keep else None for tensor, keep in zip(tensors, wanted, strict=True)])
