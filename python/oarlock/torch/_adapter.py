"""PyTorch, for the code that it shares with Paddle."""

from contextlib import nullcontext
from operator import attrgetter

import torch
from torch import Tensor

from oarlock._adapter import Adapter
from oarlock._core import avoid_fresh_pages
from oarlock.torch import _foreign
from oarlock.torch._conventions import HALF_TYPES
from oarlock.torch._direct import run_directly


def multiply_with_torch(left: Tensor, right: Tensor, result: Tensor, add: bool = False) -> None:
    """Summed in float32, or in float64 for such a result."""
    if left.dtype == right.dtype == result.dtype:
        result.addmm_(left, right, beta=int(add))
    elif result.dtype in HALF_TYPES:
        sums = result.float() if add else torch.empty_like(result, dtype=torch.float32)
        multiply_with_torch(left, right, sums, add)
        result.copy_(sums)
    elif left.is_cuda and left.dtype == right.dtype in HALF_TYPES and result.dtype is torch.float32:
        torch.addmm(result, left, right, result.dtype, beta=int(add), out=result)
    else:
        result.addmm_(left.to(result.dtype), right.to(result.dtype), beta=int(add))


def _scale(tensor: Tensor, factor: Tensor, in_place: bool) -> Tensor:
    # A 0-d tensor would first be rounded to the other's type.
    exact = factor if factor.dtype is tensor.dtype else factor.item()
    return torch.mul(tensor, exact, out=tensor if in_place else torch.empty_like(tensor))


ADAPTER = Adapter(
    bfloat16=torch.bfloat16,
    float16=torch.float16,
    float32=torch.float32,
    float64=torch.float64,
    int64=torch.int64,
    run=run_directly,
    needs_gradient=attrgetter("requires_grad"),
    is_on_host=attrgetter("is_cpu"),
    lacks_kernels=_foreign.lacks_kernels,
    nbytes=attrgetter("nbytes"),
    strides=Tensor.stride,
    empty=lambda like, shape, dtype: avoid_fresh_pages(like.new_empty(shape, dtype=dtype)),
    cast=Tensor.to,
    concatenate=torch.cat,
    gather=lambda matrix, indices: matrix.gather(1, indices),
    scatter_add=lambda matrix, indices, values: matrix.scatter_add_(1, indices, values),
    take_rows=lambda matrix, indices: matrix.index_select(0, indices),
    add_rows=lambda matrix, indices, rows: matrix.index_add_(0, indices, rows),
    scale=_scale,
    multiply=multiply_with_torch,
    without_autocast=nullcontext,  # autocast leaves alone the products that write into a tensor
)
