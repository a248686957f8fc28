"""Speed-ups as bar charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.harness.standing import Standing, times

FASTER, SLOWER = "#2b7bba", "#e08a3c"
_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)
_CLOSE_TICKS = (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4)


def draw(groups: Mapping[str, Sequence[Standing]], path: Path) -> None:
    """Draws a panel for each title. On the logarithmic scale, 0.5x is as long a bar as 2x."""
    counts = [len(rows) for rows in groups.values()]
    ratios = [row.ratio for rows in groups.values() for row in rows]
    figure = Figure(figsize=(8, 0.6 + 0.25 * sum(counts) + 0.4 * len(counts)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, sharex=True, height_ratios=counts)[:, 0]
    for panel, (title, rows) in zip(panels, groups.items(), strict=True):
        panel.set_xscale("log")
        for place, row in enumerate(rows):
            panel.barh(place, row.ratio - 1, 0.7, left=1, color=SLOWER if row.is_slower else FASTER)
            panel.text(max(row.ratio, 1), place, f" {times(row.ratio)}", va="center", fontsize=9)
        panel.set_yticks(range(len(rows)), [row.case for row in rows], fontsize=9)
        panel.set_ylim(len(rows) - 0.5, -0.5)
        # At the figure's edge, since the cases' names leave the panel too narrow for a title.
        panel.annotate(
            title.replace("`", ""),
            (0.01, 1),
            (0, 5),
            ("figure fraction", "axes fraction"),
            "offset points",
            fontsize=10,
            fontweight="bold",
            in_layout=False,
        )
        panel.set_title(" ", fontsize=10)  # keeps room for it
        panel.axvline(1, color="black", linewidth=0.8)
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(axis="y", length=0)
    bottom = panels[-1]
    ticks = _TICKS if max(ratios) > 4 else _CLOSE_TICKS
    bottom.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    bottom.xaxis.set_minor_locator(NullLocator())
    bottom.set_xlim(min(*ratios, 1) / 1.1, max(*ratios, 1.5) ** 1.15)
    bottom.set_xlabel("The fastest peer's time over Oarlock's")
    # Text stays text and ids are fixed, so the file is small and changes only with the figures.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        figure.savefig(path, metadata={"Date": None})
