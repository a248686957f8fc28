"""The build in build/dev, which every command shares, and those of the variants beside it."""

import glob
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scripts import system, venv
from scripts.shell import (
    BUILD,
    JOBS,
    PYTHON_VERSION,
    ROOT,
    DevError,
    locked,
    output_of,
    say,
    stamp_matches,
)

OLDEST_TOOLS = {"cmake": (3, 24), "ninja": (1, 10)}
# Debian's name for each library, and how CMake looks for it.
LIBRARIES = {"libhwy-dev": "hwy 1.0.3", "libgtest-dev": "GTest"}
# The Debian packages of the OpenCL headers and loader, and of a driver that runs on any CPU. Each
# maps to a file that shows whether it is installed.
OPENCL = {
    "ocl-icd-opencl-dev": "/usr/lib/*/libOpenCL.so",
    "pocl-opencl-icd": "/etc/OpenCL/vendors/pocl.icd",
}


def configure() -> None:
    """Installs what the build needs and generates it, unless that has been done."""
    venv.install(["nanobind"])
    stamp = BUILD / "configured"
    with locked(BUILD / "lock"):
        if stamp_matches(stamp, " ".join(_options())) and all(map(_find, OLDEST_TOOLS)):
            return
        stamp.unlink(missing_ok=True)
        venv.install(name for name, oldest in OLDEST_TOOLS.items() if _version(name) < oldest)
        _install_system_packages()
        say(f"configuring {BUILD}")
        output_of(["cmake", "--fresh", *_options()], venv.environment())
        stamp.write_text(" ".join(_options()))


def build(*folders: str, plugins: bool = False) -> None:
    """Brings the targets of these source folders up to date, or with none given, all targets."""
    configure()
    if plugins or not folders:
        _offer_opencl(with_simulator=not folders)
    _ninja([f"{folder}/all" for folder in folders] + (["oarlock_plugins"] if plugins else []))


def build_apart(folder: Path, options: list[str], targets: list[str]) -> None:
    """Builds these targets in a folder of their own, without Python. Call `configure` first."""
    command = ["cmake", "--fresh", *_common_options(folder), *options]
    stamp = folder / "configured"
    with locked(folder / "lock"):
        if not stamp_matches(stamp, " ".join(command)):
            stamp.unlink(missing_ok=True)
            say(f"configuring {folder}")
            output_of(command, venv.environment())
            stamp.write_text(" ".join(command))
    _ninja(targets, folder)


def refresh_compile_commands() -> None:
    configure()
    _offer_opencl(with_simulator=False)
    _ninja(["build.ninja"])


def _offer_opencl(with_simulator: bool) -> None:
    """Tries to install what the OpenCL plug-in needs, at most once for each build folder."""
    missing = [package for package, file in OPENCL.items() if not glob.glob(file)]
    if with_simulator and _find("oclgrind") is None:
        missing.append("oclgrind")
    stamp = BUILD / "opencl-offered"
    with locked(BUILD / "lock"):
        offered = stamp.read_text().split() if stamp.exists() else []
        if set(missing) <= set(offered) or shutil.which("apt-get") is None:
            return
        try:
            system.install(missing)
        except DevError as error:
            say(f"going on without {' '.join(missing)}: {error}")
        else:
            output_of(["cmake", BUILD], venv.environment())  # looks again for what it lacked
        stamp.write_text(" ".join({*offered, *missing}))


def _ninja(targets: list[str], folder: Path = BUILD) -> None:
    """Shows progress and diagnostics on stderr, and nothing when there is nothing to do."""
    with (
        locked(folder / "lock"),
        subprocess.Popen(
            ["ninja", f"-j{JOBS}", *targets],
            cwd=folder,
            env=venv.environment() | {"NINJA_STATUS": "[%f/%t] "},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        ) as ninja,
    ):
        wipe = "\r\033[K" if sys.stderr.isatty() else ""
        for line in ninja.stdout or ():
            if wipe and (progress := re.match(r"\[(\d+/\d+)\] ", line)):
                print(f"{wipe}dev: building {progress[1]}", end="", file=sys.stderr, flush=True)
            elif "no work to do" not in line and "Re-checking globbed" not in line:
                print(wipe + line, end="", file=sys.stderr, flush=True)
        print(wipe, end="", file=sys.stderr, flush=True)
    if ninja.returncode != 0:
        raise DevError("the build failed")


def _common_options(folder: Path) -> list[str]:
    launcher = _find("ccache") or ""
    return [
        f"-S{ROOT}",
        f"-B{folder}",
        "-GNinja",
        "-DOARLOCK_DEVELOPER=ON",
        f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}",
    ]


def _options() -> list[str]:
    # If an earlier command has installed OpenVINO, also build the library that runs graphs on it.
    openvino = venv.VENV.glob("lib/*/site-packages/openvino/cmake")
    return [
        *_common_options(BUILD),
        "-DOARLOCK_PYTHON=ON",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        f"-DPython_EXECUTABLE={venv.PYTHON}",
        *(f"-DOpenVINO_DIR={folder}" for folder in openvino),
    ]


def _find(program: str) -> str | None:
    return shutil.which(program, path=venv.environment()["PATH"])


def _version(program: str) -> tuple[int, ...]:
    if _find(program) is None:
        return ()
    text = output_of([program, "--version"], venv.environment())
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _install_system_packages() -> None:
    if "CXX" not in os.environ and not any(map(_find, ("c++", "g++", "clang++"))):
        system.install(["g++"])
    missing = _missing_libraries()
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append(f"python{PYTHON_VERSION}-dev")
    system.install(missing)
    if missing and (too_old := _missing_libraries()):
        needs = ", ".join(LIBRARIES[name] for name in too_old)
        raise DevError(
            f"CMake still cannot find {needs}: this system's package is too old. Install a newer "
            "one, from conda-forge or from source, and name its prefix in CMAKE_PREFIX_PATH."
        )
    system.offer("ccache", "ccache")


def _missing_libraries() -> list[str]:
    """Asks CMake, so that a library installed by any means counts."""
    lines = ["cmake_minimum_required(VERSION 3.24)", "project(probe C CXX)"]
    for package, request in LIBRARIES.items():
        lines += [
            f"find_package({request} CONFIG QUIET)",
            f'message(STATUS "{package} found: ${{{request.split()[0]}_FOUND}}")',
        ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "CMakeLists.txt").write_text("\n".join(lines))
        report = output_of(["cmake", f"-S{folder}", f"-B{folder}/b", "-GNinja"], venv.environment())
    return [package for package in LIBRARIES if f"{package} found: 1" not in report]
