"""`./dev gpu`: builds, checks, tests and times the CUDA back end, within nine minutes.

A machine with a GPU may be borrowed and have no network, so this installs nothing. It uses the
Python that runs it, and a build of its own that needs neither Highway nor GoogleTest.
"""

import argparse
import importlib.util
import shutil
import sys
import time
from pathlib import Path

from scripts.gpu import plan
from scripts.gpu.runner import Run
from scripts.shell import DevError, output_of, say

PACKAGES = ("torch", "numpy", "nanobind", "pytest", "tabulate")
FIND_GPU = """
import torch
if torch.cuda.is_available():
    print("%d%d" % torch.cuda.get_device_capability(), torch.cuda.get_device_name())
"""


def gpu(words: list[str]) -> int:
    started = time.monotonic()
    arguments = _parser().parse_args(words)
    target = plan.EMULATOR if arguments.rehearse else plan.GPU
    environment = target.environment()
    _check_tools(target, environment["PATH"])
    architecture, card = "", "A rehearsal on the emulator"
    if not arguments.rehearse:
        architecture, _, card = output_of([sys.executable, "-c", FIND_GPU]).strip().partition(" ")
    say(card or "PyTorch finds no GPU, so this stops after the build; see --rehearse")

    results = Path(arguments.folder or target.build / "results").absolute()
    deadline = started + arguments.seconds
    run = Run(card or "No GPU", results, target.build / "logs", environment, started, deadline)
    ready = all(run.stage([step]) for step in plan.preparation(target, architecture))
    if ready and card:
        program = "from oarlock import _core; print(*_core.ops)"
        ops = output_of([sys.executable, "-c", program], environment).split()
        every = plan.stages(target, ops, time.time() + deadline - time.monotonic())
        stages = plan.chosen(every, arguments.step)
        run.expect(step for stage in stages for step in stage.steps)
        for stage in stages:
            run.stage(stage.steps, stage.share * arguments.seconds)
    print(run.summary(), f"This summary and the logs are in {results}", sep="\n")
    return 0 if card and run.passed() else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("./dev gpu", description=__doc__)
    add = parser.add_argument
    add("folder", metavar="FOLDER", nargs="?", help="for the results; default: build/gpu/results")
    add(
        "--step",
        action="append",
        choices=[step.name for stage in plan.stages(plan.GPU, []) for step in stage.steps],
        help="build, and then give all the time to this step; may be repeated",
    )
    add("--seconds", metavar="N", type=float, default=530, help="the time limit; default: 530")
    add("--rehearse", action="store_true", help="without a GPU, on the emulator and the CPU")
    return parser


def _check_tools(target: plan.Target, path: str) -> None:
    missing = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise DevError(
            f"{sys.executable} lacks {', '.join(missing)}, and `./dev gpu` installs nothing. Run "
            "it with a Python that has them, or with a network, as `./dev python dev gpu`."
        )
    programs = ["cmake"] if target.is_emulated else ["nvcc", "cmake"]
    if missing := [name for name in programs if shutil.which(name, path=path) is None]:
        raise DevError(f"expected {' and '.join(missing)} on the PATH")
