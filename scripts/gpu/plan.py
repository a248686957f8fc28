"""What `./dev gpu` runs, with the most informative steps first."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.gpu.runner import Step
from scripts.shell import JOBS, ROOT, Command

OARLOCK = (sys.executable, "-m", "oarlock")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider")
TORCH_TESTS = "tests/python/pytorch/test_gpu.py"
ARRAY_TESTS = "tests/python/core/test_gpu_arrays.py"
# Processes take turns on a GPU, and each needs seconds and hundreds of MiB to start.
CHECKERS = 4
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


def stages(target: Target, ops: Sequence[str]) -> list[Stage]:
    """`ops` are all that the build has, so a new op needs no line here."""
    check = (*OARLOCK, "check", f"--device={target.device}")

    def checks(one_in: int, processes: int) -> list[Command]:
        own = (*check, "--provider=oarlock", f"--one-in={one_in}")
        return [[*own, *(f"--op={op}" for op in ops[i::processes])] for i in range(processes)]

    def tests(selection: str) -> Command:
        return [*PYTEST, TORCH_TESTS, "-k", selection]

    groups = ("values", "compile or patched", "not (values or compile or patched)")
    # The emulator is far slower than a GPU.
    sample = 100 if target.is_emulated else 4
    first = [
        Step("check", checks(sample, CHECKERS), quoted=_TOTALS),
        Step("pytorch", [tests(group) for group in groups], quoted=_TOTALS),
        Step("arrays", [[*PYTEST, ARRAY_TESTS]], quoted=_TOTALS),
        Step("cudnn", [[*check, "--provider=cudnn"]], quoted=_TOTALS),
    ]
    dry_run = ["--dry-run"] if target.is_emulated else []
    benchmark = Step("benchmark", [[sys.executable, "-m", "bench.gpu", *dry_run]], quoted=r"^[-#|]")
    sanitized = [
        _sanitized("memcheck", [*checks(16, 2), tests("values and bfloat16")]),
        _sanitized("racecheck", [*checks(32, 2), tests("long_rows and bfloat16")]),
        _sanitized("synccheck", checks(32, 1)),
    ]
    return [
        Stage(first, share=0.3),
        Stage([benchmark], share=0.4),  # with the GPU to itself
        Stage(sanitized, on_request=target.is_emulated),
        Stage([Step("full-check", checks(1, CHECKERS), quoted=_TOTALS)], on_request=True),
    ]


def chosen(every: Sequence[Stage], names: Sequence[str] | None) -> list[Stage]:
    """The usual stages, or else the named steps, one at a time and with all the time there is."""
    if not names:
        return [stage for stage in every if not stage.on_request]
    return [Stage([step]) for stage in every for step in stage.steps if step.name in names]


def _sanitized(tool: str, commands: Sequence[Command]) -> Step:
    # Only our own kernels are watched: their mangled names have the namespace oar::cuda.
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--kernel-name", "kns=3oar4cuda"]
    # PyTorch probes for features with CUDA calls that fail harmlessly, so API errors are not
    # reported. Oarlock checks the status of all its own calls.
    sanitizer += ["--report-api-errors=no"] if tool == "memcheck" else []
    return Step(
        tool,
        [[*sanitizer, "--error-exitcode=1", *command] for command in commands],
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # so that each tensor has its own bounds
        excuse="Device not supported",  # as in some sandboxes
    )
