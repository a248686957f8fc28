"""The parts of the benchmark that are written in C: the floors, and a call through the C API."""

import ctypes
import subprocess
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bench.harness.case import Call
from bench.harness.timing import SelfTimed

BUILT = Path(__file__).resolve().parents[2] / "build" / "dev" / "bench"
BLOCK_BYTES = 4096  # what copy.c and traffic.c take as a unit


class _Copy(ctypes.Structure):
    _fields_ = (("to", ctypes.c_void_p), ("source", ctypes.c_void_p), ("bytes", ctypes.c_int64))


class _Traffic(ctypes.Structure):
    _fields_ = (
        ("sources", ctypes.c_void_p * 3),
        ("to", ctypes.c_void_p * 3),
        *((name, ctypes.c_int64) for name in ("inputs", "outputs", "streams", "prefetches")),
    )


def _parallel_for() -> Any:
    libtorch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    parallel_for = libtorch.torch_parallel_for
    parallel_for.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return parallel_for


def copies(source: Tensor, out: Tensor) -> list[Call]:
    """Ways to copy on PyTorch's threads. The fastest depends on whether the data fits in cache."""
    tasks = ctypes.CDLL(str(BUILT / "libbench_copy.so"))
    parallel_for = _parallel_for()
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


def moves(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Call]:
    """Ways to read each input and write each output once, all float32 and of one size."""
    task = ctypes.CDLL(str(BUILT / "libbench_copy.so")).move_bytes
    parallel_for = _parallel_for()
    expected = torch.zeros_like(outputs[0], dtype=torch.int32)
    for tensor in inputs:
        expected |= tensor.view(torch.int32)

    def way(streams: int, prefetches: int) -> Call:
        sources, targets = (tuple(t.data_ptr() for t in group) for group in (inputs, outputs))
        job = _Traffic(sources, targets, len(inputs), len(outputs), streams, prefetches)

        def call() -> list[Tensor]:
            parallel_for(0, outputs[0].nbytes // BLOCK_BYTES, 1, task, ctypes.pointer(job))
            return []

        for out in outputs:
            out.fill_(torch.nan)
        call()
        if not all(torch.equal(out.view(torch.int32), expected) for out in outputs):
            raise RuntimeError("the floor did not move every byte")
        return call

    return [way(*flags) for flags in product((0, 1), (0, 1) if inputs else (0,))]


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
