"""Times the CUDA back end beside its peers, and checks each result."""

import argparse
import math
import sys
import time
import traceback
from collections.abc import Sequence
from itertools import groupby

import torch

from bench.gpu import cases, runner
from bench.harness import machine, report
from bench.harness.case import Case, Result, Suite


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", metavar="TEXT", help="cases whose name holds any")
    add("--skip", metavar="N", type=int, default=0, help="leave out the first N of them")
    add("--until", metavar="T", type=float, default=math.inf, help="start none after Unix time T")
    add("--dry-run", action="store_true", help="run tiny cases on the CPU; times mean nothing")
    arguments = parser.parse_args()
    if not arguments.dry_run and not torch.cuda.is_available():
        sys.exit("bench: PyTorch finds no GPU. --dry-run runs tiny cases on the CPU.")
    sizes = cases.TINY if arguments.dry_run else cases.FULL
    chosen = [
        (suite, case)
        for suite in cases.suites(sizes)
        for case in suite.cases
        if any(text.lower() in case.name.lower() for text in arguments.filters or [""])
    ]
    if not chosen[arguments.skip :]:
        sys.exit(f"bench: no case to run: {len(chosen)} match, and --skip is {arguments.skip}")
    device = "the CPU, as a dry run" if arguments.dry_run else torch.cuda.get_device_name()
    print(f"- {device}; PyTorch {torch.__version__}; Oarlock at commit {machine.commit()}")
    print(f"- A copy reads and writes {runner.copy_rate(sizes) / 1e9:,.0f} GB/s", flush=True)
    wrong = run(chosen, sizes.device, arguments.skip, arguments.until)
    for line in wrong:
        print(f"bench: FAILED {line}", file=sys.stderr)
    return 1 if wrong else 0


def run(chosen: Sequence[tuple[Suite, Case]], device: str, skip: int, until: float) -> list[str]:
    """Prints each suite's table, and returns what went wrong. The first case runs however late."""
    wrong: list[str] = []
    started, is_lost = skip, False
    for suite, pairs in groupby(chosen[skip:], lambda pair: pair[0]):
        rows: list[tuple[Case, Result]] = []
        for _, case in pairs:
            if is_lost or (started > skip and time.time() >= until):
                break
            started += 1
            try:
                result = runner.run_case(suite, case, device)
            except Exception as error:  # time on a GPU is too scarce to lose the other cases
                traceback.print_exc()
                wrong.append(f"{case.name}: {error}")
                is_lost = runner.is_lost(device)
                continue
            print(f"{case.name}: {result.seconds}", file=sys.stderr, flush=True)
            rows.append((case, result))
            wrong += [f"{case.name}: {how}" for how in result.disagreements]
        if rows:
            print(f"\n{report.section(suite, rows)}", flush=True)
    left = [case.name for _, case in chosen[started:]]
    if left and is_lost and time.time() < until:
        print(f"\n- A device error ended this process; go on with --skip={started}", flush=True)
    elif left:
        print(f"\n- No time was left for: {'; '.join(left)}", flush=True)
    return wrong


if __name__ == "__main__":
    sys.exit(main())
