"""Times each op beside eager PyTorch over dtypes, layouts and shapes, and prints the worst cases.

A ratio is PyTorch's time over Oarlock's. Each filter takes names, or patterns such as 'soft*'.
"""

import argparse
import csv
import fnmatch
import re
import statistics
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import torch

from bench.cliffs.cases import DTYPES, PASSES, SHAPES, Case, choose
from bench.cliffs.layouts import LAYOUTS
from bench.cliffs.measure import PeerError, Times, Trial
from bench.cliffs.ops import FAMILIES, OPS
from bench.harness import machine, report, runner, timing

# Every case gets a few rounds. One that looks slow is timed again at the end, for longer, so that a
# moment of noise cannot put it on the list.
FIRST_ROUNDS, SECOND_ROUNDS, LOOKS_SLOW = 3, 11, 1.05
CLIFF = 0.9

Results = dict[Case, Times]


def _matching(flag: str, patterns: Sequence[str], names: Collection[str]) -> list[str]:
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            sys.exit(f"bench cliffs: {flag}: expected one of {', '.join(names)}, got {pattern}")
    return [name for name in names if any(fnmatch.fnmatch(name, p) for p in patterns)]


def _shape(text: str) -> str:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", text):
        raise argparse.ArgumentTypeError(f"expected two or more sizes, as in 64x100, got {text}")
    return text


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench cliffs", description=__doc__)
    for flag, names in [
        ("--op", [*FAMILIES, *OPS]),
        ("--dtype", DTYPES),
        ("--layout", LAYOUTS),
        ("--passes", PASSES),
    ]:
        parser.add_argument(flag, nargs="+", default=["*"], metavar="NAME", help=", ".join(names))
    parser.add_argument(
        "--shape", nargs="+", type=_shape, default=SHAPES, help=f"any, for {', '.join(SHAPES)}"
    )
    parser.add_argument(
        "--cases",
        type=int,
        default=8000,
        help="how many to draw, if there are more; every pair of factors is met regardless",
    )
    parser.add_argument("--seed", type=int, default=0, help="for another draw of cases")
    parser.add_argument("--worst", type=int, default=40, help="how many cases to print")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write every case there")
    parser.add_argument("--threads", type=int, help="for both libraries; by default, PyTorch's")
    return parser.parse_args(words)


def chosen_cases(arguments: argparse.Namespace) -> list[Case]:
    names = _matching("--op", arguments.op, [*FAMILIES, *OPS])
    factors = [
        list(dict.fromkeys(op for name in names for op in FAMILIES.get(name, [name]))),
        _matching("--dtype", arguments.dtype, DTYPES),
        _matching("--layout", arguments.layout, LAYOUTS),
        arguments.shape,
        _matching("--passes", arguments.passes, PASSES),
    ]
    return choose(factors, arguments.cases, arguments.seed)


def run(cases: Sequence[Case]) -> tuple[Results, list[str]]:
    """Return the times, worst first, and a line for each wrong result."""
    results, wrong, refused = {}, [], Counter[str]()
    for number, case in enumerate(cases):
        report.show_progress(f"{number} of {len(cases)}")
        try:
            trial = Trial(case)
        except PeerError as error:
            refused[f"{case.op}: {error}"] += 1
            continue
        if how := trial.disagreement():
            wrong.append(f"{' '.join(case)}: {how}")
        results[case] = trial.time(FIRST_ROUNDS)
    for case, times in results.items():
        if times.ratio < LOOKS_SLOW:
            report.show_progress(f"again: {' '.join(case)}")
            results[case] = Trial(case).time(SECOND_ROUNDS)
    report.show_progress("")
    for why, count in refused.items():
        print(f"- PyTorch fails in {count} of the cases, which are left out. {why}")
    return dict(sorted(results.items(), key=lambda item: item[1].ratio)), wrong


def run_apart(threads: int) -> tuple[Results, list[str]]:
    """Run the usual cases in a process of their own, where PyTorch has its default allocator."""
    with runner.SmallPages() as worker:
        worker.submit(torch.set_num_threads, threads).result()
        return worker.submit(run, chosen_cases(parse_arguments([]))).result()


def case_lines(results: Results) -> list[list[str]]:
    return [["Ratio", "Oarlock, µs", "PyTorch, µs", *map(str.title, Case._fields)]] + [
        [f"{times.ratio:.2f}", f"{times.ours * 1e6:.0f}", f"{times.theirs * 1e6:.0f}", *case]
        for case, times in results.items()
    ]


def summary(results: Results) -> str:
    """A line for all cases, then one for each value of a factor that has a case under 1x."""
    groups = {"all": [times.ratio for times in results.values()]}
    for factor in range(len(Case._fields)):
        for case, times in results.items():
            groups.setdefault(case[factor], []).append(times.ratio)

    def under(ratios: list[float], limit: float) -> str:
        count = sum(ratio < limit for ratio in ratios)
        return f"{count} ({count / len(ratios):.1%})"

    lines = [["Cases", "Count", "Under 1x", f"Under {CLIFF}x", "Worst", "Median"]]
    for name, ratios in groups.items():
        if name == "all" or min(ratios) < 1:
            figures = (f"{figure(ratios):.2f}" for figure in (min, statistics.median))
            lines.append([name, str(len(ratios)), under(ratios, 1), under(ratios, CLIFF), *figures])
    return report.table(lines)


def main(words: Sequence[str]) -> int:
    arguments = parse_arguments(words)
    cases = chosen_cases(arguments)
    if not cases:
        sys.exit("bench cliffs: no case has these ops, layouts and shapes together")
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    print("\n".join(f"- {line}" for line in machine.describe(with_peers=False)), flush=True)
    others = timing.OtherPrograms()
    results, wrong = run(cases)
    lines = case_lines(results)
    print(f"\n{report.table(lines[: 1 + arguments.worst], numbers=2)}\n\n{summary(results)}")
    if arguments.csv:
        with arguments.csv.open("w", newline="") as file:
            csv.writer(file).writerows(lines)
    if others.took_our_cores():
        print("\nbusy: other programs were running, so these times are not to be trusted.")
    if wrong:
        sys.exit("\n".join(["\nbench cliffs: results disagree", *wrong]))
    return 0
