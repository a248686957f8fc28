"""A time counts only if the result is right."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench.harness.case import Tolerance


def disagreement(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: Tolerance
) -> str | None:
    """Describes the first element out of tolerance. The data is finite, so NaN never agrees."""
    if len(ours) != len(theirs):
        return f"{len(ours)} results against {len(theirs)}"
    for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"result {number} is {a.dtype} {list(a.shape)} against {b.dtype} {list(b.shape)}"
        left, right = a.detach().float().flatten(), b.detach().float().flatten()
        bound = right.abs()
        floor = max(tolerance.of_largest * float(bound.max()), torch.finfo(torch.float32).tiny)
        bound.mul_(tolerance.relative).add_(floor + tolerance.absolute)
        agree = ((left - right).abs_() <= bound) & right.isfinite()
        if not agree.all():
            at = int(agree.byte().argmin())
            return f"result {number}, element {at} is {left[at]:.7g} against {right[at]:.7g}"
    return None


def worst_ulp(result: Tensor, exact: Tensor) -> float:
    """The largest error of a float32 result. Below the normal range it may be flushed to 0."""
    tiny = torch.finfo(torch.float32).tiny
    _, exponent = torch.frexp(exact)
    ulp = torch.where(exact.abs() < tiny, tiny, torch.exp2(exponent.double() - 24))
    return float(((result.double() - exact).abs() / ulp).max())
