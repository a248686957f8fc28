"""The call into the extension, which PyTorch does not see."""

import re
from typing import Any

from torch import Tensor

from oarlock._core import Op
from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import on_one_device
from oarlock.torch._layout import CONTIGUOUS_OPS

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
    if getattr(inputs[op.primary], "is_cuda", False):
        inputs = tuple(on_one_device(inputs))
    try:
        return op.run(inputs, options, wanted, wide, out, None, None, vetted, op in CONTIGUOUS_OPS)
    except (ArgumentError, ArgumentTypeError) as error:
        error.args = (re.sub(r"\w+", lambda word: PYTORCH_NAMES.get(word[0], word[0]), str(error)),)
        raise


def only(wanted: Wanted, tensors: Tensors) -> Tensors:
    return tuple([tensor if keep else None for tensor, keep in zip(tensors, wanted, strict=True)])
