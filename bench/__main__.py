"""Times Oarlock beside its peers, and checks each result. docs/performance.md has the method."""

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bench.harness.case import Case
    from bench.harness.report import Rows

ROOT = Path(__file__).resolve().parent.parent
ROUNDS, QUICK_ROUNDS = 5, 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="./dev bench cliffs looks for slow dtypes and layouts. It has a --help of its own.",
    )
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="TEXT",
        help="run the suites of these names, and the cases whose name holds any of them; `sweep` "
        "is a grid of shapes. Without any, run what the performance page shows",
    )
    parser.add_argument("--list", action="store_true", help="print each suite's name and cases")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_ROUNDS} rounds, not {ROUNDS}")
    parser.add_argument("--ours", action="store_true", help="time Oarlock alone, for tuning")
    parser.add_argument("--threads", type=int, help="for every library; by default, PyTorch's")
    parser.add_argument(
        "--record", action="store_true", help="rewrite the performance page and the README's table"
    )
    arguments = parser.parse_args()
    if arguments.record and (arguments.quick or arguments.ours or arguments.filters):
        parser.error("--record needs a whole run: no --quick, --ours or filter")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error(f"--threads: expected at least 1, got {arguments.threads}")
    return arguments


def choose(filters: Sequence[str]) -> dict[str, list["Case"]]:
    from bench.suites import SUITES

    texts = [text for text in filters if text not in SUITES]
    chosen = {
        name: [c for c in suite.cases if name in filters or any(t in c.name.lower() for t in texts)]
        for name, suite in SUITES.items()
    }
    return {name: cases for name, cases in chosen.items() if cases}


def run_suites(chosen: dict[str, list["Case"]], rounds: int, alone: bool) -> dict[str, "Rows"]:
    from bench.harness import machine, report, runner
    from bench.suites import SUITES

    tables: dict[str, Rows] = {}
    with nullcontext() if alone else runner.SmallPages() as worker:
        for name, cases in chosen.items():
            suite = SUITES[name]
            if reason := machine.why_unavailable(suite.device):
                print(f"\n{suite.device} is unavailable: {reason}")
                continue
            if suite.package and importlib.util.find_spec(suite.package) is None:
                print(f"\n{suite.package} is not installed")
                continue
            rows = []
            for case in cases:
                report.show_progress(f"{case.name} ...")
                rows.append((case, runner.run_case(suite, case, rounds, worker)))
            report.show_progress("")
            tables[name] = rows
            print(f"\n{report.section(suite, rows)}", flush=True)
    return tables


def main() -> int:
    if sys.argv[1:2] == ["cliffs"]:
        from bench.cliffs import command

        return command.main(sys.argv[2:])
    arguments = parse_arguments()
    # Huge pages are PyTorch's best case. It reads this as it is imported.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    import torch

    threads = arguments.threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    os.environ["OARLOCK_NUM_THREADS"] = str(threads)
    from bench import page
    from bench.cliffs import command as cliffs
    from bench.harness import machine, timing
    from bench.sampling import trade
    from bench.suites import SUITES, sweep

    if arguments.list:
        for name, suite in SUITES.items():
            print(name, *(case.name for case in suite.cases), sep="\n  ")
        return 0
    filters = [text.lower() for text in arguments.filters]
    chosen = choose(filters) if filters else page.shown_cases()
    if not chosen and "sweep" not in filters:
        sys.exit(f"bench: no suite or case matches {' or '.join(filters)}. --list shows them.")

    setting = machine.describe(with_peers=not arguments.ours)
    print("\n".join(f"- {line}" for line in setting), flush=True)
    rounds = QUICK_ROUNDS if arguments.quick else ROUNDS
    tables = run_suites(chosen, rounds, arguments.ours)
    results = [row for rows in tables.values() for row in rows]
    wrong = [f"{case.name}: {how}" for case, result in results for how in result.disagreements]

    others = timing.OtherPrograms()
    if "sweep" in filters:
        grids = sweep.run(rounds)
        print(f"\n{sweep.ratios(grids)}\n\n{sweep.summary(grids)}", flush=True)
        wrong += sweep.disagreements(grids)
    if not (filters or arguments.ours):
        sampling = trade.measure(QUICK_ROUNDS)
        print(f"\n{sampling}", flush=True)
        combinations, how = cliffs.run_apart(threads)
        print(f"\n{cliffs.summary(combinations)}", flush=True)
        wrong += how
    if wrong:
        sys.exit("\n".join(["\nbench: results disagree", *wrong]))
    if others.took_our_cores() or any(result.disturbed for _, result in results):
        print("\nbusy: other programs were running, so some times are not to be trusted.")
        if arguments.record:
            sys.exit("bench: nothing recorded. Run it again on an idle machine.")
    if arguments.record:
        if missing := set(page.SHOWN) - set(tables):
            sys.exit(f"bench: nothing recorded, since these did not run: {', '.join(missing)}")
        page.write(page.Run(setting, tables, sampling, combinations), ROOT)
    return 0


if __name__ == "__main__":
    sys.exit(main())
