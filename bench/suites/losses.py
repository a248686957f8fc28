"""A loss and its gradient, through `oarlock.torch` and `.backward()`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import oarlock.torch
from bench.floors import native
from bench.harness.case import (
    COMPILED,
    COPY,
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

Loss = Callable[[Tensor, Tensor], Tensor]
PEERS = (EAGER, COMPILED)
ELEMENTS = 4 * 2**20
# A gradient is a difference, p - target, so small ones are accurate in absolute terms only.
FLOAT32 = Tolerance(relative=1e-4, of_largest=3e-7)


def _problem(
    ours: Loss, theirs: Loss, x: Tensor, target: Tensor, recompute: bool = False
) -> Problem:
    x.requires_grad_()

    def drop_gradient() -> None:
        x.grad = None

    def step(loss_function: Loss) -> Call:
        def call() -> list[Tensor]:
            x.grad = None
            loss = loss_function(x, target)
            loss.backward()  # type: ignore[no-untyped-call]
            assert x.grad is not None
            return [loss, x.grad]

        return call

    def saving(x: Tensor, target: Tensor) -> Tensor:
        return theirs(x, target)

    # Left alone, Inductor saves a mask for hinge loss, at several times the cost of recomputing it.
    def recomputing(x: Tensor, target: Tensor) -> Tensor:
        return checkpoint(theirs, x, target, use_reentrant=False)

    def compiled() -> list[Call]:
        ways = [saving, recomputing] if recompute else [saving]
        return [step(torch.compile(way, fullgraph=True, dynamic=False)) for way in ways]

    return Problem(
        {
            OURS: lambda: [step(ours)],
            EAGER: lambda: [step(theirs)],
            COMPILED: compiled,
            COPY: lambda: native.copies(x.detach(), torch.empty_like(x)),
        },
        reset=drop_gradient,
    )


def _cross_entropy(
    name: str,
    shape: tuple[int, ...],
    times: float,
    dtype: torch.dtype = torch.float32,
    label_smoothing: float = 0.0,
) -> Case:
    def make() -> Problem:
        return _problem(
            partial(oarlock.torch.cross_entropy, label_smoothing=label_smoothing),
            partial(F.cross_entropy, label_smoothing=label_smoothing),
            torch.randn(shape).mul_(2).to(dtype),
            torch.randint(shape[1], (shape[0], *shape[2:])),
        )

    return Case(f"cross_entropy {name}", make, Faster(times, PEERS), FLOAT32)


def _vocabulary(detail: str, dtype: torch.dtype = torch.float32, smoothing: float = 0.0) -> Case:
    case = _cross_entropy(f"1024 x 50257{detail}", (1024, 50257), 3, dtype, smoothing)
    # A few numbers per row come to some KiB, but resident memory can move by a huge page or two.
    case = replace(case, other_targets=[WithinScratch(4)])
    if smoothing:
        # PyTorch's sum of 50,257 equal terms drifts: its gradient is off float64's by over 1e-4.
        return replace(case, tolerance=replace(FLOAT32, relative=1e-3))
    if dtype == torch.float32:
        return case
    # PyTorch rounds log-probabilities to bfloat16: near -20, by up to 1/16, which is 6% of p.
    coarse = Tolerance(relative=0.15, of_largest=3e-7)
    return replace(case, tolerance=Tolerance(2**-6, 3e-7), coarse_peers={EAGER: coarse})


def _elementwise(name: str, ours: Loss, theirs: Loss, times: float, squash: bool = False) -> Case:
    def make() -> Problem:
        x = torch.randn(ELEMENTS).mul_(2)
        labels = torch.randint(2, (ELEMENTS,)).float()
        return _problem(ours, theirs, x.sigmoid_() if squash else x, labels, recompute=True)

    return Case(f"{name} 4M", make, Faster(times, PEERS), FLOAT32)


def _hinge_loss(x: Tensor, target: Tensor) -> Tensor:
    return torch.relu(1 - (2 * target - 1) * x).mean()


SUITE = Suite(
    "losses",
    "Loss and gradient, through `.backward()`",
    [OURS, *PEERS, COPY],
    [
        _vocabulary(""),
        _vocabulary(", bf16", dtype=torch.bfloat16),
        _vocabulary(", smoothing", smoothing=0.1),
        _cross_entropy("12288 x 512", (12288, 512), 2.5),
        _cross_entropy("256 x 1000", (256, 1000), 2),
        _cross_entropy("65536 x 10", (65536, 10), 3),
        _cross_entropy("[8, 21, 128, 128]", (8, 21, 128, 128), 3),
        _elementwise(
            "BCE with logits",
            oarlock.torch.binary_cross_entropy_with_logits,
            F.binary_cross_entropy_with_logits,
            3,
        ),
        _elementwise("BCE", oarlock.torch.binary_cross_entropy, F.binary_cross_entropy, 3, True),
        _elementwise("hinge", oarlock.torch.hinge_loss, _hinge_loss, 4),
    ],
    allocating=[OURS, *PEERS],
)
