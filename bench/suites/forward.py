"""Forward ops, into an output that the caller provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
from bench.floors import native
from bench.harness.case import (
    COMPILED,
    COPY,
    EAGER,
    ONNX_RUNTIME,
    OPENVINO,
    OURS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
    Tolerance,
    WithinUlp,
)
from bench.suites.runtimes import Node, on_onnx_runtime, on_openvino

PEERS = (EAGER, COMPILED, ONNX_RUNTIME, OPENVINO)


@dataclass(frozen=True)
class Op:
    """One function in each library's terms. The first two take `x` and `out=`."""

    ours: Callable[..., object]
    eager: Callable[..., object]
    functional: Callable[[Tensor], Tensor]
    node: Node
    exact: Callable[[Tensor], Tensor] | None = None


def _problem(op: Op, x: Tensor) -> Problem:
    out = torch.empty_like(x)

    def into_out(function: Callable[..., object]) -> Call:
        def call() -> list[Tensor]:
            function(x, out=out)
            return [out]

        return call

    def compiled() -> list[Call]:
        def write(x: Tensor, out: Tensor) -> None:
            out.copy_(op.functional(x))

        def allocate(x: Tensor) -> Tensor:
            return op.functional(x)

        # Inductor may use a temporary when it must write into a given output, so we also time it
        # with an output of its own.
        allocating = torch.compile(allocate, fullgraph=True, dynamic=False)
        return [
            into_out(torch.compile(write, fullgraph=True, dynamic=False)),
            lambda: [allocating(x)],
        ]

    return Problem(
        {
            OURS: lambda: [into_out(op.ours)],
            EAGER: lambda: [into_out(op.eager)],
            COMPILED: compiled,
            ONNX_RUNTIME: lambda: on_onnx_runtime(op.node, x, out),
            OPENVINO: lambda: on_openvino(op.node, x, out),
            COPY: lambda: native.copies(x, out),
        },
        reset=lambda: out.fill_(torch.nan),
        exact=None if op.exact is None else partial(op.exact, x.double()),
    )


def _softmax(name: str, data: Callable[[], Tensor], times: float, axis: int = -1) -> Case:
    eager = partial(torch.softmax, dim=axis)
    op = Op(partial(oarlock.softmax, axis=axis), eager, eager, Node("Softmax", {"axis": axis}))
    return Case(
        f"softmax {name}",
        lambda: _problem(op, data()),
        Faster(times, PEERS),
        Tolerance(relative=1e-4, of_largest=1e-30),
    )


def _activation(name: str, op: Op, speed: Faster, ulp: float | None = None) -> Case:
    return Case(
        f"{name} 4M",
        # Two dimensions: OpenVINO runs a flat tensor on one thread.
        lambda: _problem(op, _normal(2048, 2048)()),
        speed,
        # The peers' tails are accurate in absolute terms only. Ours are checked by the ULP target.
        Tolerance(relative=1e-5, of_largest=1e-6),
        [] if ulp is None else [WithinUlp(ulp)],
    )


def _normal(*shape: int) -> Callable[[], Tensor]:
    return lambda: torch.randn(shape).mul_(2)


def _subnormal_rows() -> Tensor:
    """exp(-95) is below float32's normal range, where some processors slow down many times."""
    x = torch.full((256, 1000), -95.0)
    x[:, 0] = 0
    return x


def _exact_gelu(x: Tensor) -> Tensor:
    return x / 2 * torch.erfc(-x / math.sqrt(2))


TANH = Op(oarlock.tanh, torch.tanh, torch.tanh, Node("Tanh"), torch.tanh)
SIGMOID = Op(oarlock.sigmoid, torch.sigmoid, torch.sigmoid, Node("Sigmoid"), torch.sigmoid)
GELU = Op(oarlock.gelu, F.gelu, F.gelu, Node("Gelu"), _exact_gelu)
RELU = Op(oarlock.relu, partial(torch.clamp_min, min=0), torch.relu, Node("Relu"))

SUITE = Suite(
    "forward",
    "Forward, into a given output",
    [OURS, *PEERS, COPY],
    [
        _softmax("65536 x 10", _normal(65536, 10), 4),
        _softmax("256 x 1000", _normal(256, 1000), 1.3),
        _softmax("256 x 1000, subnormal", _subnormal_rows, 1.3),
        _softmax("12288 x 512", _normal(12288, 512), 1.3),
        _softmax("1024 x 50257", _normal(1024, 50257), 1.15),
        _softmax("[8, 21, 128, 128], axis 1", _normal(8, 21, 128, 128), 2.3, axis=1),
        _activation("tanh", TANH, Faster(0.9, PEERS), ulp=3),
        _activation("sigmoid", SIGMOID, Faster(1, PEERS), ulp=3),
        _activation("gelu", GELU, Faster(1.2, PEERS), ulp=4),
        _activation("relu", RELU, Faster(1 / 1.15, [COPY])),
    ],
)
