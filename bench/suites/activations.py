"""An activation and its gradients, through `oarlock.torch` and `.backward()`."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from bench.floors import native
from bench.harness.case import (
    COMPILED,
    COPY,
    EAGER,
    OURS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
    Tolerance,
)

Function = Callable[..., Tensor]
Shape = tuple[int, ...]
PEERS = (EAGER, COMPILED)
SQUARE = (2048, 2048)
IMAGES = (64, 64, 32, 32)
# The peers' tails are accurate in absolute terms only.
FLOAT32 = Tolerance(relative=1e-5, of_largest=1e-6)
# The peers sum the weight's gradient in float32.
SUMMED = Tolerance(relative=1e-4, of_largest=1e-4)


def _problem(ours: Function, theirs: Function, inputs: list[Tensor]) -> Problem:
    upstream = torch.randn_like(theirs(*inputs))
    for tensor in inputs:
        tensor.requires_grad_()

    def drop_gradients() -> None:
        for tensor in inputs:
            tensor.grad = None

    def step(function: Function) -> Call:
        def call() -> list[Tensor]:
            drop_gradients()
            y = function(*inputs)
            y.backward(upstream)  # type: ignore[no-untyped-call]
            return [y, *(tensor.grad for tensor in inputs if tensor.grad is not None)]

        return call

    def saving(*tensors: Tensor) -> Tensor:
        return theirs(*tensors)

    # By default Inductor saves a mask for ops with kinks, which on a CPU is slower than recomputing
    # it.
    def recomputing(*tensors: Tensor) -> Tensor:
        return checkpoint(theirs, *tensors, use_reentrant=False)

    def compiled() -> list[Call]:
        return [
            step(torch.compile(f, fullgraph=True, dynamic=False)) for f in (saving, recomputing)
        ]

    x = inputs[0].detach()
    return Problem(
        {
            OURS: lambda: [step(ours)],
            EAGER: lambda: [step(theirs)],
            COMPILED: compiled,
            COPY: lambda: native.copies(x.flatten(), torch.empty(x.numel())),
        },
        reset=drop_gradients,
    )


def _case(name: str, ours: Function, theirs: Function, *shapes: Shape) -> Case:
    def make() -> Problem:
        return _problem(ours, theirs, [torch.randn(shape).mul_(2) for shape in shapes or [SQUARE]])

    return Case(f"{name} and gradient", make, Faster(1, PEERS), FLOAT32)


def _mirrored(name: str, **options: float) -> Case:
    ours, theirs = (partial(getattr(module, name), **options) for module in (ot, F))
    return _case(name, ours, theirs)


def _prelu(name: str, layout: torch.memory_format) -> Case:
    def make() -> Problem:
        x = torch.randn(IMAGES).mul_(2).contiguous(memory_format=layout)
        return _problem(ot.prelu, F.prelu, [x, torch.rand(IMAGES[1])])

    return Case(f"{name} and gradient", make, Faster(1, PEERS), SUMMED)


SUITE = Suite(
    "activations",
    "Activations of 4M elements, forward and `.backward()`",
    [OURS, *PEERS, COPY],
    [
        *map(_mirrored, ["relu", "relu6", "leaky_relu", "hardtanh", "hardsigmoid", "hardswish"]),
        *map(_mirrored, ["hardshrink", "softshrink"]),
        _mirrored("threshold", threshold=0.5, value=-1.0),
        _prelu("prelu", torch.contiguous_format),
        _prelu("channels-last prelu", torch.channels_last),
        *map(_mirrored, ["tanh", "sigmoid", "silu", "gelu", "elu", "celu", "selu", "softplus"]),
        *map(_mirrored, ["softsign", "mish", "logsigmoid", "tanhshrink", "glu"]),
        _mirrored("softmin", dim=-1),
        _case("swiglu", ot.swiglu, lambda gate, up: F.silu(gate) * up, SQUARE, SQUARE),
        _case("geglu", ot.geglu, lambda gate, up: F.gelu(gate) * up, SQUARE, SQUARE),
    ],
    allocating=[OURS, *PEERS],
)
