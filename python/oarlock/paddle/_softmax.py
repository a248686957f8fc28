"""The softmax family."""

import math
from collections.abc import Sequence
from typing import Any

import paddle
from paddle import Tensor, _C_ops

from oarlock.paddle._conventions import (
    HALF_TYPES,
    amp_widens,
    cast,
    deliver,
    integers_as_float,
    resolve_axis,
    widened,
)
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator

__all__ = ["gumbel_softmax", "log_softmax", "logsumexp", "softmax", "softmax_", "softmin"]

_softmax = Operator("softmax")
_log_softmax = Operator("log_softmax")
_softmin = Operator("softmin")
_logsumexp = Operator("logsumexp")

_SMALLEST_DRAW = 1e-5  # of the uniform numbers in Paddle's gumbel_softmax
_ALIASES = {"input": "x", "dim": "axis"}


@function(_ALIASES)
def softmax(
    x: Tensor,
    axis: int = -1,
    dtype: Any = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
    scale: float = 1.0,
    mask: Tensor | None = None,
    masked_rows: str = "nan",
) -> Tensor:
    """Return softmax(scale * x + mask) along an axis, after a cast to `dtype`.

    `mask` broadcasts to x. A boolean one keeps where it is True; a float one is added, and has a
    gradient. `masked_rows`, "nan" or "zero", is the result for a row of only -inf.
    """
    x, wide = _convert("softmax", x, dtype)
    options = {"axis": axis, "scale": scale, "masked_rows": masked_rows}
    return deliver(_softmax((x, mask), options, wide), out)


@function()
def softmax_(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """`softmax` in place. With a `dtype` that x does not have, x stays as it is."""
    if dtype is not None and (converted := _as_dtype(dtype)) != x.dtype:
        return _softmax((cast(x, converted),), {"axis": axis})
    return _softmax.overwrite(x, {"axis": axis})


@function()
def log_softmax(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """Return x - logsumexp(x) along an axis, after a cast to `dtype`."""
    x, wide = _convert("log_softmax", x, dtype)
    return _log_softmax((x,), {"axis": axis}, wide)


@function()
def softmin(x: Tensor, axis: int = -1, dtype: Any = None, name: str | None = None) -> Tensor:
    """Return softmax(-x) along an axis, after a cast to `dtype`."""
    x, wide = _convert("softmin", x, dtype)
    return _softmin((x,), {"axis": axis}, wide)


@function()
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """Return softmax((x + noise) / temperature), for Gumbel noise from Paddle's generator.

    With `hard` the result is exactly one-hot, and has the gradient of the soft one. On the CPU, a
    seeded program gets Paddle's draws. For a 16-bit x they stay in float32, where none overflows.
    """
    require(temperature > 0, "temperature", "a number above 0", temperature)
    dtype = paddle.float64 if x.dtype == paddle.float64 else paddle.float32
    if x.ndim == 0 or 0 in x.shape:  # Paddle draws nothing for these
        return _softmax((x,), {"axis": axis})
    draws = _C_ops.uniform(x.shape, dtype, _SMALLEST_DRAW, 1.0, 0, x.place)
    # A draw that is rounded to 1 would be infinite noise, and make its row NaN.
    noise = (-draws.log()).clip(min=1e-30).log() * (-1 / temperature)
    # In 16 bits, close probabilities would tie, and favour the first class.
    soft = _softmax((x, noise), {"axis": axis, "scale": 1 / temperature}, bool(hard))
    if hard:
        chosen = soft.argmax(axis, keepdim=True)
        ones = paddle.ones_like(chosen, dtype)
        # The method of this name reads the indices on the host, and so would wait for a device.
        one_hot = _C_ops.put_along_axis(
            paddle.zeros_like(soft), chosen, ones, axis % x.ndim, "assign", True
        )
        soft = one_hot + (soft - soft.detach())
    return cast(soft, x.dtype)


@function(_ALIASES)
def logsumexp(
    x: Tensor,
    axis: int | Sequence[int] | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return log(sum(exp(x))) over some axes, or all, as `paddle.logsumexp` does."""
    x = widened(x) if amp_widens(x, "logsumexp") else integers_as_float(x)
    given = [] if axis is None else list(axis) if isinstance(axis, Sequence) else [axis]
    axes = sorted({resolve_axis(a, x) for a in given})
    require(len(axes) == len(given), "axis", "distinct axes", axis)
    axes = axes or list(range(max(x.ndim, 1)))
    if len(axes) == 1:
        return deliver(_logsumexp((x,), {"axis": axes[0], "keepdims": keepdim}), out)
    # One reduction, not a chain, which would round twice and give NaN gradients for masked slices.
    others = [a for a in range(x.ndim) if a not in axes]
    rows = [x.shape[a] for a in others]
    merged = x.transpose(others + axes).reshape([*rows, math.prod(x.shape[a] for a in axes)])
    result = _logsumexp((merged,), {"axis": -1})
    return deliver(result.unsqueeze(axes) if keepdim else result, out)


def _as_dtype(dtype: Any) -> Any:
    if isinstance(dtype, paddle.dtype):
        return dtype
    return paddle.base.framework.convert_np_dtype_to_dtype_(dtype)


def _convert(paddle_op: str, x: Tensor, dtype: Any) -> tuple[Tensor, bool]:
    """Return the input to use, and whether the kernel widens it, which needs no copy."""
    if dtype is not None:
        dtype = _as_dtype(dtype)
        if dtype == paddle.float32 and x.dtype in HALF_TYPES:
            return x, True
        x = cast(x, dtype)
    return x, amp_widens(x, paddle_op)
