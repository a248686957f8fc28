"""The head's floor: bare matrix products of the logits' size, into warm memory."""

import os
import subprocess
import time

import torch
from torch import Tensor

from bench.floors.native import BUILT
from bench.harness.case import Call
from bench.harness.timing import SelfTimed


def has_bfloat16_kernels() -> bool:
    """Whether PyTorch has oneDNN's for this processor. Its own are plain loops, and far slower."""
    built: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return built and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def ways(hidden: Tensor, weight: Tensor, count: int) -> list[Call]:
    """Each times one product, and reports `count` times that."""
    ours = _Ours(hidden, weight, count)
    if weight.dtype == torch.bfloat16 and not has_bfloat16_kernels():
        hidden, weight = hidden.float(), weight.float()
    return [_PyTorchs(hidden, weight, count), ours]


class _Products(SelfTimed):
    def __init__(self, hidden: Tensor, weight: Tensor, count: int) -> None:
        self._hidden, self._weight, self._count = hidden, weight, count

    def __call__(self) -> list[Tensor]:
        return []


class _PyTorchs(_Products):
    def seconds(self) -> float:
        logits = torch.zeros(len(self._hidden), len(self._weight), dtype=self._weight.dtype)
        start = time.perf_counter()
        torch.mm(self._hidden, self._weight.T, out=logits)
        return self._count * (time.perf_counter() - start)


class _Ours(_Products):
    """Runs product.cc, once, on random data of its own."""

    def seconds(self) -> float:
        numbers = [len(self._hidden), *self._weight.shape, 1]
        environment = os.environ | {"OARLOCK_NUM_THREADS": str(torch.get_num_threads())}
        command = [str(BUILT / "bench_product"), *map(str, numbers)]
        command += ["bfloat16"] if self._weight.dtype == torch.bfloat16 else []
        return self._count * float(subprocess.check_output(command, env=environment))
