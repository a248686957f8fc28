"""The speed ratios as charts."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from bench.harness.case import Suite
from bench.harness.report import Rows
from bench.suites import sweep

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
    _save(figure, path)


def draw_sweep(grids: dict[str, sweep.Grid], path: Path) -> None:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    panels = figure.subplots(1, len(grids), sharey=True, squeeze=False)[0]
    colours = LinearSegmentedColormap.from_list("", [MISSED, "white", MET])
    for panel, (name, grid) in zip(panels, grids.items(), strict=True):
        behind = sweep.behind(grid)
        logs = [[math.nan] * len(sweep.ROWS) for _ in sweep.LENGTHS]
        for (rows, length), cell in grid.items():
            x, y = sweep.ROWS.index(rows), sweep.LENGTHS.index(length)
            logs[y][x] = math.log2(cell.ratio)
            label = f"{cell.ratio:.1f}{'!' if (rows, length) in behind else ''}"
            panel.text(x, y, label, ha="center", va="center", fontsize=8)
        places = range(len(sweep.ROWS)), range(len(sweep.LENGTHS))
        panel.pcolormesh(*places, logs, cmap=colours, vmin=-3, vmax=3)
        panel.set_xticks(places[0], map(str, sweep.ROWS), fontsize=8)
        panel.set_yticks(places[1], map(str, sweep.LENGTHS), fontsize=8)
        panel.set_xlabel("rows")
        panel.set_title(name, loc="left", fontsize=10, fontweight="bold")
    panels[0].set_ylabel("row length")
    figure.supxlabel(
        "Eager PyTorch's time over Oarlock's. A ! would mark a shape that is behind by more than "
        "the call's overhead.",
        fontsize=9,
    )
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})
