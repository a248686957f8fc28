"""`./dev python -m bench.sampling trade|training`: rewrites that part of docs/sampling.md."""

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import torch
from matplotlib.figure import Figure
from torch import Tensor

import oarlock.torch
from bench.harness import machine, report
from bench.harness.chart import MET, MISSED
from bench.sampling import text, training

PAGE = Path(__file__).resolve().parents[2] / "docs" / "sampling.md"
THRESHOLDS = [2.0**-k for k in range(8, 13)]
RECOMMENDED = 2.0**-11
ROUNDS = 7
# Two orders show the spread. Each run takes minutes, so the sampled gradient gets one of them.
RUNS = ((None, 1), (RECOMMENDED, 1), (None, 2))


def trade() -> str:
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
    for _ in range(ROUNDS):
        for threshold, times in seconds.items():
            start = time.perf_counter()
            gradients = solve(threshold)
            times.append(time.perf_counter() - start)
            errors[threshold] = list(map(_relative_error, gradients, exact))
            del gradients

    survivors = _survivors(hidden, weight.detach())
    lines = [["t", "Terms a token", "Time in ms", "Of exact", "Hidden error", "Weight error"]]
    for threshold, times in seconds.items():
        median = statistics.median(times)
        lines.append(
            [
                _name(threshold),
                f"{survivors[threshold] if threshold else len(weight):,.0f}",
                f"{1e3 * median:,.0f}",
                f"{median / statistics.median(seconds[None]):.2f}",
                *(f"{error:.2%}" if threshold else "" for error in errors[threshold]),
            ]
        )
    setting = "\n".join(f"- {line}" for line in machine.describe(with_peers=False))
    return f"{setting}\n\n{report.table(lines)}"


def describe_training(runs: Sequence[training.Run]) -> str:
    picture = PAGE.with_suffix(".svg")
    _draw(runs, picture)
    lines = [["Gradient", "Order", "Held-out loss", "On unseen labels", "Unseen rows moved"]]
    lines += [
        [
            _name(run.threshold),
            str(run.order),
            f"{run.held_out[-1]:.4f}",
            f"{run.unseen_loss:.3f}",
            f"{run.unseen_movement:.4f}",
        ]
        for run in runs
    ]
    note = (
        f"The held-out loss starts at {runs[0].held_out[0]:.4f}. "
        f"{runs[0].unseen_labels} of its labels are unseen."
    )
    return f"![Held-out loss during fine-tuning]({picture.name})\n\n{report.table(lines)}\n\n{note}"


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


def _name(threshold: float | None) -> str:
    return "exact" if threshold is None else f"2^{math.log2(threshold):.0f}"


def _draw(runs: Sequence[training.Run], path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    steps = range(0, training.STEPS + 1, training.STEPS_PER_SCORE)
    panels = figure.subplots(1, 2)
    for panel, shown in zip(panels, (slice(None), slice(-3, None)), strict=True):
        for run in runs:
            exact = run.threshold is None
            label = f"{_name(run.threshold)}, order {run.order}"
            color, style = (MET, "-" if run.order == 1 else ":") if exact else (MISSED, "--")
            panel.plot(steps[shown], run.held_out[shown], style, color=color, label=label)
        panel.set_xticks(steps[shown])
        panel.set_xlabel("Step")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Held-out loss")
    panels[0].legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("trade", "training"))
    part = parser.parse_args().part
    if part == "trade":
        result = trade()
    else:
        result = describe_training([training.train(*run) for run in RUNS])
    print(result)
    report.rewrite(PAGE, part, result, "./dev python -m bench.sampling")


if __name__ == "__main__":
    main()
