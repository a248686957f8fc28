"""Times the CUDA back end beside its peers, and checks each result."""

import argparse
import sys
import traceback

import torch

from bench.gpu import cases, runner
from bench.harness import machine, report
from bench.harness.case import Case, Result


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="TEXT", help="cases whose name holds any")
    parser.add_argument(
        "--dry-run", action="store_true", help="run tiny cases on the CPU; times mean nothing"
    )
    arguments = parser.parse_args()
    if not arguments.dry_run and not torch.cuda.is_available():
        sys.exit("bench: PyTorch finds no GPU. --dry-run runs tiny cases on the CPU.")
    sizes = cases.TINY if arguments.dry_run else cases.FULL
    device = "the CPU, as a dry run" if arguments.dry_run else torch.cuda.get_device_name()
    print(f"- {device}; PyTorch {torch.__version__}; Oarlock at commit {machine.commit()}")
    print(f"- A copy reads and writes {runner.copy_rate(sizes) / 1e9:,.0f} GB/s", flush=True)

    ran, wrong = 0, []
    for suite in cases.suites(sizes):
        rows: list[tuple[Case, Result]] = []
        for case in suite.cases:
            if not any(text.lower() in case.name.lower() for text in arguments.filters or [""]):
                continue
            ran += 1
            try:
                result = runner.run_case(suite, case, sizes.device)
            except Exception as error:  # time on a GPU is too scarce to lose the other cases
                traceback.print_exc()
                wrong.append(f"{case.name}: {error}")
                continue
            print(f"{case.name}: {result.seconds}", file=sys.stderr, flush=True)
            rows.append((case, result))
            wrong += [f"{case.name}: {how}" for how in result.disagreements]
        if rows:
            print(f"\n{report.section(suite, rows)}", flush=True)
    if not ran:
        sys.exit(f"bench: no case matches {' or '.join(arguments.filters)}")
    if wrong:
        sys.exit("\n".join(["\nbench: cases failed, or their results disagree", *wrong]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
