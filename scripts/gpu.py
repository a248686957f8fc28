"""`./dev gpu`: builds, checks, tests and times the CUDA back end, within ten minutes.

A machine with a GPU may be borrowed and have no network, so this installs nothing. It uses the
Python that runs it, and a build of its own that needs neither Highway nor GoogleTest.
"""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scripts.shell import JOBS, ROOT, Command, DevError, output_of, say

BUILD = ROOT / "build" / "gpu"
PACKAGES = ("torch", "numpy", "nanobind", "pytest", "tabulate")
# Time limits for the steps after the build. With 16 cores, the build should be quick enough for
# everything to fit in ten minutes.
CHECKING_SECONDS = 200
TIMING_SECONDS = 260
# One op for each family of kernels.
SANITIZED_OPS = (
    "gelu_grad",
    "softmax",
    "softmax_grad",
    "cross_entropy",
    "cross_entropy_grad",
    "binary_cross_entropy_with_logits",
    "linear_cross_entropy",
    "token_statistics_grad",
    "linear_kl_div",
)
CUDNN_OPS = ("softmax", "softmax_grad", "log_softmax", "log_softmax_grad")
OARLOCK = (sys.executable, "-m", "oarlock")
PYTEST = (
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "tests/python/pytorch/test_gpu.py",
)
FIND_GPU = """
import torch
if torch.cuda.is_available():
    print("%d%d" % torch.cuda.get_device_capability(), torch.cuda.get_device_name())
"""


@dataclass
class Step:
    """Commands that share a log and a verdict."""

    name: str
    log: str
    commands: Sequence[Command]
    environment: dict[str, str] = field(default_factory=dict)
    verdict: str = "not run"


@dataclass
class Outcome:
    output: str
    problem: str | None
    seconds: float


def gpu(folder: str | None = None) -> int:
    started = time.monotonic()
    _check_tools()
    results = Path(folder or BUILD / "results").absolute()
    results.mkdir(parents=True, exist_ok=True)
    architecture, _, card = output_of([sys.executable, "-c", FIND_GPU]).strip().partition(" ")
    say(f"on {card}" if card else "PyTorch finds no GPU, so this stops after the build")

    steps = [_build(architecture), Step("oarlock info", "info.log", [[*OARLOCK, "info"]])]
    ready = all(_run([step], results, jobs=1) for step in steps)
    checks = _checks(_op_names() if ready else [])
    benchmark = Step("benchmark", "benchmark.log", [[sys.executable, "-m", "bench.gpu"]])
    if ready and card:
        _run(checks, results, JOBS, CHECKING_SECONDS)
        _run([benchmark], results, 1, TIMING_SECONDS)  # with the GPU to itself

    steps += [*checks, benchmark]
    lines = [f"{card or 'No GPU'}, {time.monotonic() - started:.0f} s"]
    lines += [f"{step.name:<30}{step.log:<16}{step.verdict}" for step in steps]
    (results / "summary.txt").write_text("\n".join([*lines, ""]))
    print(*lines, f"The logs are in {results}", sep="\n")
    return 0 if all(step.verdict == "passed" for step in steps) else 1


def _check_tools() -> None:
    missing = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise DevError(
            f"{sys.executable} lacks {', '.join(missing)}, and `./dev gpu` installs nothing. Run "
            "it with a Python that has them, or with a network, as `./dev python dev gpu`."
        )
    path = _environment()["PATH"]
    if missing := [name for name in ("nvcc", "cmake") if shutil.which(name, path=path) is None]:
        raise DevError(f"expected {' and '.join(missing)} on the PATH")


def _environment() -> dict[str, str]:
    def extended(name: str, folders: Sequence[str | Path]) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

    # Put PyTorch's copy of cuDNN on the library path. `oarlock check` does not import PyTorch,
    # which would otherwise load it.
    cudnn = [lib for entry in sys.path if (lib := Path(entry, "nvidia/cudnn/lib")).is_dir()]
    return os.environ | {
        "PATH": extended("PATH", [Path(sys.executable).parent]),
        "PYTHONPATH": extended("PYTHONPATH", [BUILD / "python" / "site"]),
        "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", cudnn),
        "PYTHONUNBUFFERED": "1",  # a command that runs out of time leaves what it has found
    }


