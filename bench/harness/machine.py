"""What a run was measured on."""

import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import torch

from oarlock import _core

PACKAGES = {
    "PyTorch": "torch",
    "Transformers": "transformers",
    "ONNX Runtime": "onnxruntime",
    "OpenVINO": "openvino",
    "Paddle": "paddlepaddle",
}


def inductor_vectors() -> str:
    """The instruction set of `torch.compile`'s code, which can fall back to scalars silently."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    isa = pick_vec_isa()
    if not isa:
        raise SystemExit(
            "bench: torch.compile would make scalar code here, which is no fair peer. Check that "
            "g++ can build against this PyTorch, and that ATEN_CPU_CAPABILITY is not set."
        )
    return str(isa)


def instruction_set() -> str:
    return next(device.providers[0] for device in _core.devices() if device.name == "cpu")


def describe(with_peers: bool) -> list[str]:
    processor = _find(r"model name\s*: (.*)", "/proc/cpuinfo") or platform.machine()
    pages = _find(r"\[(\w+)\]", "/sys/kernel/mm/transparent_hugepage/enabled") or "none"
    kernels = " and ".join(filter(None, [instruction_set(), _core.bfloat16_kernel()]))
    lines = [
        f"{processor}, {torch.get_num_threads()} threads, with the {kernels} kernels",
        f"Oarlock at commit {commit()}, Python {platform.python_version()}, "
        f"transparent huge pages: {pages}",
    ]
    if with_peers:
        versions = ", ".join(f"{name} {version(package)}" for name, package in PACKAGES.items())
        lines.append(f"{versions}; torch.compile on {inductor_vectors()}")
    return lines


def why_unavailable(device: str) -> str:
    """Empty if the device can be used."""
    return next(known.unavailable for known in _core.devices() if known.name == device) or ""


def _find(pattern: str, file: str) -> str | None:
    match = re.search(pattern, Path(file).read_text()) if Path(file).exists() else None
    return match[1] if match else None


def commit() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
