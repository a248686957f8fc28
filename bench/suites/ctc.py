"""CTC and its gradient from logits, against PyTorch's `log_softmax` and `ctc_loss`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from bench.harness.case import (
    EAGER,
    OURS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
    Tolerance,
    WithinScratch,
)

# PyTorch's float32 logarithms reach the size of the loss, where one ULP is 1e-4 of a probability.
# So ours is held to PyTorch's float64 result, and PyTorch's float32 one gets more room.
OURS_WITHIN = Tolerance(relative=1e-5, of_largest=3e-7)
EAGER_WITHIN = Tolerance(relative=1e-2, of_largest=1e-2)


def _stock(logits: Tensor, targets: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    return F.ctc_loss(logits.log_softmax(-1), targets, frames, labels)


def _case(frames: int, batch: int, classes: int, labels: int) -> Case:
    def make() -> Problem:
        logits = torch.randn(frames, batch, classes, requires_grad=True)
        targets = torch.randint(1, classes, (batch, labels))
        lengths = torch.full((batch,), frames), torch.full((batch,), labels)

        def step(loss_function: Callable[..., Tensor], x: Tensor) -> Call:
            def call() -> list[Tensor]:
                loss = loss_function(x, targets, *lengths)
                return [loss, *torch.autograd.grad(loss, x)]

            return call

        def in_float64() -> list[Tensor]:
            wide = logits.detach().double().requires_grad_()
            return [result.float() for result in step(_stock, wide)()]

        contenders = {
            OURS: lambda: [step(oarlock.torch.ctc_loss_with_logits, logits)],
            EAGER: lambda: [step(_stock, logits)],
        }
        return Problem(contenders, expected=in_float64)

    return Case(
        f"ctc_loss_with_logits {frames} x {batch} x {classes}, {labels} labels",
        make,
        Faster(8, [EAGER]),
        OURS_WITHIN,
        # The scratch is under 1 MiB, but resident memory can move by a huge page or two.
        other_targets=[WithinScratch(4)],
        coarse_peers={EAGER: EAGER_WITHIN},
    )


SUITE = Suite(
    "ctc",
    "CTC and its gradient, for frames x batch x classes",
    [OURS, EAGER],
    [_case(400, 16, 32, 150), _case(250, 32, 5000, 30)],
    allocating=[OURS, EAGER],
)