def _build(architecture: str) -> Step:
    has_ninja = shutil.which("ninja", path=_environment()["PATH"]) is not None
    configure = ["cmake", f"-S{ROOT}", f"-B{BUILD}", *(["-GNinja"] if has_ninja else [])]
    configure += [
        "-DOARLOCK_CPU=OFF",
        "-DOARLOCK_PYTHON=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    configure += [f"-DCMAKE_CUDA_ARCHITECTURES={architecture or 90}-real"]
    targets = ["--target", "_core", "oarlock_device_cuda"]
    return Step(
        "build", "build.log", [configure, ["cmake", "--build", BUILD, f"-j{JOBS}", *targets]]
    )


def _op_names() -> list[str]:
    program = "from oarlock import _core; print(*_core.ops)"
    return output_of([sys.executable, "-c", program], _environment()).split()


def _checks(ops: Sequence[str]) -> list[Step]:
    """Each op gets a process: they run side by side, and a kernel's crash spoils only its own."""

    def check(names: Sequence[str], provider: str = "oarlock") -> list[Command]:
        return [
            [*OARLOCK, "check", "--device=cuda", f"--provider={provider}", f"--op={n}"]
            for n in names
        ]

    def sanitized(tool: str, commands: Sequence[Command]) -> Step:
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        # PyTorch probes for features with CUDA calls that fail harmlessly, so API errors are not
        # reported. Oarlock checks the status of all its own calls.
        sanitizer += ["--report-api-errors=no"] if tool == "memcheck" else []
        return Step(
            f"compute-sanitizer {tool}",
            f"{tool}.log",
            [[*sanitizer, *command] for command in commands],
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so that each tensor has its own bounds
        )

    return [
        Step(
            "PyTorch tests", "pytest.log", [[*PYTEST, "-k", k] for k in ("compile", "not compile")]
        ),
        Step("oarlock check", "check.log", check(ops)),
        Step("oarlock check, cuDNN", "cudnn.log", check(CUDNN_OPS, "cudnn")),
        sanitized("memcheck", [[*PYTEST, "-k", "values and bfloat16"], *check(SANITIZED_OPS)]),
        sanitized("racecheck", check(SANITIZED_OPS[1:])),
        sanitized("synccheck", check(SANITIZED_OPS[1:])),
    ]


def _run(steps: Sequence[Step], results: Path, jobs: int, seconds: float | None = None) -> bool:
    """Runs every command, whatever becomes of the others. Returns whether all of them passed."""
    say(", ".join(step.name for step in steps))
    deadline = None if seconds is None else time.monotonic() + seconds
    pool = ThreadPoolExecutor(jobs)
    try:
        started = [[pool.submit(_execute, c, s, deadline) for c in s.commands] for s in steps]
        for step, futures in zip(steps, started, strict=True):
            outcomes = [future.result() for future in futures]
            (results / step.log).write_text("".join(map(_entry, step.commands, outcomes)))
            problems = [outcome.problem for outcome in outcomes if outcome.problem]
            reasons = ", ".join(dict.fromkeys(problems))
            failed = f"FAILED: {len(problems)} of {len(outcomes)} commands ({reasons})"
            step.verdict = failed if problems else "passed"
    finally:
        pool.shutdown(cancel_futures=True)
    return all(step.verdict == "passed" for step in steps)


def _entry(command: Command, outcome: Outcome) -> str:
    verdict = f"[{outcome.problem or 'passed'}, {outcome.seconds:.0f} s]"
    return f"$ {shlex.join(map(str, command))}\n{outcome.output}{verdict}\n\n"


def _execute(command: Command, step: Step, deadline: float | None) -> Outcome:
    started = time.monotonic()
    if deadline is not None and started >= deadline:
        return Outcome("", "out of time", 0)
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=_environment() | step.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=deadline is not None,  # its children must end with it
        )
    except OSError as error:
        return Outcome(f"{error}\n", f"cannot start {command[0]}", 0)
    try:
        output, _ = process.communicate(timeout=None if deadline is None else deadline - started)
        problem = f"exit status {process.returncode}" if process.returncode else None
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output, problem = process.communicate()[0], "out of time"
    return Outcome(output, problem, time.monotonic() - started)
