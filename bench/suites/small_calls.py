"""The fixed cost of a call."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from bench.floors.native import SoftmaxFromC
from bench.harness.case import EAGER, OURS, Call, Case, Faster, Problem, Suite, Tolerance


def _case(through: str, ours: Callable[[Tensor], Call], times: float) -> Case:
    def make() -> Problem:
        x = torch.randn(4, 10).mul_(2)
        eager: list[Call] = [lambda: [F.softmax(x, -1)], lambda: [torch.softmax(x, -1)]]
        return Problem({OURS: lambda: [ours(x)], EAGER: lambda: eager})

    return Case(f"softmax 4 x 10, {through}", make, Faster(times, [EAGER]), Tolerance(1e-5, 0))


SUITE = Suite(
    "small",
    "Small calls",
    [OURS, EAGER],
    [
        _case("oarlock.torch", lambda x: lambda: [oarlock.torch.softmax(x, -1)], 0.5),
        _case("from C", SoftmaxFromC, 3),
    ],
)
