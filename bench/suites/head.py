"""The language-model head: from hidden states to a loss and both gradients, or to scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from bench.floors import products
from bench.harness.case import (
    CHUNKED,
    EAGER,
    FULL,
    OURS,
    PRODUCTS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
    Target,
    Tolerance,
    WithinScratch,
    small_pages,
)

Loss = Callable[..., Tensor]  # of hidden states, weight and labels, with a `reduction`
PEERS = (EAGER, CHUNKED)
NEAR_PRODUCTS = Faster(1 / 1.1, [PRODUCTS])
# A gradient is a long sum with both signs, so small ones are accurate in absolute terms only.
FLOAT32 = Tolerance(relative=1e-4, of_largest=1e-5)
TRAINING, SCORING = WithinScratch(64), WithinScratch(16)
COPIES = 10


@dataclass(frozen=True)
class Batch:
    hidden: Tensor
    weight: Tensor
    labels: Tensor
    upstream: Tensor | None = None  # for each token's loss; else the loss is the mean

    def to(self, dtype: torch.dtype) -> "Batch":
        return replace(self, hidden=self.hidden.to(dtype), weight=self.weight.to(dtype))

    def repeated(self) -> "Batch":
        return Batch(self.hidden.repeat(COPIES, 1), self.weight, self.labels.repeat(COPIES))

    def train(self, function: Loss) -> list[Tensor]:
        hidden, weight = (tensor.detach().requires_grad_() for tensor in (self.hidden, self.weight))
        reduction = "mean" if self.upstream is None else "none"
        loss = function(hidden, weight, self.labels, reduction=reduction)
        loss.backward(self.upstream)  # type: ignore[no-untyped-call]
        assert hidden.grad is not None and weight.grad is not None
        return [loss.detach(), hidden.grad, weight.grad]

    def score(self, function: Loss) -> list[Tensor]:
        return [function(self.hidden, self.weight, self.labels, reduction="none")]


def plain(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels, reduction=reduction)


def _chunked(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    options = torch.nn.LinearCrossEntropyOptions()
    return F.linear_cross_entropy(hidden, weight, labels, reduction=reduction, options=options)


def scores(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return -oarlock.torch.token_scores(hidden, weight, labels).logprob


_ours = oarlock.torch.linear_cross_entropy
Contenders = dict[str, Callable[[], Sequence[Call]]]


def with_peers(run: Callable[[Loss], list[Tensor]], ours: Loss = _ours) -> Contenders:
    return {
        OURS: lambda: [partial(run, ours)],
        EAGER: lambda: [partial(run, plain)],
        CHUNKED: lambda: [partial(run, _chunked)],
    }


def warmed(run: Callable[[Loss], list[Tensor]], peer: Loss) -> Sequence[Call]:
    """For a peer that compiles or imports at its first call, which must not be timed."""
    call = partial(run, peer)
    call()
    return [call]


def _products(batch: Batch, count: int) -> Contenders:
    return {PRODUCTS: partial(products.ways, batch.hidden, batch.weight, count)}


def _full(batch: Batch) -> Contenders:
    def call() -> list[Tensor]:
        batch.train(_ours)
        return []

    return {FULL: lambda: [call]}


def _per_token(batch: Batch) -> Problem:
    batch = replace(batch, upstream=torch.randn(batch.labels.shape))
    return Problem(with_peers(batch.train) | _products(batch, 4))


def _scoring(batch: Batch) -> Problem:
    return Problem(with_peers(batch.score, scores) | _products(batch, 1))


def _half_ignored(batch: Batch) -> Problem:
    ignored = torch.randperm(len(batch.labels)) % 2 == 0
    half = replace(batch, labels=batch.labels.masked_fill(ignored, -100))
    return Problem(with_peers(half.train) | _full(batch))


def _long_mean(batch: Batch) -> Problem:
    def expected() -> list[Tensor]:
        loss, grad_hidden, grad_weight = batch.train(plain)
        return [loss, grad_hidden.repeat(COPIES, 1) / COPIES, grad_weight]

    ours = partial(batch.repeated().train, _ours)
    return Problem({OURS: lambda: [ours], **_products(batch, 3 * COPIES)}, expected=expected)


def _long_scoring(batch: Batch) -> Problem:
    ours = partial(batch.repeated().score, scores)
    return Problem(
        {OURS: lambda: [ours], **_products(batch, COPIES)},
        expected=lambda: [result.repeat(COPIES) for result in batch.score(plain)],
    )


def draw(tokens: int, width: int, classes: int, dtype: torch.dtype = torch.float32) -> Batch:
    # A first call maps code and starts threads, which is neither its time nor its scratch.
    small = Batch(torch.randn(64, 64), torch.randn(1024, 64), torch.randint(1024, (64,)))
    for function in (_ours, plain):
        small.to(dtype).train(function)
    small.train(_chunked)
    weight = torch.randn(classes, width).mul_(2 / width**0.5)
    return Batch(torch.randn(tokens, width), weight, torch.randint(classes, (tokens,))).to(dtype)


def _case(
    shape: tuple[int, int, int],
    name: str,
    make: Callable[[Batch], Problem],
    speed: Faster,
    *others: Target,
    rounds: int = 3,
) -> Case:
    once = [CHUNKED, small_pages(EAGER) if EAGER in speed.than else EAGER]
    return Case(
        name, lambda: make(draw(*shape)), speed, FLOAT32, others, long_rounds=rounds, once=once
    )


def suite(tokens: int, width: int, classes: int) -> Suite:
    """The mean loss with its gradients is in the suite `libraries`."""
    case = partial(_case, (tokens, width, classes))
    cases = [
        case("per-token upstream", _per_token, NEAR_PRODUCTS, TRAINING),
        case("scoring", _scoring, Faster(1.5, PEERS), NEAR_PRODUCTS, SCORING),
        case("half the labels ignored", _half_ignored, Faster(1 / 0.6, [FULL]), TRAINING),
    ]
    title = f"The head in float32: {tokens:,} tokens, width {width}, vocabulary {classes:,}"
    return Suite("head", title, [OURS, *PEERS, PRODUCTS, FULL], cases, allocating=[EAGER])


def long_suite(tokens: int, width: int, classes: int) -> Suite:
    """Shows that the scratch memory does not grow with the tokens."""
    case = partial(_case, (tokens, width, classes), rounds=1)
    cases = [
        case("loss and gradients, 10x tokens", _long_mean, NEAR_PRODUCTS, TRAINING),
        case("scoring, 10x tokens", _long_scoring, NEAR_PRODUCTS, SCORING),
    ]
    title = f"The head in float32, on {COPIES * tokens:,} tokens"
    return Suite("head-long", title, [OURS, PRODUCTS], cases)


SUITE = suite(2048, 768, 50257)
LONG = long_suite(2048, 768, 50257)
