"""The call into the extension, which PyTorch does not see."""

import re
from typing import Any

from torch import Tensor

from oarlock._core import Op
from oarlock._errors import ArgumentError, ArgumentTypeError

Tensors = tuple[Tensor | None, ...]
Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs

PYTORCH_NAMES = {"x": "input", "logits": "input", "axis": "dim", "keepdims": "keepdim"}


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
    if getattr(primary := inputs[op.primary], "is_cuda", False):
        inputs = tuple([_beside(primary, tensor) for tensor in inputs])
    try:
        return op.run(inputs, options, wanted, wide, out, None, None, vetted)
    except (ArgumentError, ArgumentTypeError) as error:
        error.args = (re.sub(r"\w+", lambda word: PYTORCH_NAMES.get(word[0], word[0]), str(error)),)
        raise


def _beside(primary: Any, tensor: Tensor | None) -> Tensor | None:
    """PyTorch takes a 0-d CPU tensor as a number. A fill, unlike a copy, waits for nothing."""
    if not isinstance(tensor, Tensor) or not tensor.is_cpu or tensor.dim() != 0:
        return tensor
    moved: Tensor = primary.new_full((), tensor.item(), dtype=tensor.dtype)
    return moved


def only(wanted: Wanted, tensors: Tensors) -> Tensors:
    return tuple([tensor if keep else None for tensor, keep in zip(tensors, wanted, strict=True)])
