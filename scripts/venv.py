"""The virtual environment, which grows as commands need more, and a second for old frameworks."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from scripts import system
from scripts.shell import BUILD, CACHE, PYTHON_VERSION, ROOT, locked, run, say, stamp_matches

VENV = CACHE / f"venv-{PYTHON_VERSION}"
BIN = VENV / "bin"
PYTHON = BIN / "python"
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"
OLDEST_VENV = CACHE / f"venv-{PYTHON_VERSION}-oldest"
OLDEST_CONSTRAINTS = ROOT / "scripts" / "constraints-oldest.txt"

# What each kind of work imports or runs. constraints.txt has the versions.
DEMO = ("numpy", "webencodings", "torch", "transformers")
FRAMEWORKS = (*DEMO, "paddlepaddle")
# Trainer needs accelerate, peft makes LoRA models, and PyTorch's own samples need expecttest.
# The benchmarks, which the tests also run, print their tables with tabulate. torch.onnx.export
# needs onnxscript, and its files run on onnxruntime.
TESTERS = (
    *("pytest", "accelerate", "peft", "expecttest", "hypothesis", "scikit-learn", "tabulate"),
    *("onnxscript", "onnxruntime"),
)
# The release of TRL that is tested has dropped Python 3.10. There its tests are skipped.
TRL = ("trl", "datasets") if sys.version_info >= (3, 11) else ()
# The runtimes that graphs can run on. Install these before a build, which looks for OpenVINO.
ENGINES = ("onnx", "onnxruntime", "openvino")
PEERS = (*ENGINES, "matplotlib", "tabulate")
# mkdocstrings formats the signatures of the API reference with ruff.
DOCS = ("mkdocs", "mkdocs-material", "mkdocstrings-python", "ruff")
# A fused head that the benchmarks compare with. It imports Triton, which only Linux has.
CUT_CROSS_ENTROPY = ("cut-cross-entropy",)
LINTERS = ("clang-format", "clang-tidy", "ruff", "mypy", "types-tabulate", "types-webencodings")


def install(packages: Iterable[str]) -> None:
    """Installs those of `packages` that have not been installed under today's constraints."""
    _install(VENV, packages, CONSTRAINTS.read_text())


def install_oldest() -> None:
    """Fills the second environment, which has the oldest frameworks that the package accepts."""
    oldest = OLDEST_CONSTRAINTS.read_text()
    replaced = tuple(re.findall(r"^[\w-]+==", oldest, re.MULTILINE))
    lines = CONSTRAINTS.read_text().splitlines(keepends=True)
    pins = "".join(line for line in lines if not line.startswith(replaced)) + oldest
    _install(OLDEST_VENV, [*FRAMEWORKS, *TESTERS, *TRL, "onnx"], pins)


def environment(folder: Path = VENV) -> dict[str, str]:
    """The variables under which programs find the environment, and this checkout's build."""
    env = _isolated()
    env["VIRTUAL_ENV"] = str(folder)
    env["PATH"] = os.pathsep.join([str(folder / "bin"), env.get("PATH", os.defpath)])
    paths = [str(BUILD / "python" / "site"), os.environ.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # These make ccache ignore where the checkout is, so that clones share their compiled objects.
    env["CCACHE_BASEDIR"] = str(ROOT)
    env["CCACHE_NOHASHDIR"] = "1"
    env.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL reports each trainer that is made
    return env


def _isolated() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "PYTHONPATH")}


def _install(folder: Path, packages: Iterable[str], pins: str) -> None:
    python, stamps = folder / "bin" / "python", folder / "installed"
    with locked(CACHE / f"{folder.name}.lock"):
        if not (python.exists() and stamps.exists()):
            _create(folder)
            stamps.mkdir(exist_ok=True)
        missing = [name for name in packages if not stamp_matches(stamps / name, pins)]
        if not missing:
            return
        size = " (PyTorch is several GB)" if "torch" in missing else ""
        say(f"installing into {folder}: {' '.join(missing)}{size}")
        constraints = folder / "constraints.txt"
        constraints.write_text(pins)
        pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        run([*pip, "--constraint", constraints, *missing], env=_isolated())
        for name in missing:
            (stamps / name).write_text(pins)


def _create(folder: Path) -> None:
    if importlib.util.find_spec("ensurepip") is None:
        system.install([f"python{PYTHON_VERSION}-venv"])
    say(f"creating {folder}")
    # A link to a Python that has since been removed cannot be mended in place.
    python = folder / "bin" / "python"
    clear = ["--clear"] if python.is_symlink() and not python.exists() else []
    run([sys.executable, "-m", "venv", *clear, folder])
