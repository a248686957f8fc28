"""The head on bfloat16 tensors, and on float32 ones under bfloat16 autocast."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import oarlock.torch
from bench.floors import products
from bench.harness.case import (
    COMPILED,
    EAGER,
    OURS,
    PRODUCTS,
    WIDENED,
    Case,
    Faster,
    Problem,
    Suite,
    Tolerance,
    WithinScratch,
    small_pages,
)
from bench.suites.head import Batch, Contenders, Loss, draw, plain, scores, warmed

# Against float32 on the same values. The logits' gradient may be rounded, and the results are.
ROUNDED = Tolerance(relative=2**-7, of_largest=2**-8)
# PyTorch also rounds the logits and their log-softmax, which are about 10 in size.
COARSE = Tolerance(relative=2**-3, of_largest=2**-4)


def widened(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return plain(hidden.float(), weight.float(), labels, reduction)


def with_float32_loss(function: Loss, autocast: bool = False) -> Loss:
    """The contenders differ in the type of their loss, and only equal types can be compared."""

    def call(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return function(hidden, weight, labels, reduction=reduction).float()

    return call


def _problem(batch: Batch, trains: bool, autocast: bool) -> Problem:
    """The batch is bfloat16. Under autocast it is widened, so that rounding it loses nothing."""
    given = batch.to(torch.float32) if autocast else batch
    run: Callable[[Loss], list[Tensor]] = given.train if trains else given.score
    ours = oarlock.torch.linear_cross_entropy if trains else scores
    contenders: Contenders = {
        OURS: lambda: [partial(run, with_float32_loss(ours, autocast))],
        WIDENED: lambda: [partial(run, widened)],
        PRODUCTS: partial(products.ways, batch.hidden, batch.weight, 3 if trains else 1),
    }
    if products.has_bfloat16_kernels():
        contenders[EAGER] = lambda: [partial(run, with_float32_loss(plain, autocast))]
        contenders[COMPILED] = lambda: warmed(
            run, with_float32_loss(torch.compile(plain), autocast)
        )
    return Problem(contenders, expected=partial(run, widened))


def _note() -> str:
    if products.has_bfloat16_kernels():
        return "`widened` is eager PyTorch on float32 copies of the tensors."
    return (
        "PyTorch has no bfloat16 kernels for this processor, where a call would take minutes. So "
        "the peer is its faster way here: `widened`, which runs on float32 copies of the tensors."
    )


def suite(tokens: int, width: int, classes: int) -> Suite:
    def case(name: str, trains: bool, autocast: bool) -> Case:
        return Case(
            name,
            lambda: _problem(draw(tokens, width, classes, torch.bfloat16), trains, autocast),
            Faster(1.3, [EAGER, COMPILED, WIDENED]),
            ROUNDED,
            [Faster(1 / 1.15, [PRODUCTS]), WithinScratch(150 if trains else 16)],
            coarse_peers={EAGER: COARSE, COMPILED: COARSE},
            long_rounds=3,
            once=[WIDENED, small_pages(EAGER)] if products.has_bfloat16_kernels() else [],
        )

    cases = [
        case("bf16 loss and gradients", trains=True, autocast=False),
        case("bf16 scoring", trains=False, autocast=False),
        case("autocast loss and gradients", trains=True, autocast=True),
        case("autocast scoring", trains=False, autocast=True),
    ]
    title = f"The head in bfloat16: {tokens:,} tokens, width {width}, vocabulary {classes:,}"
    columns = [OURS, EAGER, COMPILED, WIDENED, PRODUCTS]
    return Suite("head-bf16", title, columns, cases, allocating=[EAGER], note=_note)


SUITE = suite(2048, 768, 50257)
