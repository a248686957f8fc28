"""The parts of the benchmark that are written in C: the copy floor and a call through the C API."""

import ctypes
import subprocess
from pathlib import Path

import torch
from torch import Tensor

from bench.case import Call
from bench.timing import SelfTimed

BUILT = Path(__file__).resolve().parent.parent / "build" / "dev" / "bench"
BLOCK_BYTES = 4096  # what copy.c takes as a unit


class _Copy(ctypes.Structure):
    _fields_ = (("to", ctypes.c_void_p), ("source", ctypes.c_void_p), ("bytes", ctypes.c_int64))


def copies(source: Tensor, out: Tensor) -> list[Call]:
    """Ways to copy on PyTorch's threads. The fastest depends on whether the data fits in cache."""
    tasks = ctypes.CDLL(str(BUILT / "libbench_copy.so"))
    libtorch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    parallel_for = libtorch.torch_parallel_for
    parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    job = ctypes.pointer(_Copy(out.data_ptr(), source.data_ptr(), source.nbytes))
    blocks = -(-source.nbytes // BLOCK_BYTES)

    def with_vector_stores() -> list[Tensor]:
        out.copy_(source)
        return []

    def with_task(task: object) -> Call:
        def call() -> list[Tensor]:
            parallel_for(0, blocks, 1, task, job)
            return []

        return call

    calls = [
        with_vector_stores,
        with_task(tasks.copy_by_memcpy),
        with_task(tasks.copy_by_streaming),
    ]
    for call in calls:
        out.fill_(torch.nan)
        call()
        if not torch.equal(out, source):
            raise RuntimeError("the copy floor did not copy")
    return calls


class SoftmaxFromC(SelfTimed):
    """Runs small_call.c on a [4, 10] float32 tensor."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __call__(self) -> list[Tensor]:
        return [torch.tensor(self._run()[1:]).reshape(self._x.shape)]

    def seconds(self) -> float:
        return self._run()[0]

    def _run(self) -> list[float]:
        data = self._x.numpy().tobytes()
        output = subprocess.check_output([BUILT / "bench_small_call"], input=data)
        return [float(word) for word in output.split()]
