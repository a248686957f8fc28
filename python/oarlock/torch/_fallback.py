"""Decides when a module runs PyTorch's own function, so that `convert` breaks no model.

Our functions refuse a tensor that no kernel reads. A module hands it to PyTorch instead, and does
the same for a torch.fx proxy and under TorchScript, whose files then load without Oarlock. An
activation does so in an ONNX export too, where it becomes one node. Each `forward` starts with

    if not is_scripting() and is_ours(input):

because TorchScript skips a branch only if it finds `is_scripting()` in the condition itself.
"""

import torch
from torch import Tensor
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling, is_exporting

from oarlock._frameworks import why_not_dense
from oarlock.torch import _onnx

is_scripting = torch.jit.is_scripting  # type: ignore[attr-defined]

_FLOAT_TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
# PyTorch's tracers put these in the place of ordinary tensors.
_STAND_INS = ("FakeTensor", "FunctionalTensor")


@torch.jit.unused
def is_ours(input: Tensor) -> bool:
    """Tell whether our activations take this input."""
    return _is_dense(input) and input.dtype in _FLOAT_TYPES and not _is_for_a_file(in_onnx=False)


@torch.jit.unused
def is_ours_even_in_onnx(input: Tensor) -> bool:
    """As `is_ours`, for a function whose stock export fails or computes something else."""
    return _is_dense(input) and input.dtype in _FLOAT_TYPES and not _is_for_a_file(in_onnx=True)


@torch.jit.unused
def are_ours(inputs: list[Tensor]) -> bool:
    """Tell whether our losses take these inputs. Unlike the activations, they promote integers."""
    are_read = all(_is_dense(input) and not input.is_complex() for input in inputs)
    return are_read and not _is_for_a_file(in_onnx=True)


def _is_for_a_file(in_onnx: bool) -> bool:
    """Tell whether the call is being recorded for a file that should hold PyTorch's function.

    With `in_onnx`, an ONNX file is to hold ours.
    """
    if is_dynamo_compiling() or not (_is_tracing() or is_exporting()):
        return False
    return not in_onnx if _onnx.is_exporting() else _is_tracing()


def _is_dense(value: Tensor) -> bool:
    kind = type(value)
    if kind is not Tensor and kind is not torch.nn.Parameter:
        if not isinstance(value, Tensor):
            return False
        # A subclass that runs each op itself, such as DTensor, knows only PyTorch's ops.
        is_wrapper = kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
        if is_wrapper and kind.__name__ not in _STAND_INS:
            return False
    return why_not_dense(torch, value) is None
