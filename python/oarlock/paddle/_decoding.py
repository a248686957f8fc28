"""Choosing the next token from its logits."""

from typing import NamedTuple

import paddle
from paddle import Tensor, _C_ops

from oarlock import _core
from oarlock.paddle._adapter import ADAPTER, run
from oarlock.paddle._conventions import cast, needs_gradient, widened
from oarlock.paddle._function import function

__all__ = ["sample", "top_k"]

# Without a name, since `function` puts its own in front of errors.
_TOP_K = _core.ops["top_k"].relabelled("", {})
_SAMPLE = _core.ops["sample"].relabelled("", {})


class TopK(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


@function()
def top_k(x: Tensor, k: int, axis: int = -1, name: str | None = None) -> TopK:
    """Return the k largest `values` along an axis, largest first, and their `indices`.

    As in `paddle.topk`, the values are differentiable and NaN counts as the largest. Ties take the
    lowest index.
    """
    values, indices = run(_TOP_K, (x,), {"k": k, "axis": axis}, (True, True))
    if not needs_gradient(x):
        return TopK(values, indices)
    if x.ndim == 0:
        return TopK(x.clone(), indices)
    with ADAPTER.without_autocast():
        values = _C_ops.take_along_axis(widened(x), indices, axis % x.ndim)
        return TopK(cast(values, x.dtype), indices)


@function()
def sample(
    logits: Tensor,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    seed: Tensor | int | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Return one int64 class for each row, drawn from the softmax of `logits` along an axis.

    The options apply in this order, as in Transformers. A temperature of 0 is argmax. `seed` is an
    integer or a tensor of one int64, and by default is drawn from Paddle's generator.
    """
    if seed is None:
        is_argmax = isinstance(temperature, (int, float)) and temperature == 0
        # Kunlun lacks the integer ops that make noise from a seed, and reading a new seed would
        # wait for the device. So without our kernels the noise itself comes from the generator.
        if is_argmax or not ADAPTER.lacks_kernels(logits):
            seed = 0 if is_argmax else _draw_seed()
    seed_tensor = seed if isinstance(seed, Tensor) else None
    options = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "seed": seed if seed_tensor is None else 0,
        "axis": axis,
    }
    indices: Tensor = run(_SAMPLE, (logits, seed_tensor), options, (True,))[0]
    return indices


def _draw_seed() -> int:
    """In two parts, because Paddle draws integers of at most 31 bits."""
    high, low = paddle.randint(0, 2**31 - 1, [2]).tolist()
    return int(high << 31 | low)
