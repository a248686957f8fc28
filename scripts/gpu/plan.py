"""What `./dev gpu` runs, with the most informative steps first."""

import math
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scripts.gpu import resume
from scripts.gpu.runner import Step
from scripts.shell import JOBS, ROOT

OARLOCK = (sys.executable, "-m", "oarlock")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider")
PYTEST_PLUGIN = ("-p", "scripts.gpu.pytest_plugin")
TORCH_TESTS = "tests/python/pytorch/test_gpu.py"
ARRAY_TESTS = "tests/python/core/test_gpu_arrays.py"
# Processes take turns on a GPU, and each needs seconds and hundreds of MiB to start.
CHECKERS = 4
# Seconds that the benchmark's last case may take, with a torch.compile.
LAST_CASE = 40
_NVIDIA = ("cu13", "cublas", "cudnn")  # folders of its Python packages
_TOTALS = r"^Passed |^\d+ (passed|failed|skipped)"


@dataclass(frozen=True)
class Target:
    """A real GPU, or the emulator for a rehearsal."""

    device: str
    build: Path
    is_emulated: bool

    def environment(self) -> dict[str, str]:
        def extended(name: str, folders: Sequence[str | Path]) -> str:
            return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))

        # `oarlock check` does not import PyTorch, which would load its cuBLAS and cuDNN.
        folders = [Path(entry, "nvidia", name, "lib") for entry in sys.path for name in _NVIDIA]
        return os.environ | {
            "PATH": extended("PATH", [Path(sys.executable).parent]),
            "PYTHONPATH": extended("PYTHONPATH", [self.build / "python" / "site"]),
            "LD_LIBRARY_PATH": extended("LD_LIBRARY_PATH", [*filter(Path.is_dir, folders)]),
            "PYTHONUNBUFFERED": "1",  # a command that runs out of time leaves what it has found
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # JAX would take most of the GPU's memory
            "CCACHE_BASEDIR": str(ROOT),
            "CCACHE_NOHASHDIR": "1",
        }


GPU = Target("cuda", ROOT / "build" / "gpu", is_emulated=False)
EMULATOR = Target("cuda-emulated", ROOT / "build" / "gpu-rehearsal", is_emulated=True)


@dataclass(frozen=True)
class Stage:
    """Steps that run side by side."""

    steps: Sequence[Step]
    share: float = 1  # the most that they may take of the whole time
    on_request: bool = False


def preparation(target: Target, architecture: str) -> list[Step]:
    """Each of these steps needs the one before."""
    path = target.environment()["PATH"]
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DOARLOCK_PYTHON=ON"]
    options += ["-DOARLOCK_OPENCL=OFF"]
    options += ["-GNinja"] if shutil.which("ninja", path=path) else []
    if target.is_emulated:
        # As in build/dev, so that ccache has most of the objects.
        options += ["-DOARLOCK_DEVELOPER=ON", "-DOARLOCK_CUDA=OFF"]
        options += [f"-DCMAKE_CXX_COMPILER_LAUNCHER={shutil.which('ccache', path=path) or ''}"]
    else:
        options += ["-DOARLOCK_CPU=OFF", "-DOARLOCK_CUDA=ON"]
        options += [f"-DCMAKE_CUDA_ARCHITECTURES={architecture or 90}-real"]
    targets = [f"oarlock_device_{target.device.replace('-', '_')}", "_core"]
    return [
        Step("configure", [["cmake", f"-S{ROOT}", f"-B{target.build}", *options]]),
        Step("build", [["cmake", "--build", target.build, f"-j{JOBS}", "--target", *targets]]),
        Step("info", [[*OARLOCK, "info"]], quoted=r"^ *cud(a|nn)"),
    ]


def stages(target: Target, ops: Sequence[str], deadline: float = math.inf) -> list[Stage]:
    """`ops` are all that the build has, so a new op needs no line here. `deadline` is Unix time."""
    check = (*OARLOCK, "check", f"--device={target.device}")

    def checks(name: str, one_in: int) -> Step:
        own = (*check, "--provider=oarlock", f"--one-in={one_in}")
        commands = [[*own, *(f"--op={op}" for op in ops[i::CHECKERS])] for i in range(CHECKERS)]
        return Step(name, commands, quoted=_TOTALS, rest=resume.of_check)

    def tests(name: str, file: str, *selections: str) -> Step:
        commands = [[*PYTEST, *PYTEST_PLUGIN, file, "-k", selection] for selection in selections]
        return Step(name, commands, quoted=_TOTALS, rest=resume.as_asked)

    groups = ("values", "compile or patched", "not (values or compile or patched)")
    first = [
        checks("check", 100 if target.is_emulated else 4),  # the emulator is far slower than a GPU
        tests("pytorch", TORCH_TESTS, *groups),
        tests("arrays", ARRAY_TESTS, ""),
        Step("cudnn", [[*check, "--provider=cudnn"]], quoted=_TOTALS),
    ]
    memcheck = _sanitized("memcheck", checks("memcheck", 100))
    timing = [sys.executable, "-m", "bench.gpu", f"--until={deadline - LAST_CASE:.0f}"]
    timing += ["--dry-run"] if target.is_emulated else []
    on_request = [
        checks("full-check", 1),
        _sanitized("memcheck", checks("more-memcheck", 16)),
        _sanitized("memcheck", tests("torch-memcheck", TORCH_TESTS, "values and bfloat16")),
        _sanitized("racecheck", checks("racecheck", 32)),
        _sanitized("racecheck", tests("torch-racecheck", TORCH_TESTS, "long_rows and bfloat16")),
        _sanitized("synccheck", checks("synccheck", 32)),
    ]
    return [
        Stage(first, share=0.3),
        Stage([memcheck], share=0.2, on_request=target.is_emulated),
        # It has the GPU to itself, and fits its cases to the time that is left.
        Stage([Step("benchmark", [timing], quoted=r"^[-#|]", rest=resume.as_asked)]),
        Stage(on_request, on_request=True),
    ]


def chosen(every: Sequence[Stage], names: Sequence[str] | None) -> list[Stage]:
    """The usual stages, or else the named steps, one at a time and with all the time there is."""
    if not names:
        return [stage for stage in every if not stage.on_request]
    return [Stage([step]) for stage in every for step in stage.steps if step.name in names]


def _sanitized(tool: str, step: Step) -> Step:
    # Only our own kernels are watched: their mangled names have the namespace oar::cuda.
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--kernel-name", "kns=3oar4cuda"]
    # PyTorch probes for features with CUDA calls that fail harmlessly, so API errors are not
    # reported. Oarlock checks the status of all its own calls.
    sanitizer += ["--report-api-errors=no"] if tool == "memcheck" else []
    return replace(
        step,
        commands=[[*sanitizer, "--error-exitcode=1", *command] for command in step.commands],
        environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so each tensor has its own bounds
        excuse="Device not supported",  # as in some sandboxes
    )
