"""The softmax family."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, ArgumentTypeError, RangeError
from oarlock.torch._conventions import (
    HALF_TYPES,
    as_float,
    check_tensor,
    implicit_dim,
    is_device_autocast,
    on_one_device,
)
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._operands import has_summed_gradient, needs_gradient, paired, warn, widened
from oarlock.torch._operator import Operator

__all__ = ["gumbel_softmax", "log_softmax", "logsumexp", "softmax", "softmin"]

_softmax = Operator("softmax")
_softmin = Operator("softmin")
_log_softmax = Operator("log_softmax")
_logsumexp = Operator("logsumexp")


def softmax(
    input: Tensor,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: torch.dtype | None = None,
    *,
    scale: float = 1.0,
    mask: Tensor | None = None,
    masked_rows: str = "nan",
) -> Tensor:
    """Return softmax(scale * input + mask) along a dimension.

    `mask` broadcasts to the input. A boolean one keeps where it is True; a float one is added, and
    has a gradient. `masked_rows`, "nan" or "zero", is the result for a row of only -inf.
    """
    if isinstance(input, Proxy):
        return recorded(softmax, locals())
    if dim is None:
        dim = implicit_dim("softmax", input, _stacklevel)
    if dtype is None:
        wide = is_device_autocast(input)
    else:
        input, wide = _convert("softmax", input, dtype)
    if mask is not None and needs_gradient(mask):
        mask = _with_wide_sum(mask, input)
    options = {"axis": dim, "scale": scale, "masked_rows": masked_rows}
    result: Tensor = _softmax.run((input, mask), options, (True,), wide)[0]
    return result


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """Return softmax(-input) along a dimension."""
    if isinstance(input, Proxy):
        return recorded(softmin, locals())
    if dim is None:
        dim = implicit_dim("softmin", input, _stacklevel)
    if dtype is None:
        wide = is_device_autocast(input)
    else:
        input, wide = _convert("softmin", input, dtype)
    result: Tensor = _softmin.run((input,), {"axis": dim}, (True,), wide)[0]
    return result


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """Return input - logsumexp(input) along a dimension."""
    if isinstance(input, Proxy):
        return recorded(log_softmax, locals())
    if dim is None:
        dim = implicit_dim("log_softmax", input, _stacklevel)
    if dtype is None:
        wide = is_device_autocast(input)
    else:
        input, wide = _convert("log_softmax", input, dtype)
    result: Tensor = _log_softmax.run((input,), {"axis": dim}, (True,), wide)[0]
    return result


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Return softmax((logits + noise) / tau), for Gumbel noise from PyTorch's generator.

    With `hard` the result is exactly one-hot, and has the gradient of the soft one. A seeded
    program gets PyTorch's draws. For 16-bit logits they stay in float32, where none overflows.
    """
    if isinstance(logits, Proxy):
        return recorded(gumbel_softmax, locals())
    name = "gumbel_softmax"
    check_tensor(name, "logits", logits)
    if not logits.is_floating_point():
        raise ArgumentTypeError(f"{name}: logits: expected a float tensor, got {logits.dtype}")
    if not isinstance(tau, Tensor) and not tau > 0:
        raise ArgumentError(f"{name}: tau: expected a number above 0, got {tau}")
    if eps != 1e-10:
        warn(f"{name}: eps is deprecated, and has no effect")
    dtype = torch.float64 if logits.dtype == torch.float64 else torch.float32
    result_dtype = dtype if is_device_autocast(logits) else logits.dtype
    draws = torch.empty_like(logits, dtype=dtype, memory_format=torch.contiguous_format)
    # A draw of 0 would be infinite noise, and make its row NaN.
    logs = draws.exponential_().clamp_min_(torch.finfo(dtype).tiny).log_()
    if isinstance(tau, Tensor):  # it may be learned, or differ from row to row
        soft = softmax((logits - logs) / tau, dim)
    else:
        # In 16 bits, close probabilities would tie, and favour the first class.
        wide = dtype if hard else result_dtype
        soft = softmax(logits, dim, dtype=wide, scale=1 / tau, mask=logs.div_(-tau))
    if hard:
        one_hot = torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
        soft = one_hot + (soft - soft.detach())
    return soft.to(result_dtype)


def logsumexp(input: Tensor, dim: int | Sequence[int], keepdim: bool = False) -> Tensor:
    """Return log(sum(exp(input))) over one dimension or several, as `torch.logsumexp` does."""
    if isinstance(input, Proxy):
        return recorded(logsumexp, locals())
    if not isinstance(dim, (tuple, list)) or not isinstance(input, Tensor):
        options, wide = {"axis": dim, "keepdims": keepdim}, is_device_autocast(input)
        result: Tensor = _logsumexp.run((as_float(input),), options, (True,), wide)[0]
        return result
    _logsumexp.check_types((input,))
    dims = sorted({_resolve_dim(d, input) for d in dim})
    if not dims or len(dims) != len(dim):
        raise ArgumentError(f"logsumexp: dim: expected one or more distinct dimensions, got {dim}")
    if len(dims) == 1:
        return logsumexp(input, dims[0], keepdim)
    # One reduction, not a chain, which would round twice and give NaN gradients for masked slices.
    first, last = dims[0], dims[0] + len(dims) - 1
    merged = input.movedim(dims, list(range(first, last + 1))).flatten(first, last)
    result = logsumexp(merged, first, False)
    if keepdim:
        return result.reshape([1 if d in dims else size for d, size in enumerate(input.shape)])
    return result


def _with_wide_sum(mask: Tensor, input: Tensor) -> Tensor:
    """Autograd would sum a broadcast mask's gradient in the 16 bits of the input's."""
    _softmax.check_types((input, mask))
    if input.dtype not in HALF_TYPES or not has_summed_gradient(mask, input.shape):
        return mask
    if mask.dim() > input.dim() or any(
        own != 1 and own != full for own, full in paired(mask, input)
    ):
        return mask  # for the op to refuse
    return widened(on_one_device([input, mask])[1]).expand(input.shape)


def _convert(name: str, input: Tensor, dtype: torch.dtype) -> tuple[Tensor, bool]:
    """Return the input to use, and whether the kernel widens it, which needs no copy."""
    if not isinstance(dtype, torch.dtype):
        raise ArgumentTypeError(f"{name}: dtype: expected a torch.dtype, got {dtype!r}")
    check_tensor(name, "input", input)
    if dtype == torch.float32 and input.dtype in HALF_TYPES:
        return input, True
    return input.to(dtype), False


def _resolve_dim(dim: int, input: Tensor) -> int:
    rank = max(input.dim(), 1)
    if not -rank <= dim < rank:
        raise RangeError(
            f"logsumexp: dim: expected {-rank} to {rank - 1} for input of shape "
            f"{list(input.shape)}, got {dim}"
        )
    return dim % rank
