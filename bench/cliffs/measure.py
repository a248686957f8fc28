"""Times a case beside eager PyTorch, and compares the two results."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bench.cliffs.cases import Case, Operands
from bench.cliffs.ops import OPS
from bench.harness import compare
from bench.harness.case import Tolerance
from bench.harness.timing import take_short_turn

TURN_SECONDS = 5e-4
# PyTorch's sums drift, and in 16 bits it rounds after each step. These catch a wrong element; the
# conformance cases check accuracy.
TOLERANCES = {
    "float64": Tolerance(relative=1e-6, of_largest=1e-7),
    "float32": Tolerance(relative=1e-3, of_largest=1e-5),
    "float16": Tolerance(relative=5e-3, of_largest=2e-3),
    "bfloat16": Tolerance(relative=4e-2, of_largest=1e-2),
}


@dataclass(frozen=True)
class Times:
    ours: float  # seconds
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


class PeerError(Exception):
    """PyTorch cannot run this case."""


class Trial:
    """Making one runs each library once, which warms it up and gives the results to compare."""

    def __init__(self, case: Case) -> None:
        self._case, self._op = case, OPS[case.op]
        self._operands = Operands(case)
        self._calls = [self._operands.call(f) for f in (self._op.ours, self._op.theirs)]
        self._results = [self._calls[0]()]
        try:
            self._results.append(self._calls[1]())
        except RuntimeError as error:
            raise PeerError(error) from error

    def disagreement(self) -> str | None:
        """Where the libraries differ, PyTorch in float64 decides, as its own result may be off."""
        ours, theirs = self._results
        if self._compare(ours, theirs) is None:
            return None
        exact = self._operands.call(self._op.theirs, torch.float64)()
        return self._compare(ours, [e.to(t.dtype) for e, t in zip(exact, theirs, strict=True)])

    def time(self, rounds: int) -> Times:
        """Both run on PyTorch's threads, so neither needs to wait for the other's to sleep."""
        self._results = []
        turns = [
            [take_short_turn(call, TURN_SECONDS) for call in self._calls] for _ in range(rounds)
        ]
        return Times(*map(statistics.median, zip(*turns, strict=True)))

    def _compare(self, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> str | None:
        usual = TOLERANCES[self._case.dtype]
        for number, (found, expected) in enumerate(zip(ours, theirs, strict=True)):
            # A sum beyond float16's range is infinite for everybody.
            if found.dtype == expected.dtype and torch.equal(found, expected):
                continue
            limits = torch.finfo(expected.dtype)
            floor = limits.tiny * limits.eps  # the spacing of subnormals
            if number > 0 and self._op.cancels:
                floor += 10 * usual.of_largest  # the upstream gradient is about 1
            if how := compare.disagreement([found], [expected], replace(usual, absolute=floor)):
                return how.replace("result 0", f"result {number}")
        return None
