"""Runs a case: its contenders take turns, round after round, then their results are compared."""

import math
import multiprocessing
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

import torch

from bench.harness import memory, timing
from bench.harness.case import OURS, Call, Case, Result, Suite, WithinScratch, small_pages
from bench.harness.contest import Contest, median_seconds
from bench.suites import SUITES

T = TypeVar("T")


class LongContest(Contest):
    """For calls that take seconds: one call gives the time, the memory and the results."""

    def __init__(self, case: Case, columns: Collection[str]) -> None:
        super().__init__(case, columns)
        self._results: dict[Call, list[torch.Tensor]] = {}
        self._scratch_bytes: dict[str, int] = {}

    def take_turn(self, column: str, way: int) -> float:
        call = self._calls[column][way]
        if isinstance(call, timing.SelfTimed):
            seconds = call.seconds()
        else:
            self._results[call] = []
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
            self._scratch_bytes[column] = used + (self._problem.kept_bytes if column == OURS else 0)
        return seconds

    def _warm_up(self) -> None:
        timing.wait_until_idle()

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
    """Without a worker, times Oarlock alone. A disturbed case gets a second try."""
    result = _run_once(suite, case, rounds, worker)
    if result.disturbed and not result.disagreements:
        return _run_once(suite, case, rounds, worker)
    return result


def _run_once(suite: Suite, case: Case, rounds: int, worker: SmallPages | None) -> Result:
    here = contest_for(case, suite.columns if worker else [OURS])
    there = worker if set(suite.allocating) & set(case.speed.than) else None
    turns = [(column, partial(here.take_turn, column, way)) for column, way in here.entries()]
    if there is not None:
        there.open(suite, case)
        turns += [
            (small_pages(column), partial(there.ask, Contest.take_turn, column, way))
            for column, way in there.ask(Contest.entries)
        ]

    others = timing.OtherPrograms(
        lambda: there.submit(timing.own_cpu_seconds).result() if there else 0
    )
    result = Result(median_seconds(turns, case.long_rounds or rounds, case.once))
    result.disturbed = others.took_our_cores()
    result.ulp = here.ulp()
    result.disagreements = here.disagreements()
    if case.long_rounds:
        result.scratch_bytes = here.scratch_bytes()
    elif there is not None:
        result.disagreements += there.ask(Contest.disagreements)
        if any(isinstance(target, WithinScratch) for target in case.other_targets):
            result.scratch_bytes = there.ask(Contest.scratch_bytes)
    return result
