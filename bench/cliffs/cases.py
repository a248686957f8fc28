"""The cross product of ops, dtypes, layouts, shapes and passes, and a case's calls."""

import itertools
import math
import random
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from bench.cliffs.layouts import LAYOUTS, Arrange, Shape, contiguous
from bench.cliffs.ops import LABEL_LISTS, LABELS, OPS, ROW_SIGNS, SLOPES, VALUES, Function
from bench.harness.case import Call

DTYPES = ("float32", "bfloat16", "float16", "float64")
SHAPES = ("512x1024", "128x1000", "60000x6", "2x250000", "8x32x56x56", "4x3x128x128", "32x128x7x7")
# `backward` is the forward and the backward pass together, since a loss makes its gradient in the
# first. `summed` is the same after `.sum()`, whose gradient has strides of 0; losses are unreduced.
PASSES = ("forward", "backward", "summed")


class Case(NamedTuple):
    op: str
    dtype: str
    layout: str
    shape: str
    passes: str

    @property
    def sizes(self) -> Shape:
        return tuple(map(int, self.shape.split("x")))

    def exists(self) -> bool:
        sizes = self.sizes
        return len(sizes) >= LAYOUTS[self.layout].least_rank and OPS[self.op].accepts(sizes)


def choose(factors: Sequence[Sequence[str]], count: int, seed: int) -> list[Case]:
    """Return `count` cases, or more if it takes more to have every pair of the factors' values."""
    cases = [case for case in itertools.starmap(Case, itertools.product(*factors)) if case.exists()]
    random.Random(seed).shuffle(cases)
    met: set[object] = set()
    needed: list[Case] = []
    others: list[Case] = []
    for case in cases:
        pairs = set(itertools.combinations(enumerate(case), 2))
        (others if pairs <= met else needed).append(case)
        met |= pairs
    return needed + others[: max(0, count - len(needed))]


@cache
def _pool(values: str, dtype: torch.dtype, number: int, size: int) -> Tensor:
    """Flat data that cases share, since drawing it takes longer than timing a case."""
    deviates = torch.randn(size, generator=torch.Generator().manual_seed(number))
    return VALUES[values](deviates).to(dtype)


def _draw(values: str, dtype: torch.dtype, number: int, arrange: Arrange, shape: Shape) -> Tensor:
    if values == LABELS:
        generator = torch.Generator().manual_seed(number)
        return torch.randint(shape[1], (shape[0], *shape[2:]), generator=generator)
    if values == ROW_SIGNS:
        return _draw("signs", dtype, number, contiguous, shape[:1])
    if values == LABEL_LISTS:
        lists = torch.randint(shape[1], shape, generator=torch.Generator().manual_seed(number))
        lists[:, 3:] = -1
        return lists
    if values == SLOPES:
        return _draw("probabilities", dtype, number, contiguous, shape[1:2])
    # No layout spans more than twice the elements.
    size = max(2**21, 2 ** (2 * math.prod(shape)).bit_length())
    return arrange(_pool(values, dtype, number, size), shape)


class Operands:
    """A case's inputs and upstream gradient."""

    def __init__(self, case: Case) -> None:
        self._case, self._op = case, OPS[case.op]
        self._dtype: torch.dtype = getattr(torch, case.dtype)
        self._layout = layout = LAYOUTS[case.layout]
        self._inputs = [
            _draw(values, self._dtype, i, layout.others if i else layout.first, case.sizes)
            for i, values in enumerate(self._op.inputs)
        ]

    def call(self, function: Function, dtype: torch.dtype | None = None) -> Call:
        """Return a call that gives the result and the gradients, optionally in a wider dtype."""
        op, passes = self._op, self._case.passes
        inputs = [x.to(dtype) if dtype and x.is_floating_point() else x for x in self._inputs]
        reduction = "none" if passes == "summed" else op.reduction
        options = {"reduction": reduction} if op.reduction else {}
        if passes == "forward":
            return lambda: [function(*inputs, **options)]
        inputs[: op.learned] = learned = [x.detach().requires_grad_() for x in inputs[: op.learned]]
        upstream: Tensor | None = None

        def step() -> list[Tensor]:
            nonlocal upstream
            y = function(*inputs, **options)
            if upstream is None:
                upstream = self._upstream(tuple(y.shape)).to(y.dtype)
            return [y, *torch.autograd.grad(y, learned, upstream)]

        return step

    def _upstream(self, shape: Shape) -> Tensor:
        if self._case.passes == "summed" or not shape:
            return torch.ones((), dtype=self._dtype).expand(shape)
        arrange = self._layout.others if len(shape) >= self._layout.least_rank else contiguous
        return _draw("reals", self._dtype, len(self._inputs), arrange, shape)
