"""A case's contenders: their turns, and the comparison of their results."""

import math
import statistics
from collections.abc import Callable, Collection, Sequence

import torch

from bench.harness import compare, memory, timing
from bench.harness.case import EAGER, OURS, Call, Case


class Contest:
    """A case's data and contenders, in this process."""

    def __init__(self, case: Case, columns: Collection[str]) -> None:
        torch.compiler.reset()
        torch.manual_seed(0)
        self._case = case
        self._problem = case.make()
        makers = self._problem.contenders
        self._calls = {column: makers[column]() for column in columns if column in makers}
        self._warm_up()

    def entries(self) -> list[tuple[str, int]]:
        return [(column, way) for column, calls in self._calls.items() for way in range(len(calls))]

    def take_turn(self, column: str, way: int) -> float:
        return timing.take_turn(self._calls[column][way])

    def disagreements(self) -> list[str]:
        """Compares our result with every peer's, eager PyTorch's even if it is not timed."""
        ours = [result.clone() for result in self._afresh(self._calls[OURS][0])]
        expected = self._problem.expected
        peers = dict(self._calls)
        if expected:
            peers["the expected result"] = [expected]
        elif EAGER not in peers:
            peers[EAGER] = self._problem.contenders[EAGER]()
        del peers[OURS]
        found = []
        for column, calls in peers.items():
            tolerance = self._case.coarse_peers.get(column, self._case.tolerance)
            for call in calls:
                theirs = self._afresh(call)
                if theirs and (how := compare.disagreement(ours, theirs, tolerance)):
                    found.append(f"{OURS} against {column}: {how}")
        return found

    def ulp(self) -> float | None:
        if self._problem.exact is None:
            return None
        return compare.worst_ulp(self._afresh(self._calls[OURS][0])[0], self._problem.exact())

    def scratch_bytes(self) -> dict[str, int]:
        found = {}
        for column, calls in self._calls.items():
            self._problem.reset()
            if (used := memory.scratch_bytes(calls[0])) is not None:
                found[column] = used
        return found

    def _warm_up(self) -> None:
        for calls in self._calls.values():
            for call in calls:
                call()  # compiles, and touches every buffer
        timing.wait_until_idle()

    def _afresh(self, call: Call) -> list[torch.Tensor]:
        self._problem.reset()
        return list(call())


def median_seconds(
    turns: Sequence[tuple[str, Callable[[], float]]], rounds: int, once: Collection[str]
) -> dict[str, float]:
    """For each column, the median of its fastest way."""
    samples: list[list[float]] = [[] for _ in turns]
    for first in range(rounds):  # nobody always goes first
        for step in range(len(turns)):
            index = (first + step) % len(turns)
            column, take_turn = turns[index]
            if first == 0 or column not in once:
                samples[index].append(take_turn())
    best: dict[str, float] = {}
    for (column, _), times in zip(turns, samples, strict=True):
        best[column] = min(statistics.median(times), best.get(column, math.inf))
    return best
