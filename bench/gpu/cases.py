"""The cases. Each tensor is far larger than the cache, and comes from PyTorch's allocator."""

import math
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
    WithinScratch,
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
# PyTorch's float32 CTC works on logarithms as large as the loss, and loses digits there.
ROUNDED_PATHS = Tolerance(1e-2, 1e-2)

Function = Callable[..., Tensor]
Contenders = dict[str, Callable[[], Sequence[Call]]]


@dataclass(frozen=True)
class Sizes:
    device: str
    tensor_bytes: int
    rows: Sequence[int]  # their lengths
    odd_row: int  # a length that leaves most rows unaligned
    head: tuple[int, int, int]  # tokens, width, vocabulary
    ctc: tuple[int, int, int, int]  # frames, batch, classes, labels

    def normal(self, dtype: torch.dtype, *inner: int) -> Tensor:
        count = self.tensor_bytes // dtype.itemsize // math.prod(inner)
        return torch.randn(count, *inner, device=self.device).mul_(2).to(dtype)


FULL = Sizes(
    "cuda",
    2**29,
    rows=(2**10, 2**12, 2**14, 2**16, 2**18),
    odd_row=50257,
    head=(8192, 4096, 131072),
    ctc=(250, 32, 5000, 30),
)
TINY = Sizes("cpu", 2**16, rows=(32, 64), odd_row=57, head=(16, 32, 100), ctc=(12, 2, 9, 3))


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
    sizes: Sizes, name: str, dtype: torch.dtype, passes: int, make: Callable[[], Problem]
) -> Case:
    """`passes` counts the tensors that the op must read and write."""

    def with_floor() -> Problem:
        problem, floor = make(), partial(copy, passes * sizes.tensor_bytes, sizes.device)
        return replace(problem, contenders={**problem.contenders, COPY: floor})

    return Case(
        f"{name}, {NAMES[dtype]}",
        with_floor,
        NEAR_COPY,
        TOLERANCES[dtype],
        [NOT_BEHIND],
    )


def _softmax(sizes: Sizes, dtype: torch.dtype, *inner: int) -> Case:
    def make() -> Problem:
        x = sizes.normal(dtype, *inner)
        eager = partial(torch.softmax, dim=1)
        contenders = _contenders(lambda f: [f(x)], partial(ot.softmax, dim=1), eager)
        if dtype != BF16:  # which the provider refuses
            contenders[CUDNN] = partial(
                _through_cudnn, lambda: [oarlock.softmax(x, 1, provider="cudnn")]
            )
        return Problem(contenders)

    name = f"softmax, rows of {inner[0]:,}" + (", inner axis" if len(inner) > 1 else "")
    return _bound_by_memory(sizes, name, dtype, 2, make)


def _softmax_grad(sizes: Sizes, length: int) -> Case:
    def eager(upstream: Tensor, y: Tensor) -> Tensor:
        return torch._softmax_backward_data(upstream, y, 1, F32)

    def make() -> Problem:
        pair = (sizes.normal(F32, length), sizes.normal(F32, length).softmax(1))
        contenders = _contenders(lambda f: [f(*pair)], oarlock.softmax_grad, eager)
        contenders[CUDNN] = partial(
            _through_cudnn, lambda: [oarlock.softmax_grad(*pair, provider="cudnn")]
        )
        return Problem(contenders)

    return _bound_by_memory(sizes, f"softmax_grad, rows of {length:,}", F32, 3, make)


def _activation(sizes: Sizes, name: str, dtype: torch.dtype) -> Case:
    def make() -> Problem:
        x = sizes.normal(dtype)
        return Problem(_contenders(lambda f: [f(x)], getattr(ot, name), getattr(F, name)))

    return _bound_by_memory(sizes, name, dtype, 2, make)


def _cross_entropy(sizes: Sizes, dtype: torch.dtype, length: int) -> Case:
    def make() -> Problem:
        x = sizes.normal(dtype, length)
        labels = torch.randint(length, (len(x),), device=x.device)
        return Problem(
            _contenders(partial(_train, [x], labels), ot.cross_entropy, F.cross_entropy),
            expected=lambda: [r.to(dtype) for r in _train([x.float()], labels, F.cross_entropy)],
        )

    case = _bound_by_memory(sizes, f"cross_entropy, rows of {length:,}", dtype, 3, make)
    return case if dtype == F32 else replace(case, coarse_peers={EAGER: ROUNDED_LOGITS})


