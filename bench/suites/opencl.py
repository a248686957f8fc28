"""The OpenCL plug-in, beside a buffer copy that moves as many bytes on the same device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import oarlock
from bench.floors.opencl_copy import DEVICE, BufferCopy
from bench.harness import timing
from bench.harness.case import COPY, OURS, Case, Faster, Problem, Result, Suite, Tolerance, Verdict

ELEMENTS = 2**22
Data = Callable[[], Sequence[Tensor]]


@dataclass(frozen=True)
class Reported(Faster):
    """A ratio that has no target."""

    def judge(self, result: Result) -> Verdict | None:
        ratio = self.ratio(result)
        return None if ratio is None else Verdict(f"{ratio:.2f}x {COPY}", "", True)


class OnDevice(timing.SelfTimed):
    """An op into a given output. It is timed until the device is done, without the download."""

    def __init__(self, op: Callable[..., Any], inputs: Sequence[Tensor], result: Tensor) -> None:
        self._op = partial(op, *(oarlock.to_device(tensor, DEVICE) for tensor in inputs))
        self._spoiled = torch.full_like(result, torch.nan)
        self.reset()

    def reset(self) -> None:
        self._out = oarlock.to_device(self._spoiled, DEVICE)

    def __call__(self) -> list[Tensor]:
        self._run()
        return [torch.utils.dlpack.from_dlpack(oarlock.to_device(self._out, "cpu"))]

    def seconds(self) -> float:
        return timing.take_turn(self._run)

    def _run(self) -> list[Tensor]:
        self._op(out=self._out)
        oarlock.synchronize(DEVICE)
        return []


def _case(name: str, op: Callable[..., Any], data: Data, relative: float = 1e-4) -> Case:
    def make() -> Problem:
        inputs = data()
        on_cpu = op(*inputs)
        ours = OnDevice(op, inputs, on_cpu)
        moved = sum(tensor.nbytes for tensor in (*inputs, on_cpu))
        return Problem(
            {OURS: lambda: [ours], COPY: lambda: [BufferCopy(moved // 2)]},
            reset=ours.reset,
            expected=lambda: [on_cpu],
        )

    return Case(f"opencl {name}", make, Reported(0, [COPY]), Tolerance(relative, 1e-7))


def _normal(*shape: int, count: int = 1, dtype: torch.dtype = torch.float32) -> Data:
    return lambda: [torch.randn(shape).mul_(2).to(dtype) for _ in range(count)]


def _labelled(rows: int, classes: int) -> Data:
    return lambda: [*_normal(rows, classes)(), torch.randint(classes, (rows,))]


def _binary() -> list[Tensor]:
    return [torch.rand(ELEMENTS), torch.rand(ELEMENTS).round()]


def _with_upstream(data: Data) -> Data:
    return lambda: [torch.tensor(1.0), *data()]


def _describe_device() -> str:
    return f"The device is {BufferCopy(1).device_name()}."


SUITE = Suite(
    "opencl",
    "OpenCL, beside a buffer copy",
    [OURS, COPY],
    [
        _case("relu 4M", oarlock.relu, _normal(ELEMENTS)),
        _case("tanh 4M", oarlock.tanh, _normal(ELEMENTS)),
        _case("gelu 4M", oarlock.gelu, _normal(ELEMENTS)),
        _case("gelu 4M, bf16", oarlock.gelu, _normal(ELEMENTS, dtype=torch.bfloat16), 2**-7),
        _case("gelu_grad 4M", oarlock.gelu_grad, _normal(ELEMENTS, count=2)),
        _case("softmax 65536 x 10", oarlock.softmax, _normal(65536, 10)),
        _case("softmax 12288 x 512", oarlock.softmax, _normal(12288, 512)),
        _case("softmax 256 x 50257", oarlock.softmax, _normal(256, 50257)),
        _case(
            "softmax [8, 21, 128, 128]", partial(oarlock.softmax, axis=1), _normal(8, 21, 128, 128)
        ),
        _case("cross_entropy 256 x 50257", oarlock.cross_entropy, _labelled(256, 50257)),
        _case(
            "cross_entropy_grad 256 x 50257",
            oarlock.cross_entropy_grad,
            _with_upstream(_labelled(256, 50257)),
        ),
        _case("BCE 4M", oarlock.binary_cross_entropy, _binary),
        _case("BCE with logits 4M", oarlock.binary_cross_entropy_with_logits, _binary),
        _case("hinge 4M", oarlock.hinge_loss, _binary),
    ],
    device=DEVICE,
    note=_describe_device,
)
