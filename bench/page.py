"""Writes one whole run into docs/performance.md, its charts, and the README."""

import statistics
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.cliffs import command as cliffs
from bench.harness import chart, report
from bench.harness.case import CHUNKED, COMPILED, EAGER, OURS, Case
from bench.harness.standing import Standing, standings, times
from bench.suites import SUITES, beside_libraries, beside_trl

# The parts of the page that are a chart and its tables, and the suites that each one shows.
CHARTS = {
    "jobs": ("fine-tuning", "trl-steps", "generate"),
    "head": ("head", "head-bf16", "trl", "few-tokens", "few-classes"),
    "decoding": ("decoding",),
    "losses": ("losses", "ctc", "each-loss"),
    "activations": ("forward", "activations", "small"),
    "elsewhere": ("paddle", "graphs", "sharding", "derivatives"),
}
SHOWN = ("libraries", *(name for names in CHARTS.values() for name in names))
# Where a suite has many cases that are alike, the starts of the names that are shown: the usual
# cases and the weakest. The combinations of `./dev bench cliffs` cover the other ops.
_ONLY = {
    "activations": ("relu ", "prelu", "tanh ", "silu", "gelu", "swiglu"),
    "each-loss": ("mse", "margin", "kl_div", "nll", "cosine", "triplet", "multilabel_margin"),
    "generate": ("distilgpt2, greedy", "distilgpt2, top_p", "SmolLM2, greedy", "SmolLM2, top_p"),
    "head": ("per-token", "scoring"),
    "head-bf16": ("bf16", "autocast loss"),
    "few-tokens": ("bf16 scoring, 1", "bf16 scoring, 256", "f32"),
    "sharding": ("sharded loss",),
}

_HEAD = "`linear_cross_entropy` and its gradients, 2,048 x 768 x 50,257"
# The README's rows: a suite, the start of a case's name, and how the README describes that case.
HEADLINES = [
    ("fine-tuning", "float32", "Fine-tuning SmolLM2-135M", "float32"),
    ("fine-tuning", "bfloat16", "Fine-tuning SmolLM2-135M", "bfloat16"),
    ("trl-steps", "SFTTrainer", "A step of TRL's `SFTTrainer` on distilgpt2", "float32"),
    ("generate", "distilgpt2, top_p", "`generate()` on distilgpt2, with `top_p`", "float32"),
    ("generate", "SmolLM2, greedy", "`generate()` on SmolLM2-135M, greedy", "float32"),
    ("head-bf16", "bf16 loss", _HEAD, "bfloat16"),
    ("libraries", "head", _HEAD, "float32"),
    (
        "losses",
        "cross_entropy 1024 x 50257, bf16",
        "`cross_entropy` and its gradient, 1,024 x 50,257",
        "bfloat16",
    ),
]

_SUBJECTS = {
    **dict.fromkeys(("head", "head-bf16", "few-tokens", "few-classes"), "head, "),
    "fine-tuning": "fine-tuning, ",
    "generate": "generate, ",
}

# Each column of the `libraries` suite: the library, and the call that is timed.
_LIBRARIES = {
    OURS: ("Oarlock", "`linear_cross_entropy`"),
    EAGER: ("PyTorch", "`cross_entropy` of `linear`"),
    COMPILED: ("PyTorch", "the same, under `torch.compile`"),
    CHUNKED: ("PyTorch", "`linear_cross_entropy`, in chunks"),
    beside_libraries.CUT: ("Cut Cross-Entropy", "its `torch_compile` form; its kernel needs a GPU"),
    beside_trl.TRL: ("TRL", "`ChunkedLogProbFunction`"),
}


@dataclass(frozen=True)
class Run:
    setting: Sequence[str]  # the machine first
    suites: Mapping[str, report.Rows]
    sampling: str  # the table of sampled gradients
    cliffs: cliffs.Results


def shown_cases() -> dict[str, list[Case]]:
    return {
        name: [case for case in SUITES[name].cases if case.name.startswith(_ONLY.get(name, ""))]
        for name in SHOWN
    }


def write(run: Run, root: Path) -> None:
    page = root / "docs" / "performance.md"
    parts = {
        "setting": "\n".join(f"- {line}" for line in run.setting),
        "libraries": _libraries(run.suites["libraries"]),
        "sampling": run.sampling,
        "slower": _slower(run),
    }
    for part, names in CHARTS.items():
        groups = {SUITES[name].title: standings(run.suites[name]) for name in names}
        picture = f"charts/{part}.svg"
        (page.parent / picture).parent.mkdir(exist_ok=True)
        chart.draw(groups, page.parent / picture)
        tables = "\n\n".join(f"**{title}**\n\n{_table(rows)}" for title, rows in groups.items())
        if part != "jobs":
            summary = "<summary>Each case's times</summary>"
            tables = f"<details markdown>\n{summary}\n\n{tables}\n\n</details>"
        parts[part] = f"![The fastest peer's time over Oarlock's, by case]({picture})\n\n{tables}"
    for part, text in parts.items():
        report.rewrite(page, part, text)
    report.rewrite(root / "README.md", "headlines", _headlines(run))


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{report.digits(seconds * scale)} {unit}"


