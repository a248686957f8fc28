"""An op's outputs for tensors that have no data, and whose sizes may be symbols."""

import torch
from torch import Tensor

from oarlock._core import Op
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._labels import RELABELLED
from oarlock.torch._layout import CONTIGUOUS_OPS


def new_outputs(
    op: Op, inputs: tuple[Tensor, ...], options: Options, wanted: Wanted, wide: bool
) -> Tensors:
    """An absent input is None. Only the real call checks that the inputs' sizes fit each other."""

    def new(dtype: str, shape: tuple[int, ...], model: int | None) -> Tensor:
        if model is None:
            return inputs[op.primary].new_empty(shape, dtype=getattr(torch, dtype))
        return torch.empty_like(inputs[model], dtype=getattr(torch, dtype))

    described: list[tuple[str, list[int]] | None] = [
        None if tensor is None else (str(tensor.dtype).removeprefix("torch."), list(tensor.shape))
        for tensor in inputs
    ]
    # A seed may be a symbol too, and no shape depends on it.
    known = {name: value for name, value in options.items() if not isinstance(value, torch.SymInt)}
    contiguous = op in CONTIGUOUS_OPS
    outputs = RELABELLED[op].describe_outputs(described, known, wanted, wide, contiguous)
    return tuple(None if output is None else new(*output) for output in outputs)
