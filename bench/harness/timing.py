"""One contender's turn: warm up, time a burst of calls, let its threads go to sleep."""

import os
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.harness.case import Call

WARM_UP_SECONDS = 0.03
BURST_SECONDS = 0.05
# Shorter calls are timed in batches, so that reading the clock does not count.
SHORTEST_SAMPLE_SECONDS = 2e-4
# Other programs may use this much of a core before a result counts as disturbed. It is small,
# because a thread that loses its core stalls its pool for a time slice, which is milliseconds.
HARMLESS_CORES = 0.2
CPU_CLOCK_ERROR_SECONDS = 0.05  # the system counts in ticks


class SelfTimed(ABC):
    """A call made outside Python, which brings its own clock."""

    @abstractmethod
    def __call__(self) -> Sequence[Tensor]: ...

    @abstractmethod
    def seconds(self) -> float: ...


def take_turn(call: Call) -> float:
    """The median seconds per call of one burst."""
    if isinstance(call, SelfTimed):
        return call.seconds()
    estimate = min(_samples(call, 1, WARM_UP_SECONDS))
    batch = max(1, round(SHORTEST_SAMPLE_SECONDS / estimate))
    seconds = statistics.median(_samples(call, batch, BURST_SECONDS))
    wait_until_idle()
    return seconds


def take_short_turn(call: Call, seconds: float) -> float:
    """The same without warming up or waiting, for contenders that share PyTorch's threads."""
    return statistics.median(_samples(call, 1, seconds))


def wait_until_idle() -> None:
    """Thread pools spin for a while after their last task, on cores that the next library needs."""
    window = 0.01
    for _ in range(200):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    raise RuntimeError("a thread pool is still spinning after 2 s; is OMP_WAIT_POLICY set?")


class OtherPrograms:
    """Watches them from its making on. `workers` gives our other processes' processor time."""

    def __init__(self, workers: Callable[[], float] = lambda: 0) -> None:
        self._workers = workers
        self._start, self._before = time.perf_counter(), self._cpu_seconds()

    def took_our_cores(self) -> bool:
        used = self._cpu_seconds() - self._before - CPU_CLOCK_ERROR_SECONDS
        spare_cores = max(0, (os.cpu_count() or 1) - torch.get_num_threads())
        return used / (time.perf_counter() - self._start) > spare_cores + HARMLESS_CORES

    def _cpu_seconds(self) -> float:
        return machine_cpu_seconds() - own_cpu_seconds() - self._workers()


def own_cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


def machine_cpu_seconds() -> float:
    """Of all programs, or 0 where the system does not tell."""
    try:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    except OSError:
        return 0
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def _samples(call: Call, batch: int, duration: float) -> list[float]:
    samples: list[float] = []
    deadline = time.perf_counter() + duration
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - start) / batch)
    return samples
