"""Times Oarlock beside its peers, and checks each result. docs/performance.md has the method."""

import argparse
import importlib.util
import os
import sys
from contextlib import nullcontext
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROUNDS, QUICK_ROUNDS = 7, 3
# The groups that --record can rewrite one at a time: each one's suites, and the end of its chart's
# file name, which is empty if it has no chart.
PARTS = {
    "ops": (("forward", "small", "losses"), ".svg"),
    "pointwise": (("activations", "each-loss"), "-pointwise.svg"),
    "head": (("head", "head-bf16", "few-tokens", "few-classes", "fine-tuning"), "-head.svg"),
    "ctc": (("ctc",), ""),
    "decoding": (("decoding",), ""),
    "trl": (("trl",), ""),
    "graphs": (("graphs",), "-graphs.svg"),
    "opencl": (("opencl",), ""),
    "paddle": (("paddle",), "-paddle.svg"),
    "sharding": (("sharding",), "-sharding.svg"),
    "sweep": ((), "-sweep.svg"),
}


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
        help="run the cases whose name holds any of these, or a suite: forward, small, losses, "
        f"activations, each-loss, head; or a group: {', '.join(PARTS)}",
    )
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_ROUNDS} rounds, not {ROUNDS}")
    parser.add_argument("--ours", action="store_true", help="time Oarlock alone, for tuning")
    parser.add_argument("--threads", type=int, help="for every library; by default, PyTorch's")
    parser.add_argument(
        "--record", action="store_true", help="rewrite the docs' results, or the named groups'"
    )
    arguments = parser.parse_args()
    partial = arguments.quick or arguments.ours or not set(arguments.filters) <= set(PARTS)
    if arguments.record and partial:
        parser.error("--record needs a whole run: no --quick, --ours, or filter but a group")
    if arguments.threads is not None and arguments.threads < 1:
        parser.error(f"--threads: expected at least 1, got {arguments.threads}")
    return arguments


def main() -> int:
    if sys.argv[1:2] == ["cliffs"]:
        from bench.cliffs import command

        return command.main(sys.argv[2:])
    arguments = parse_arguments()
    os.environ["THP_MEM_ALLOC_ENABLE"] = (
        "1"  # PyTorch's best case; it must be set before the import
    )
    import torch

    threads = arguments.threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    os.environ["OARLOCK_NUM_THREADS"] = str(threads)
    from bench.harness import machine, report, runner, timing
    from bench.suites import SUITES, sweep

    filters = [text.lower() for text in arguments.filters] or [""]
    whole = [name for text in filters for name in (PARTS[text][0] if text in PARTS else [text])]
    texts = [text for text in filters if text not in PARTS]
    chosen = {
        name: [c for c in suite.cases if name in whole or any(t in c.name.lower() for t in texts)]
        for name, suite in SUITES.items()
    }
    sweeps = "sweep" in filters or not (arguments.filters or arguments.ours)
    if not any(chosen.values()) and not sweeps:
        names = "".join(f"\n  {case.name}" for suite in SUITES.values() for case in suite.cases)
        sys.exit(f"bench: no case matches {' or '.join(filters)}. The cases are:{names}")

    setting = "\n".join(f"- {line}" for line in machine.describe(with_peers=not arguments.ours))
    print(setting, flush=True)
    rounds = QUICK_ROUNDS if arguments.quick else ROUNDS
    tables = []
    with nullcontext() if arguments.ours else runner.SmallPages() as worker:
        for suite in (SUITES[name] for name, cases in chosen.items() if cases):
            if reason := machine.why_unavailable(suite.device):
                print(f"\n{suite.device} is unavailable: {reason}")
                continue
            if suite.package and importlib.util.find_spec(suite.package) is None:
                print(f"\n{suite.package} is not installed")
                continue
            rows = []
            for case in chosen[suite.name]:
                report.show_progress(f"{case.name} ...")
                rows.append((case, runner.run_case(suite, case, rounds, worker)))
            report.show_progress("")
            tables.append((suite, rows))
            print(f"\n{report.section(suite, rows)}", flush=True)

    wrong = [f"{c.name}: {how}" for _, rows in tables for c, r in rows for how in r.disagreements]
    disturbed = any(result.disturbed for _, rows in tables for _, result in rows)
    if sweeps:
        others = timing.OtherPrograms()
        grids = sweep.run(rounds)
        disturbed |= others.took_our_cores()
        print(f"\n{sweep.ratios(grids)}\n\n{sweep.summary(grids)}", flush=True)
        wrong += sweep.disagreements(grids)
    if wrong:
        sys.exit("\n".join(["\nbench: results disagree", *wrong]))
    if disturbed:
        print("\nbusy: other programs were running, so these rows' times are not to be trusted.")
        if arguments.record:
            sys.exit("bench: nothing recorded. Run it again on an idle machine.")
    if arguments.record:
        from bench.harness import chart

        page = report.page_for(machine.instruction_set(), DOCS)
        for part, (suites, ending) in PARTS.items():
            if own := [(suite, rows) for suite, rows in tables if suite.name in suites]:
                text = [setting, *(report.section(*table) for table in own)]
                if ending:
                    file = page.stem + ending
                    chart.draw(own, DOCS / file)
                    alt = "The fastest peer's time over Oarlock's, for each case"
                    text.insert(0, f"![{alt}]({file})")
                report.rewrite(page, part, "\n\n".join(text))
        if sweeps:
            file = page.stem + PARTS["sweep"][1]
            chart.draw_sweep(grids, DOCS / file)
            picture = f"![Eager PyTorch's time over Oarlock's, for each shape]({file})"
            text = [picture, setting, sweep.summary(grids)]
            report.rewrite(page, "sweep", "\n\n".join(text))
    return 0


if __name__ == "__main__":
    sys.exit(main())
