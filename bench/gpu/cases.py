"""The cases. Each tensor is far larger than the cache, and comes from PyTorch's allocator."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock
import oarlock.torch as ot
from bench.harness.case import (
    COMPILED,
    COPY,
    EAGER,
    OURS,
    PRODUCTS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
    Tolerance,
)

CUDNN = "cuDNN"
PEERS = (EAGER, COMPILED, CUDNN)
NEAR_COPY = Faster(0.9, [COPY])
NOT_BEHIND = Faster(1, PEERS)
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
NAMES = {F32: "f32", F16: "f16", BF16: "bf16"}
# Peers are accurate in absolute terms only in the tails, and where a gradient is a difference.
TOLERANCES = {
    F32: Tolerance(1e-4, 1e-6),
    F16: Tolerance(2**-8, 2**-10),
    BF16: Tolerance(2**-6, 2**-9),
}
# PyTorch rounds logits and log-probabilities to bfloat16, which can move a p by a tenth.
ROUNDED_LOGITS = Tolerance(0.15, 0.05)

Function = Callable[..., Tensor]
Contenders = dict[str, Callable[[], Sequence[Call]]]


@dataclass(frozen=True)
class Sizes:
    device: str
    tensor_bytes: int
    rows: Sequence[int]  # their lengths
    head: tuple[int, int, int]  # tokens, width, vocabulary

    def normal(self, dtype: torch.dtype, *inner: int) -> Tensor:
        flat = torch.randn(self.tensor_bytes // dtype.itemsize, device=self.device)
        return flat.mul_(2).to(dtype).view(-1, *inner)


FULL = Sizes("cuda", 2**29, (2**10, 2**12, 2**14, 2**16, 2**18), (8192, 4096, 131072))
TINY = Sizes("cpu", 2**16, (64,), (16, 32, 100))


def copy(moved_bytes: int, device: str) -> list[Call]:
    """Ways to read half of these bytes and write the other half: by the driver, and by a kernel."""
    source = torch.rand(moved_bytes // 8, device=device)
    out = torch.empty_like(source)
    return [_floor(lambda: out.copy_(source)), _floor(lambda: torch.neg(source, out=out))]


def _floor(work: Callable[[], object]) -> Call:
    def call() -> list[Tensor]:
        work()
        return []

    return call


def _contenders(
    run: Callable[[Function], list[Tensor]], ours: Function, eager: Function
) -> Contenders:
    def traced(*arguments: Tensor) -> Tensor:
        return eager(*arguments)

    return {
        OURS: lambda: [partial(run, ours)],
        EAGER: lambda: [partial(run, eager)],
        COMPILED: lambda: [partial(run, torch.compile(traced, fullgraph=True, dynamic=False))],
    }


def _train(leaves: Sequence[Tensor], target: Tensor, function: Function) -> list[Tensor]:
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    loss = function(*leaves, target)
    return [loss.detach(), *torch.autograd.grad(loss, leaves)]


def _through_cudnn(call: Call) -> list[Call]:
    try:
        call()
    except (ValueError, RuntimeError) as error:
        print(f"bench: going on without cuDNN: {error}", file=sys.stderr)
        return []
    return [call]


def _bound_by_memory(
    sizes: Sizes, name: str, dtype: torch.dtype, passes: int, make: Callable[[], Contenders]
) -> Case:
    """`passes` counts the tensors that the op must read and write."""
    floor = partial(copy, passes * sizes.tensor_bytes, sizes.device)
    return Case(
        f"{name}, {NAMES[dtype]}",
        lambda: Problem(make() | {COPY: floor}),
        NEAR_COPY,
        TOLERANCES[dtype],
        [NOT_BEHIND],
    )


def _softmax(sizes: Sizes, dtype: torch.dtype, *inner: int) -> Case:
    def make() -> Contenders:
        x = sizes.normal(dtype, *inner)
        eager = partial(torch.softmax, dim=1)
        return _contenders(lambda f: [f(x)], partial(ot.softmax, dim=1), eager) | {
            CUDNN: partial(_through_cudnn, lambda: [oarlock.softmax(x, 1, provider="cudnn")])
        }

    name = f"softmax, rows of {inner[0]:,}" + (", inner axis" if len(inner) > 1 else "")
    return _bound_by_memory(sizes, name, dtype, 2, make)


def _softmax_grad(sizes: Sizes, length: int) -> Case:
    def eager(upstream: Tensor, y: Tensor) -> Tensor:
        return torch._softmax_backward_data(upstream, y, 1, F32)

    def make() -> Contenders:
        pair = (sizes.normal(F32, length), sizes.normal(F32, length).softmax(1))
        return _contenders(lambda f: [f(*pair)], oarlock.softmax_grad, eager) | {
            CUDNN: partial(_through_cudnn, lambda: [oarlock.softmax_grad(*pair, provider="cudnn")])
        }

    return _bound_by_memory(sizes, f"softmax_grad, rows of {length:,}", F32, 3, make)


def _activation(sizes: Sizes, name: str, dtype: torch.dtype) -> Case:
    def make() -> Contenders:
        x = sizes.normal(dtype)
        return _contenders(lambda f: [f(x)], getattr(ot, name), getattr(F, name))

    return _bound_by_memory(sizes, name, dtype, 2, make)


def _cross_entropy(sizes: Sizes, dtype: torch.dtype, length: int) -> Case:
    def make() -> Contenders:
        x = sizes.normal(dtype, length)
        labels = torch.randint(length, (len(x),), device=x.device)
        return _contenders(partial(_train, [x], labels), ot.cross_entropy, F.cross_entropy)

    case = _bound_by_memory(sizes, f"cross_entropy, rows of {length:,}", dtype, 3, make)
    return case if dtype == F32 else replace(case, coarse_peers={EAGER: ROUNDED_LOGITS})


def _binary(sizes: Sizes, name: str) -> Case:
    def make() -> Contenders:
        x, labels = sizes.normal(F32), sizes.normal(F32).gt_(0)
        x = x if name.endswith("logits") else x.sigmoid_()
        return _contenders(partial(_train, [x], labels), getattr(ot, name), getattr(F, name))

    return _bound_by_memory(sizes, name, F32, 5, make)


def _plain_head(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels)


def _head(sizes: Sizes, name: str, trains: bool) -> Case:
    tokens, width, classes = sizes.head

    def make() -> Problem:
        hidden = torch.randn(tokens, width, device=sizes.device).to(BF16)
        weight = torch.randn(classes, width, device=sizes.device).mul_(2 / width**0.5).to(BF16)
        labels = torch.randint(classes, (tokens,), device=sizes.device)

        def run(function: Function, dtype: torch.dtype = BF16) -> list[Tensor]:
            pair = (hidden.to(dtype), weight.to(dtype))
            return _train(pair, labels, function) if trains else [function(*pair, labels)]

        def products() -> list[Call]:
            logits = hidden @ weight.T
            first = partial(torch.mm, hidden, weight.T, out=logits)
            return [
                _floor(lambda: (first(), logits @ weight, logits.T @ hidden) if trains else first())
            ]

        return Problem(
            _contenders(run, ot.linear_cross_entropy, _plain_head) | {PRODUCTS: products},
            expected=lambda: [result.to(BF16) for result in run(_plain_head, F32)],
        )

    # The logits' gradient is rounded to bfloat16 on its way into a sum of both signs.
    coarse = dict.fromkeys((EAGER, COMPILED), ROUNDED_LOGITS)
    return Case(name, make, Faster(1 / 1.15, [PRODUCTS]), Tolerance(2**-6, 2**-7), (), coarse)


def suites(sizes: Sizes) -> list[Suite]:
    """The head comes first: a run that is cut short should still have it."""
    columns = [OURS, *PEERS, COPY]
    ends = sorted({sizes.rows[0], sizes.rows[-1]})
    head = [_head(sizes, "head, loss and gradients", True), _head(sizes, "head, loss alone", False)]
    rows = [
        *(_softmax(sizes, dtype, length) for dtype in (F32, F16) for length in sizes.rows),
        _softmax(sizes, F32, 32, sizes.rows[len(sizes.rows) // 2]),
        *(_softmax_grad(sizes, length) for length in ends),
    ]
    losses = [
        *(_cross_entropy(sizes, BF16, length) for length in sizes.rows),
        *(_cross_entropy(sizes, F32, length) for length in ends),
        _binary(sizes, "binary_cross_entropy_with_logits"),
        _binary(sizes, "binary_cross_entropy"),
    ]
    activations = [
        *(_activation(sizes, name, BF16) for name in ("relu", "tanh", "sigmoid", "silu", "gelu")),
        _activation(sizes, "gelu", F32),
    ]
    title = "The head in bf16: {:,} tokens, width {:,}, vocabulary {:,}".format(*sizes.head)
    size = f"{sizes.tensor_bytes / 2**20:g} MiB"
    return [
        Suite("head", title, [OURS, EAGER, COMPILED, PRODUCTS], head),
        Suite("rows", f"Softmax of {size}", columns, rows),
        Suite("losses", f"Loss and gradient of {size}, through autograd", columns, losses),
        Suite("activations", f"Activations of {size}", columns, activations),
    ]