def _mebibytes(count: int) -> str:
    return f"{count / 2**20:,.0f}"


def _memory(row: Standing) -> str:
    if row.our_bytes is None or row.peer_bytes is None:
        return ""
    return f"{_mebibytes(row.our_bytes)} against {_mebibytes(row.peer_bytes)}"


def _table(rows: Sequence[Standing]) -> str:
    lines = [["Case", "Speed-up", "Oarlock", "Peer", "The fastest peer", "Memory in MiB"]]
    for row in rows:
        durations = map(_duration, (row.our_seconds, row.peer_seconds))
        lines.append([row.case, times(row.ratio), *durations, row.peer, _memory(row)])
    has_memory = any(map(_memory, rows))
    return report.table([line if has_memory else line[:-1] for line in lines], numbers=3)


def _libraries(rows: report.Rows) -> str:
    ((_, result),) = rows
    lines = [["Library", "Time", "Over Oarlock's", "Memory in MiB", "The call"]]
    for column, (library, call) in _LIBRARIES.items():
        seconds, memory = result.seconds[column], _mebibytes(result.scratch_bytes[column])
        ratio = times(seconds / result.seconds[OURS])
        lines.append([library, _duration(seconds), ratio, memory, call])
    lines.append(["Liger", "", "", "", "does not run on a CPU: its kernel needs a GPU"])
    return report.table(lines, numbers=3)


def _all_standings(run: Run) -> list[Standing]:
    """Away from its suite's title, a case's name may need the op in front."""
    rows = (
        replace(row, case=_SUBJECTS.get(name, "") + row.case)
        for name in SHOWN
        for row in standings(run.suites[name])
    )
    return sorted(rows, key=lambda row: row.ratio)


def _slower(run: Run) -> str:
    rows = _all_standings(run)
    slower = [row for row in rows if row.is_slower]
    text = f"A peer is faster in {len(slower)} of the {len(rows)} cases above."
    if slower:
        text += f"\n\n{_table(slower)}"
    return f"{text}\n\n{_cliffs(run.cliffs)}"


def _cliffs(results: cliffs.Results) -> str:
    ratios = [found.ratio for found in results.values()]
    worst = min(results, key=lambda case: results[case].ratio)
    return _paragraph(
        f"Over {len(ratios):,} combinations of op, dtype, layout and shape, the median speed-up on "
        f"eager PyTorch is {times(statistics.median(ratios))}. Oarlock is slower in "
        f"{sum(ratio < 1 for ratio in ratios)} of them, and under {cliffs.CLIFF}x in "
        f"{sum(ratio < cliffs.CLIFF for ratio in ratios)}. The worst is {times(min(ratios))}, for "
        f"`{worst.op}` in {worst.dtype}."
    )


def _headlines(run: Run) -> str:
    def line(label: str, dtype: str, row: Standing) -> list[str]:
        return [label, times(row.ratio), dtype, row.peer, _memory(row)]

    def extreme(label: str, row: Standing) -> list[str]:
        is_narrow = any(name in row.case for name in ("bf16", "bfloat16"))
        return line(f"{label}: {row.case}", "bfloat16" if is_narrow else "float32", row)

    lines = [["Case", "Speed-up", "Dtype", "The fastest peer", "Memory in MiB"]]
    for suite, start, label, dtype in HEADLINES:
        row = next(row for row in standings(run.suites[suite]) if row.case.startswith(start))
        size = f", a step of {row.case.partition(', ')[2]}" if suite == "fine-tuning" else ""
        lines.append(line(label + size, dtype, row))
    weakest, *_, best = _all_standings(run)
    lines += [extreme("The best case", best), extreme("The weakest case", weakest)]
    ratios = [found.ratio for found in run.cliffs.values()]
    footnote = _paragraph(
        f"Measured on: {run.setting[0]}. Over {len(ratios):,} further combinations of op, dtype, "
        f"layout and shape, the median speed-up on PyTorch is {times(statistics.median(ratios))}, "
        f"and the lowest of those is {times(min(ratios))}."
    )
    return f"{report.table(lines, numbers=1)}\n\n{footnote}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)
