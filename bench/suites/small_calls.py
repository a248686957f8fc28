"""The fixed cost of a call."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from bench.floors.native import SoftmaxFromC
from bench.harness.case import EAGER, OURS, Call, Case, Faster, Problem, Suite, Tolerance

SHAPE = (32, 10)
FLOAT32 = Tolerance(relative=1e-5, of_largest=3e-7)
# The arguments after the input.
ARGUMENTS: dict[str, Callable[[], tuple[Any, ...]]] = {
    "softmax": lambda: (-1,),
    "cross_entropy": lambda: (torch.randint(SHAPE[1], SHAPE[:1]),),
    "mse_loss": lambda: (torch.randn(SHAPE),),
}


def _forward(name: str) -> Case:
    def make() -> Problem:
        arguments = (torch.randn(SHAPE).mul_(2), *ARGUMENTS[name]())
        ours, theirs = getattr(oarlock.torch, name), getattr(F, name)
        return Problem(
            {
                OURS: lambda: [lambda: [ours(*arguments)]],
                EAGER: lambda: [lambda: [theirs(*arguments)]],
            }
        )

    return Case(f"{name} 32 x 10", make, Faster(1, [EAGER]), FLOAT32)


def _with_gradient(name: str) -> Case:
    def make() -> Problem:
        x, others = torch.randn(SHAPE).mul_(2).requires_grad_(), ARGUMENTS[name]()
        upstream = torch.randn(SHAPE) if name == "softmax" else None

        def step(function: Callable[..., Any]) -> list[Call]:
            def call() -> list[Tensor]:
                x.grad = None
                result = function(x, *others)
                result.backward(upstream)
                assert x.grad is not None
                return [result, x.grad]

            return [call]

        ours, theirs = getattr(oarlock.torch, name), getattr(F, name)
        return Problem({OURS: lambda: step(ours), EAGER: lambda: step(theirs)})

    return Case(f"{name} 32 x 10, with gradient", make, Faster(0.95, [EAGER]), FLOAT32)


def _tiny_softmax(through: str, ours: Callable[[Tensor], Call], times: float) -> Case:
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
        _tiny_softmax("oarlock.torch", lambda x: lambda: [oarlock.torch.softmax(x, -1)], 0.5),
        _tiny_softmax("from C", SoftmaxFromC, 3),
        *map(_forward, ARGUMENTS),
        *map(_with_gradient, ARGUMENTS),
    ],
)