def _binary(sizes: Sizes, name: str) -> Case:
    def make() -> Problem:
        x, labels = sizes.normal(F32), sizes.normal(F32).gt_(0)
        x = x if name.endswith("logits") else x.sigmoid_()
        ours, eager = getattr(ot, name), getattr(F, name)
        return Problem(_contenders(partial(_train, [x], labels), ours, eager))

    return _bound_by_memory(sizes, name, F32, 5, make)


def _ctc(sizes: Sizes) -> Case:
    frames, batch, classes, labels = sizes.ctc

    def make() -> Problem:
        x = torch.randn(frames, batch, classes, device=sizes.device)
        targets = torch.randint(1, classes, (batch, labels), device=x.device)
        # Each gets the lengths where it reads them: PyTorch on the host, and Oarlock on the device.
        on_host = ([frames] * batch, [labels] * batch)
        of_inputs, of_targets = (torch.tensor(lengths, device=x.device) for lengths in on_host)

        def ours(logits: Tensor, targets: Tensor) -> Tensor:
            return ot.ctc_loss_with_logits(logits, targets, of_inputs, of_targets)

        def eager(logits: Tensor, targets: Tensor) -> Tensor:
            return F.ctc_loss(logits.log_softmax(-1), targets, *on_host)  # type: ignore[arg-type]

        return Problem(
            _contenders(partial(_train, [x], targets), ours, eager),
            expected=lambda: [result.float() for result in _train([x.double()], targets, eager)],
        )

    name = f"ctc_loss_with_logits, {frames} x {batch} x {classes:,}, {labels} labels, f32"
    return Case(name, make, Faster(1, [EAGER]), TOLERANCES[F32], (), {EAGER: ROUNDED_PATHS})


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
    speed = Faster(1 / 1.15, [PRODUCTS])
    below_the_logits = WithinScratch(tokens * classes * BF16.itemsize / 2**20)
    return Case(name, make, speed, Tolerance(2**-6, 2**-7), [below_the_logits], coarse)


def suites(sizes: Sizes) -> list[Suite]:
    """The most informative come first, since a run may end early.

    A cold torch.compile takes longer than all the rest of a case, so only the first two suites
    have that peer.
    """
    shortest, usual, longest = sizes.rows[0], sizes.rows[1], sizes.rows[-1]
    other_rows = [length for length in sizes.rows if length != usual]
    main = [
        _softmax(sizes, BF16, usual),
        _cross_entropy(sizes, BF16, sizes.odd_row),
        _activation(sizes, "gelu", BF16),
    ]
    each_kind = [
        _softmax(sizes, BF16, sizes.odd_row),
        _softmax(sizes, F32, usual),
        _softmax(sizes, F32, 32, usual),
        _softmax_grad(sizes, shortest),
        _binary(sizes, "binary_cross_entropy_with_logits"),
        _ctc(sizes),
    ]
    rows = [
        *(_softmax(sizes, BF16, length) for length in other_rows),
        *(_softmax(sizes, F32, length) for length in (sizes.odd_row, *other_rows)),
        *(_softmax(sizes, F16, length) for length in (shortest, longest)),
        _softmax_grad(sizes, longest),
    ]
    losses = [
        *(_cross_entropy(sizes, BF16, length) for length in sizes.rows),
        *(_cross_entropy(sizes, F32, length) for length in (shortest, longest)),
        _binary(sizes, "binary_cross_entropy"),
    ]
    activations = [
        *(_activation(sizes, name, BF16) for name in ("relu", "tanh", "sigmoid", "silu")),
        _activation(sizes, "gelu", F32),
    ]
    head = "The head in bf16: {:,} tokens, width {:,}, vocabulary {:,}".format(*sizes.head)
    training = _head(sizes, "head, loss and gradients", True)
    scoring = _head(sizes, "head, loss alone", False)
    size = f"{sizes.tensor_bytes / 2**20:g} MiB"
    columns = [OURS, EAGER, CUDNN, COPY]
    return [
        Suite("head", head, [OURS, EAGER, COMPILED, PRODUCTS], [training]),
        Suite("main", f"The main kernels on {size}", [OURS, *PEERS, COPY], main),
        Suite("kinds", "One of each other kind; losses include their gradient", columns, each_kind),
        Suite("scoring", head, [OURS, EAGER, PRODUCTS], [scoring]),
        Suite("rows", f"Softmax of {size}", columns, rows),
        Suite("losses", f"Loss and gradient of {size}, through autograd", columns, losses),
        Suite("activations", f"Activations of {size}", columns, activations),
    ]
