"""The loss and the head on two ranks of one thread each, with the vocabulary split between them.

One launch of bench/suites/ranks.py measures a whole case. The columns here hand out what it found.
"""

import functools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.harness import torchrun
from bench.harness.case import ALONE, OURS, Call, Case, Faster, Problem, Suite, Tolerance
from bench.harness.timing import SelfTimed
from bench.suites.ranks import LOSS_PARALLEL, RANKS, Job

FLOAT32 = Tolerance(relative=1e-4, of_largest=1e-5)


class _Column(SelfTimed):
    def __init__(self, job: Job, name: str, launched: Callable[[], list[Any]]) -> None:
        self._job, self._name, self._launched = job, name, launched

    def seconds(self) -> float:
        seconds: float = self._launched()[0][0][self._name].pop()
        return seconds

    def __call__(self) -> Sequence[Tensor]:
        parts = [results[self._name] for _, results in self._launched() if results[self._name]]
        return [*parts[0][:-1], torch.cat([part[-1] for part in parts], self._job.class_dim)]


def case_of(name: str, job: Job, speed: Faster) -> Case:
    def make() -> Problem:
        @functools.cache
        def launched() -> list[Any]:
            with tempfile.TemporaryDirectory() as folder:
                torchrun.launch(
                    RANKS, Path(folder), "-m", "bench.suites.ranks", *map(str, astuple(job))
                )
                return [torch.load(Path(folder) / f"{rank}.pt") for rank in range(RANKS)]

        def ways(column: str) -> list[Call]:
            return [_Column(job, column, launched)]

        return Problem({c: functools.partial(ways, c) for c in job.columns}, expected=job.expected)

    return Case(name, make, speed, FLOAT32, long_rounds=job.rounds)


SUITE = Suite(
    "sharding",
    "Two ranks of one thread each, loss and gradients",
    [OURS, LOSS_PARALLEL, ALONE],
    [
        case_of("sharded loss 1024 x 50257", Job(1024, 0, 50257, 7), Faster(2, [LOSS_PARALLEL])),
        case_of("sharded layer 2048 x 768 x 50257", Job(2048, 768, 50257, 3), Faster(1.7, [ALONE])),
    ],
)
