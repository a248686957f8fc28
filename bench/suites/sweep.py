"""Softmax and cross-entropy over a grid of shapes, beside eager PyTorch."""

import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
import oarlock.torch
from bench.harness import compare, report
from bench.harness.case import Call, Tolerance
from bench.harness.timing import take_short_turn

# Powers of two suit everybody's vectors, so the lengths between them are here too.
LENGTHS = (2, 3, 5, 8, 10, 16, 21, 32, 47, 64, 100, 256, 1000, 4096, 5000, 16384, 50257, 262144)
ROWS = (1, 4, 16, 64, 256, 1024, 4096)
# PyTorch's sums over a long row drift, and a gradient is accurate in absolute terms only.
TOLERANCE = Tolerance(relative=1e-3, of_largest=3e-7)
# The memory that a shape needs, in multiples of the logits' size: the logits, the peak of PyTorch's
# backward pass, and some to spare.
COPIES_IN_MEMORY = 4.5
TURN_SECONDS = 0.004
LONG_CALL_SECONDS, LONG_CALL_ROUNDS = 0.1, 3

Shape = tuple[int, int]  # rows, and their length


@dataclass(frozen=True)
class Cell:
    ours: float  # seconds
    theirs: float
    disagreement: str | None

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


Grid = dict[Shape, Cell]


def _softmax(x: Tensor) -> tuple[Call, Call]:
    out = torch.full_like(x, torch.nan)

    def call(softmax: Callable[..., Tensor]) -> list[Tensor]:
        return [softmax(x, -1, out=out)]

    return partial(call, oarlock.softmax), partial(call, torch.softmax)


def _cross_entropy(x: Tensor, backward: bool) -> tuple[Call, Call]:
    labels = torch.randint(x.shape[1], x.shape[:1])
    x = x.detach().requires_grad_(backward)

    def call(cross_entropy: Callable[[Tensor, Tensor], Tensor]) -> list[Tensor]:
        loss = cross_entropy(x, labels)
        if not backward:
            return [loss]
        loss.backward()  # type: ignore[no-untyped-call]
        gradient, x.grad = x.grad, None
        assert gradient is not None
        return [loss, gradient]

    return partial(call, oarlock.torch.cross_entropy), partial(call, F.cross_entropy)


OPS: dict[str, Callable[[Tensor], tuple[Call, Call]]] = {
    "softmax": _softmax,
    "cross_entropy": partial(_cross_entropy, backward=False),
    "cross_entropy and gradient": partial(_cross_entropy, backward=True),
}


def run(rounds: int, shapes: Sequence[Shape] = ()) -> dict[str, Grid]:
    """Leaves out the shapes that this machine has too little memory for."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shapes = shapes or [(rows, length) for rows in ROWS for length in LENGTHS]
    shapes = [shape for shape in shapes if COPIES_IN_MEMORY * 4 * math.prod(shape) < memory]
    torch.manual_seed(0)
    data = torch.randn(max(map(math.prod, shapes))).mul_(2)
    return {
        name: {s: measure(*make(data[: math.prod(s)].view(s)), rounds) for s in shapes}
        for name, make in OPS.items()
    }


def measure(ours: Call, theirs: Call, rounds: int) -> Cell:
    """Both run on PyTorch's threads, so neither needs to wait for the other's to sleep."""
    found = _ends(ours())
    start = time.perf_counter()
    expected = _ends(theirs())
    seconds = time.perf_counter() - start
    turns = [
        (take_short_turn(ours, TURN_SECONDS), take_short_turn(theirs, TURN_SECONDS))
        for _ in range(min(rounds, LONG_CALL_ROUNDS) if seconds > LONG_CALL_SECONDS else rounds)
    ]
    our_median, their_median = map(statistics.median, zip(*turns, strict=True))
    return Cell(our_median, their_median, compare.disagreement(found, expected, TOLERANCE))


def _ends(results: Sequence[Tensor]) -> list[Tensor]:
    """The first and last rows stand for a result, as the largest leaves no room for a copy."""
    return [torch.cat([r[:4], r[-4:]]) if r.dim() else r.detach() for r in results]


def overhead(grid: Grid) -> float:
    """Oarlock's time for the smallest shape, which has next to no arithmetic."""
    return grid[min(grid)].ours


def behind(grid: Grid) -> list[Shape]:
    """The shapes that miss the target: slower than PyTorch by more than the call's overhead."""
    return [shape for shape, cell in grid.items() if cell.ours - cell.theirs > overhead(grid)]


def disagreements(grids: dict[str, Grid]) -> list[str]:
    return [
        f"{name} {_name(shape)}: {cell.disagreement}"
        for name, grid in grids.items()
        for shape, cell in grid.items()
        if cell.disagreement
    ]


def ratios(grids: dict[str, Grid]) -> str:
    """A table for each op, of PyTorch's time over ours."""

    def line(grid: Grid, length: int) -> list[str]:
        cells = (grid.get((rows, length)) for rows in ROWS)
        return [str(length), *(f"{cell.ratio:.2f}" if cell else "" for cell in cells)]

    return "\n\n".join(
        report.table([[f"{name}: length, rows", *map(str, ROWS)], *(line(g, n) for n in LENGTHS)])
        for name, g in grids.items()
    )


def summary(grids: dict[str, Grid]) -> str:
    lines = [["Op", "Shapes", "Ahead", "Call overhead, µs", "Most behind, µs", "Behind by more"]]
    for name, grid in grids.items():
        lines.append(
            [
                name,
                str(len(grid)),
                str(sum(cell.ratio >= 1 for cell in grid.values())),
                f"{overhead(grid) * 1e6:.1f}",
                f"{max(0, *(cell.ours - cell.theirs for cell in grid.values())) * 1e6:.1f}",
                ", ".join(map(_name, behind(grid))) or "none",
            ]
        )
    return report.table(lines)


def _name(shape: Shape) -> str:
    return " x ".join(map(str, shape))
