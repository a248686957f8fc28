"""What sampled gradients gain in time, and cost in error."""

import math
import statistics
import time
from collections.abc import Sequence

import torch
from torch import Tensor

import oarlock.torch
from bench.harness import report
from bench.sampling import text

THRESHOLDS = [2.0**-k for k in range(8, 13)]


def measure(rounds: int) -> str:
    """Time and error on the model's own hidden states, for 2,048 tokens."""
    model = text.load_model().eval()
    pieces = text.pieces(257)[:8]
    with torch.no_grad():
        hidden = model.base_model(pieces[:, :-1]).last_hidden_state.flatten(0, 1)
    weight, labels = model.get_output_embeddings().weight, pieces[:, 1:].flatten()

    def solve(threshold: float | None) -> Sequence[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in (hidden, weight)]
        loss = oarlock.torch.linear_cross_entropy(
            leaves[0], leaves[1], labels, gradient_sampling=threshold
        )
        return torch.autograd.grad(loss, leaves)

    torch.manual_seed(0)
    exact = solve(None)
    seconds: dict[float | None, list[float]] = {t: [] for t in (None, *THRESHOLDS)}
    errors: dict[float | None, list[float]] = {}
    for _ in range(rounds):
        for threshold, times in seconds.items():
            start = time.perf_counter()
            gradients = solve(threshold)
            times.append(time.perf_counter() - start)
            errors[threshold] = list(map(_relative_error, gradients, exact))
            del gradients

    survivors = _survivors(hidden, weight.detach())
    lines = [
        [
            "Threshold",
            "Terms for each token",
            "Speed-up",
            "Hidden gradient's error",
            "Weight gradient's error",
        ]
    ]
    for threshold, times in seconds.items():
        median = statistics.median(times)
        lines.append(
            [
                name_of(threshold),
                f"{survivors[threshold] if threshold else len(weight):,.0f}",
                f"{statistics.median(seconds[None]) / median:.1f}x",
                *(f"{error:.2%}" if threshold else "" for error in errors[threshold]),
            ]
        )
    return report.table(lines)


def _relative_error(got: Tensor, exact: Tensor) -> float:
    return float((got - exact).norm(dim=1).norm() / exact.norm(dim=1).norm())


def _survivors(hidden: Tensor, weight: Tensor) -> dict[float, float]:
    """How many terms a token keeps on average."""
    counts = dict.fromkeys(THRESHOLDS, 0.0)
    for part in torch.split(hidden, 256):
        p = (part @ weight.T).softmax(-1)
        for t in THRESHOLDS:
            counts[t] += float(p.clamp_max(t).sum(1).sum()) / t / len(hidden)
    return counts


def name_of(threshold: float | None) -> str:
    return "exact" if threshold is None else f"2^{math.log2(threshold):.0f}"
