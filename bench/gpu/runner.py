"""Times by the GPU's own clock, from a cold cache."""

import functools
import statistics
import time
from functools import partial

import torch
from torch import Tensor

from bench.gpu.cases import Sizes, copy
from bench.harness.case import FLOORS, Call, Case, Result, Suite, WithinScratch
from bench.harness.contest import Contest, median_seconds

ROUNDS = 5
CALLS_IN_A_TURN = 5
# Many times any L2 cache. Reading it also takes long enough for the host to queue a whole call.
EVICTION_BYTES = 2**31


@functools.cache
def _eviction_buffer() -> Tensor:
    return torch.rand(EVICTION_BYTES // 4, device="cuda")


def take_turn(call: Call, device: str) -> float:
    """The median seconds of a few calls."""
    if device == "cpu":
        begin = time.perf_counter()
        call()
        return time.perf_counter() - begin
    event = partial(torch.cuda.Event, enable_timing=True)
    spans = [(event(), event()) for _ in range(CALLS_IN_A_TURN)]
    for start, end in spans:
        _eviction_buffer().sum()  # a read leaves no dirty line for the call to write back
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    milliseconds: float = statistics.median(start.elapsed_time(end) for start, end in spans)
    return milliseconds / 1e3


def peak_bytes(call: Call) -> int:
    """The most that PyTorch's allocator lent during the call, beyond the call's results."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = sum(result.nbytes for result in call())
    return max(0, torch.cuda.max_memory_allocated() - before - results)


def is_lost(device: str) -> bool:
    """After a kernel has faulted, every CUDA call in the process fails."""
    try:
        if device != "cpu":
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


class DeviceContest(Contest):
    def turn_on(self, device: str, column: str, way: int) -> float:
        return take_turn(self._calls[column][way], device)

    def scratch_bytes_on(self, device: str) -> dict[str, int]:
        if device == "cpu":
            return self.scratch_bytes()
        return {c: peak_bytes(calls[0]) for c, calls in self._calls.items() if c not in FLOORS}

    def _warm_up(self) -> None:
        for calls in self._calls.values():
            for call in calls:
                call()


def run_case(suite: Suite, case: Case, device: str) -> Result:
    contest = DeviceContest(case, suite.columns)
    turns = [(c, partial(contest.turn_on, device, c, way)) for c, way in contest.entries()]
    result = Result(median_seconds(turns, ROUNDS, case.once), disagreements=contest.disagreements())
    if any(isinstance(target, WithinScratch) for target in case.other_targets):
        result.scratch_bytes = contest.scratch_bytes_on(device)
    return result


def copy_rate(sizes: Sizes) -> float:
    """Bytes read and written in a second."""
    moved = 2 * sizes.tensor_bytes
    calls = copy(moved, sizes.device)
    return moved / min(take_turn(call, sizes.device) for call in 2 * calls)
