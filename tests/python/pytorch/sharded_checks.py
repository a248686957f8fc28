"""The program that each rank of test_sharding.py runs."""

import json
import os
import sys
import time
import traceback

import pytest
import sharded_autograd_checks  # noqa: F401
import sharded_group_checks  # noqa: F401
import sharded_result_checks  # noqa: F401
import torch
import torch.distributed as dist
from sharded_support import CHECKS, random, rank

import oarlock.torch as ot


def a_dead_rank_is_an_error(report):
    """It comes last, and has the dying rank write its report first."""
    dist.barrier()
    if rank() == 0:
        report()
        time.sleep(0.2)
        os._exit(0)  # torchrun would end the others for any other status
    with pytest.raises(RuntimeError, match=r"closed by peer|reset by peer|Timed out"):
        ot.cross_entropy(random(2, 3), torch.tensor([0, 1]), group=dist.group.WORLD)


def main(names):
    from bench.harness import torchrun

    folder = torchrun.join(timeout=120)
    path, outcomes = folder / f"{rank()}.json", {}

    def report():
        path.write_text(json.dumps(outcomes))

    for name in [*names, "a_dead_rank_is_an_error"]:
        torch.manual_seed(0)
        outcomes[name] = ""
        try:
            CHECKS[name]() if name in CHECKS else a_dead_rank_is_an_error(report)
        except BaseException:
            outcomes[name] = traceback.format_exc()
            break  # the ranks may be out of step
    report()
    os._exit(0)  # the group is broken by now


if __name__ == "__main__":
    main(sys.argv[1:])
