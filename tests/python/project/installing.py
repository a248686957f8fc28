"""What the tests of installing share."""

import os
import shutil
import subprocess
from pathlib import Path

from oarlock import _core

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build" / "dev"
PROVIDERS = next(device.providers for device in _core.devices() if device.name == "cpu")
LOSS = "0.407606"  # of the logits [0, 1, 2] and the label 2


def configured(name):
    """A variable of the developer's build."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(f"{name}:"))


# With these, and a folder as deep as BUILD, ccache has the core's objects already.
CACHED = ["-GNinja", "-DOARLOCK_DEVELOPER_FLAGS=ON"]
CACHED += [f"-DCMAKE_CXX_COMPILER={configured('CMAKE_CXX_COMPILER')}"]
if shutil.which("ccache"):
    CACHED += [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX")]
NO_PLUGINS = {"OARLOCK_CUDA": "OFF", "OARLOCK_OPENCL": "OFF"}


def run(*command, fails=False, cwd=None, **variables):
    """Returns the output of a command that cannot import this checkout's build."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"CCACHE_NOHASHDIR": "1"} | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr if fails else done.stdout


def copy_sources(folder):
    """The checkout as it stands, with none of its builds."""
    ignored = shutil.ignore_patterns(
        ".git", "build", "dist", "__pycache__", ".*cache", ".hypothesis"
    )
    return shutil.copytree(ROOT, folder / "source", ignore=ignored)


def exports(library):
    which = "--extern-only" if library.suffix == ".a" else "--dynamic"
    lines = run("nm", which, "--defined-only", "--portability", library).splitlines()
    return {line.split()[0] for line in lines if not line.endswith(":")}


def needs(library):
    lines = run("readelf", "--dynamic", library).splitlines()
    names = {line.split("[")[1].rstrip("]") for line in lines if "(NEEDED)" in line}
    runtimes = (
        "ld-linux",
        "libc.",
        "libdl.",
        "libgcc_s.",
        "libm.",
        "libpthread.",
        "librt.",
        "libstdc++.",
    )
    return {name for name in names if not name.startswith(runtimes)}
