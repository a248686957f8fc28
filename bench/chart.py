"""The speed ratios as a bar chart."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.case import Suite
from bench.report import Rows

MET, MISSED = "#2b7bba", "#e08a3c"


def draw(tables: Sequence[tuple[Suite, Rows]], path: Path) -> None:
    counts = [len(rows) for _, rows in tables]
    figure = Figure(figsize=(8, 0.6 + 0.27 * sum(counts) + 0.4 * len(counts)), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=counts)[:, 0]
    for panel, (suite, rows) in zip(panels, tables, strict=True):
        for place, (case, result) in enumerate(rows):
            ratio, target = case.speed.ratio(result) or 0.0, case.speed.times
            verdict = case.speed.judge(result)
            panel.barh(place, ratio, 0.7, color=MET if verdict and verdict.met else MISSED)
            panel.vlines(target, place - 0.45, place + 0.45, color="black", linewidth=1.5)
            label = f"  {verdict.measured}" if verdict else ""
            panel.text(max(ratio, target), place, label, va="center", fontsize=9)
        panel.set_yticks(range(len(rows)), [case.name for case, _ in rows], fontsize=9)
        panel.set_ylim(len(rows) - 0.5, -0.5)
        panel.set_title(suite.title.replace("`", ""), loc="left", fontsize=10, fontweight="bold")
        panel.axvline(1, color="grey", linewidth=0.7, linestyle=":")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.12)
    panels[-1].set_xlabel("The fastest peer's time over Oarlock's. Black marks are the targets.")
    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})
