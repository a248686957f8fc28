"""Runs a case: its contenders take turns, round after round, then their results are compared."""

import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

import torch

from bench import compare, memory, timing
from bench.case import EAGER, OURS, Call, Case, Result, Suite, WithinScratch, small_pages
from bench.suites import SUITES

T = TypeVar("T")
# A pool that loses a core for a moment waits out a whole time slice: milliseconds on any call.
HARMLESS_CORES = 0.2
CPU_CLOCK_ERROR_SECONDS = 0.05  # the system counts in ticks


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
        timing.wait_until_idle()

    def entries(self) -> list[tuple[str, int]]:
        return [(column, way) for column, calls in self._calls.items() for way in range(len(calls))]

    def take_turn(self, column: str, way: int) -> float:
        return timing.take_turn(self._calls[column][way])

    def disagreements(self) -> list[str]:
        """Compares our result with every peer's, eager PyTorch's even if it is not timed."""
        ours = [result.clone() for result in self._afresh(self._calls[OURS][0])]
        expected = self._problem.expected
        eager = [expected] if expected else self._problem.contenders[EAGER]()
        peers = {EAGER: eager, **self._calls}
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

    def _afresh(self, call: Call) -> list[torch.Tensor]:
        self._problem.reset()
        return list(call())


class LongContest(Contest):
    """For calls that take seconds: one call gives the time, the memory and the results."""

    def __init__(self, case: Case, columns: Collection[str]) -> None:
        super().__init__(case, columns)
        self._results: dict[Call, list[torch.Tensor]] = {}
        self._scratch_bytes: dict[str, int] = {}

    def take_turn(self, column: str, way: int) -> float:
        call = self._calls[column][way]
        self._results[call] = []
        if isinstance(call, timing.SelfTimed):
            seconds = call.seconds()
        else:
            seconds = self._measure(column, call)
        timing.wait_until_idle()
        return seconds

    def scratch_bytes(self) -> dict[str, int]:
        return self._scratch_bytes

    def _measure(self, column: str, call: Call) -> float:
        seconds = math.nan

        def timed() -> list[torch.Tensor]:
            nonlocal seconds
            start = time.perf_counter()
            self._results[call] = list(call())
            seconds = time.perf_counter() - start
            return self._results[call]

        used = memory.scratch_bytes(timed)
        if used is not None and self._results[call]:
            self._scratch_bytes[column] = used
        return seconds

    def _warm_up(self) -> None:
        pass

    def _afresh(self, call: Call) -> list[torch.Tensor]:
        return self._results[call] if call in self._results else super()._afresh(call)


def contest_for(case: Case, columns: Collection[str]) -> Contest:
    return (LongContest if case.long_rounds else Contest)(case, columns)


class SmallPages(ProcessPoolExecutor):
    """Holds a Contest in a second process: PyTorch chooses its allocator once, as it starts."""

    _contest: Contest  # set in that process

    def __init__(self) -> None:
        super().__init__(
            max_workers=1,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=os.unsetenv,
            initargs=("THP_MEM_ALLOC_ENABLE",),
        )

    def open(self, suite: Suite, case: Case) -> None:
        self.submit(self._open, suite.name, case.name, torch.get_num_threads()).result()

    def ask(self, method: Callable[..., T], *arguments: object) -> T:
        """Calls a method of the Contest there, or its override."""
        return self.submit(self._ask, method, *arguments).result()

    @classmethod
    def _open(cls, suite_name: str, case_name: str, threads: int) -> None:
        torch.set_num_threads(threads)
        suite = SUITES[suite_name]
        case = next(case for case in suite.cases if case.name == case_name)
        cls._contest = contest_for(case, suite.allocating)

    @classmethod
    def _ask(cls, method: Callable[..., T], *arguments: object) -> T:
        result: T = getattr(cls._contest, method.__name__)(*arguments)
        return result


def run_case(suite: Suite, case: Case, rounds: int, worker: SmallPages | None) -> Result:
    """Without a worker, times Oarlock alone."""
    here = contest_for(case, suite.columns if worker else [OURS])
    there = worker if set(suite.allocating) & set(case.speed.than) else None
    turns = [(column, partial(here.take_turn, column, way)) for column, way in here.entries()]
    if there is not None:
        there.open(suite, case)
        turns += [
            (small_pages(column), partial(there.ask, Contest.take_turn, column, way))
            for column, way in there.ask(Contest.entries)
        ]

    def others_cpu_seconds() -> float:
        workers = there.submit(timing.own_cpu_seconds).result() if there else 0
        return timing.machine_cpu_seconds() - timing.own_cpu_seconds() - workers

    start, others_before = time.perf_counter(), others_cpu_seconds()
    result = Result(_median_seconds(turns, case.long_rounds or rounds, case.once))
    others = others_cpu_seconds() - others_before - CPU_CLOCK_ERROR_SECONDS
    spare_cores = max(0, (os.cpu_count() or 1) - torch.get_num_threads())
    result.disturbed = others / (time.perf_counter() - start) > spare_cores + HARMLESS_CORES
    result.ulp = here.ulp()
    result.disagreements = here.disagreements()
    if case.long_rounds:
        result.scratch_bytes = here.scratch_bytes()
    elif there is not None:
        result.disagreements += there.ask(Contest.disagreements)
        if any(isinstance(target, WithinScratch) for target in case.other_targets):
            result.scratch_bytes = there.ask(Contest.scratch_bytes)
    return result


def _median_seconds(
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
