"""Results as Markdown tables, for the terminal and for the docs."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from bench.harness.case import Case, Result, Suite, Verdict, small_pages

Rows = Sequence[tuple[Case, Result]]
END = "<!-- End of the recorded part. -->"


def verdicts(case: Case, result: Result) -> list[Verdict]:
    judged = (target.judge(result) for target in (case.speed, *case.other_targets))
    return [verdict for verdict in judged if verdict is not None]


def status(case: Case, result: Result) -> str:
    if result.disagreements:
        return "WRONG"
    if result.disturbed:
        return "busy"
    verdict = case.speed.judge(result)
    if verdict is None or not verdict.target:
        return ""
    return "met" if all(verdict.met for verdict in verdicts(case, result)) else "missed"


def section(suite: Suite, rows: Rows) -> str:
    parts = [f"### {suite.title}", _times(suite, rows)]
    if suite.note is not None:
        parts.append(suite.note())
    if suite.allocating and any(small_pages(suite.allocating[0]) in r.seconds for _, r in rows):
        parts.append("\\* With PyTorch's default allocator, which asks for no huge pages.")
    columns = [c for c in suite.columns if any(c in result.scratch_bytes for _, result in rows)]
    memory = [
        [case.name, *(_mebibytes(result.scratch_bytes.get(column)) for column in columns)]
        for case, result in rows
        if result.scratch_bytes
    ]
    if memory:
        parts.append(table([["MiB beyond inputs and results", *columns], *memory]))
    return "\n\n".join(parts)


def begin(part: str) -> str:
    return f"<!-- Written by ./dev bench --record, up to the next comment: {part} -->"


def rewrite(page: Path, part: str, recorded: str) -> None:
    before, rest = page.read_text().split(begin(part))
    _, after = rest.split(END, 1)
    page.write_text(f"{before}{begin(part)}\n\n{recorded}\n\n{END}{after}")


def _times(suite: Suite, rows: Rows) -> str:
    known = [*suite.columns, *map(small_pages, suite.allocating)]
    columns = [column for column in known if any(column in result.seconds for _, result in rows)]
    longest = max(max(result.seconds.values()) for _, result in rows)
    unit, scale = ("µs", 1e6) if longest < 1e-4 else ("ms", 1e3)
    lines = [[f"Time in {unit}", *columns, "Measured", "Target", ""]]
    for case, result in rows:
        judged = verdicts(case, result)
        lines.append(
            [
                case.name,
                *(
                    digits(result.seconds[c] * scale) if c in result.seconds else ""
                    for c in columns
                ),
                ", ".join(verdict.measured for verdict in judged),
                ", ".join(verdict.target for verdict in judged),
                status(case, result),
            ]
        )
    return table(lines, numbers=len(columns))


def _mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / 2**20:.1f}"


def digits(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}"


def table(lines: list[list[str]], numbers: int | None = None) -> str:
    """Aligns to the right the `numbers` columns after the first, by default all of them."""
    headers, *rows = lines
    last = len(headers) if numbers is None else numbers
    alignment = ["right" if 0 < i <= last else "left" for i in range(len(headers))]
    return tabulate(rows, headers, tablefmt="pipe", colalign=alignment, disable_numparse=True)


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)
