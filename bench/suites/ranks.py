"""What each rank of the sharding suite runs: a case's rounds, in which contenders take turns."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from bench.harness import torchrun
from bench.harness.case import ALONE, OURS, Call

LOSS_PARALLEL = "loss_parallel"
RANKS = 2


@dataclass(frozen=True)
class Job:
    tokens: int
    width: int  # 0 for the loss on logits
    classes: int
    rounds: int

    @property
    def columns(self) -> list[str]:
        return [OURS, ALONE] if self.width else [OURS, LOSS_PARALLEL, ALONE]

    @property
    def class_dim(self) -> int:
        return 0 if self.width else 1

    def data(self) -> tuple[list[Tensor], Tensor]:
        """The tensors to differentiate, of which the last has the classes, and the labels."""
        torch.manual_seed(0)
        labels = torch.randint(self.classes, (self.tokens,))
        if not self.width:
            return [torch.randn(self.tokens, self.classes).mul_(2)], labels
        weight = torch.randn(self.classes, self.width).mul_(2 / self.width**0.5)
        return [torch.randn(self.tokens, self.width), weight], labels

    def expected(self) -> list[Tensor]:
        tensors, labels = self.data()
        return train(
            lambda *x: F.cross_entropy(F.linear(*x) if self.width else x[0], labels), tensors
        )


def train(loss_of: Callable[..., Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    loss = loss_of(*leaves)
    return [loss.detach(), *torch.autograd.grad(loss, leaves)]


def _contenders(job: Job) -> dict[str, Call]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard
    from torch.distributed.tensor.parallel import loss_parallel

    whole, labels = job.data()
    own = [*whole[:-1], whole[-1].chunk(RANKS, job.class_dim)[dist.get_rank()].contiguous()]
    ours: Any = oarlock.torch.linear_cross_entropy if job.width else oarlock.torch.cross_entropy
    mesh = init_device_mesh("cpu", (RANKS,))

    def theirs() -> list[Tensor]:
        logits = DTensor.from_local(
            own[0], mesh, [Shard(1)], shape=whole[0].shape, stride=whole[0].stride()
        )
        with loss_parallel():
            results: Any = train(lambda x: F.cross_entropy(x, labels), [logits])
        return [result.to_local() for result in results]

    return {
        OURS: lambda: train(lambda *x: ours(*x, labels, group=dist.group.WORLD), own),
        LOSS_PARALLEL: theirs,
        ALONE: lambda: train(lambda *x: ours(*x, labels), whole) if dist.get_rank() == 0 else [],
    }


def _run_rank(job: Job) -> None:
    folder = torchrun.join()
    calls = _contenders(job)
    seconds: dict[str, list[float]] = {column: [] for column in job.columns}
    results: dict[str, Sequence[Tensor]] = {}

    def timed(column: str) -> float:
        results[column] = []
        dist.barrier()
        start = time.perf_counter()
        results[column] = calls[column]()
        dist.barrier()  # so that the slower rank counts
        return time.perf_counter() - start

    for column in job.columns:
        timed(column)  # the first call imports, and fills PyTorch's caches
    for first in range(job.rounds):
        for step in range(len(job.columns)):
            column = job.columns[(first + step) % len(job.columns)]
            seconds[column].append(
                statistics.median(timed(column) for _ in range(1 if job.width else 3))
            )
    torch.save((seconds, results), folder / f"{dist.get_rank()}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    _run_rank(Job(*map(int, sys.argv[1:])))
