"""The virtual environment, which grows as commands need more."""

import importlib.util
import os
import sys
from collections.abc import Iterable

from scripts import system
from scripts.shell import BUILD, CACHE, PYTHON_VERSION, ROOT, locked, run, say, stamp_matches

VENV = CACHE / f"venv-{PYTHON_VERSION}"
BIN = VENV / "bin"
PYTHON = BIN / "python"
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"

# What each kind of work imports or runs. constraints.txt has the versions.
DEMO = ("numpy", "webencodings", "torch", "transformers")
FRAMEWORKS = (*DEMO, "paddlepaddle")
# Trainer needs accelerate, peft makes LoRA models, and PyTorch's own samples need expecttest.
# The benchmarks, which the tests also run, print their tables with tabulate.
TESTERS = ("pytest", "accelerate", "peft", "expecttest", "hypothesis", "scikit-learn", "tabulate")
# What graphs are lowered to. Install these before a build, which looks for OpenVINO.
ENGINES = ("onnx", "onnxruntime", "openvino")
PEERS = (*ENGINES, "matplotlib", "tabulate")
LINTERS = ("clang-format", "clang-tidy", "ruff", "mypy", "types-tabulate", "types-webencodings")


def install(packages: Iterable[str]) -> None:
    """Installs those of `packages` that have not been installed under today's constraints."""
    with locked(CACHE / f"{VENV.name}.lock"):
        stamps = VENV / "installed"
        if not (PYTHON.exists() and stamps.exists()):
            _create()
            stamps.mkdir(exist_ok=True)
        pins = CONSTRAINTS.read_text()
        missing = [name for name in packages if not stamp_matches(stamps / name, pins)]
        if not missing:
            return
        size = " (PyTorch is several GB)" if "torch" in missing else ""
        say(f"installing into {VENV}: {' '.join(missing)}{size}")
        pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        run([*pip, "--constraint", CONSTRAINTS, *missing], env=_isolated())
        for name in missing:
            (stamps / name).write_text(pins)


def environment() -> dict[str, str]:
    """The variables under which programs find the environment, and this checkout's build."""
    env = _isolated()
    env["VIRTUAL_ENV"] = str(VENV)
    env["PATH"] = os.pathsep.join([str(BIN), env.get("PATH", os.defpath)])
    paths = [str(BUILD / "python" / "site"), os.environ.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # With paths made relative, clones share their compiled objects.
    env["CCACHE_BASEDIR"] = str(ROOT)
    env["CCACHE_NOHASHDIR"] = "1"
    return env


def _isolated() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "PYTHONPATH")}


def _create() -> None:
    if importlib.util.find_spec("ensurepip") is None:
        system.install([f"python{PYTHON_VERSION}-venv"])
    say(f"creating {VENV}")
    # A link to a Python that has since been removed cannot be mended in place.
    clear = ["--clear"] if PYTHON.is_symlink() and not PYTHON.exists() else []
    run([sys.executable, "-m", "venv", *clear, VENV])
