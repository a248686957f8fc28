"""The head with one small side: a few tokens, as in decoding, or a classifier's few classes."""

from functools import partial

import torch
from torch import Tensor

import oarlock.torch
from bench.floors import products
from bench.harness.case import EAGER, OURS, PRODUCTS, WIDENED, Call, Case, Faster, Problem, Suite
from bench.suites.head import FLOAT32, Batch, Contenders, draw, plain, scores
from bench.suites.head_bfloat16 import COARSE, ROUNDED, widened, with_float32_loss

_NAMES = {torch.float32: "f32", torch.bfloat16: "bf16"}
# Without bfloat16 kernels, PyTorch takes a second for this many tokens, and widening is faster.
_MOST_TOKENS_IN_PLAIN_LOOPS = 64


def _bare_product(batch: Batch) -> list[Call]:
    logits = batch.weight.new_zeros(len(batch.hidden), len(batch.weight))

    def call() -> list[Tensor]:
        torch.mm(batch.hidden, batch.weight.T, out=logits)
        return []

    return [call]


def _problem(batch: Batch, trains: bool, is_large: bool) -> Problem:
    run = batch.train if trains else batch.score
    ours = oarlock.torch.linear_cross_entropy if trains else scores
    contenders: Contenders = {OURS: lambda: [partial(run, with_float32_loss(ours))]}
    is_slow = batch.weight.dtype == torch.bfloat16 and not products.has_bfloat16_kernels()
    if is_slow:
        contenders[WIDENED] = lambda: [partial(run, widened)]
    if not (is_slow and is_large):
        contenders[EAGER] = lambda: [partial(run, with_float32_loss(plain))]
        if not trains:
            contenders[PRODUCTS] = partial(_bare_product, batch)
    return Problem(contenders, expected=partial(run, widened))


def _case(
    name: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype,
    times: float,
    trains: bool = False,
    is_large: bool = False,
) -> Case:
    narrow = dtype == torch.bfloat16
    return Case(
        f"{_NAMES[dtype]} {name}",
        lambda: _problem(draw(*shape, dtype), trains, is_large),
        Faster(times, [EAGER, WIDENED]),
        ROUNDED if narrow and trains else FLOAT32,
        coarse_peers={EAGER: COARSE} if narrow else {},
    )


def _note() -> str:
    note = "`products` is one `torch.mm` into a warm buffer."
    if products.has_bfloat16_kernels():
        return note
    return (
        f"{note} PyTorch has no bfloat16 kernels for this processor, so it also runs `widened`, on "
        "float32 copies of the tensors. Where that is far faster, it runs only so."
    )


def few_tokens(width: int, classes: int) -> Suite:
    def case(dtype: torch.dtype, tokens: int, times: float) -> Case:
        name = f"scoring, {tokens} token{'s' * (tokens > 1)}"
        is_large = tokens > _MOST_TOKENS_IN_PLAIN_LOOPS
        return _case(name, (tokens, width, classes), dtype, times, is_large=is_large)

    targets = {1: 1, 4: 1.2, 16: 1.3, 64: 1.3, 256: 1.3}
    cases = [case(torch.bfloat16, *target) for target in targets.items()]
    cases.append(case(torch.float32, 1, 1))
    title = f"The head for few tokens: width {width}, vocabulary {classes:,}"
    return Suite("few-tokens", title, [OURS, EAGER, WIDENED, PRODUCTS], cases, note=_note)


def few_classes(tokens: int, width: int) -> Suite:
    cases = [
        _case(f"{work}, {classes} classes", (tokens, width, classes), dtype, 1, trains)
        for work, trains in (("scoring", False), ("loss and gradients", True))
        for dtype in _NAMES
        for classes in (2, 10)
    ]
    title = f"The head for few classes: {tokens:,} tokens, width {width}"
    columns = [OURS, EAGER, WIDENED, PRODUCTS]
    return Suite("few-classes", title, columns, cases, allocating=[OURS, EAGER])


FEW_TOKENS = few_tokens(896, 151936)
FEW_CLASSES = few_classes(8192, 768)
