"""The variants for other systems. Windows runs under Wine, and macOS is only built."""

import shlex
import shutil
from pathlib import Path

from scripts import build, system, venv
from scripts.shell import (
    BUILD,
    CACHE,
    JOBS,
    PYTHON_VERSION,
    ROOT,
    DevError,
    MissingToolError,
    output_of,
    passes,
    run,
    say,
    stamp_matches,
)

MINGW = "x86_64-w64-mingw32"
GOOGLETEST = Path("/usr/src/googletest")
# The long sweeps of inputs, which add little here to the conformance tests.
NOT_ON_WINDOWS = "^(accuracy|conformance_of_reference)"
MACOS = "aarch64-macos.14.0"


def check_windows() -> bool:
    """Builds with MinGW, then runs the C++ tests, the examples and the Python module under Wine."""
    if not (shutil.which(f"{MINGW}-g++-posix") and shutil.which("wine") and GOOGLETEST.exists()):
        try:
            system.install(["g++-mingw-w64-x86-64-posix", "wine", "wine64", "googletest"])
        except DevError as error:
            raise MissingToolError(str(error)) from error
    python = _windows_python()
    # Wine runs on this processor, so kernels that it cannot run would only slow the build.
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text().split()
    folder = _build(
        "windows",
        ["all"],
        CMAKE_SYSTEM_NAME="Windows",
        CMAKE_SYSTEM_PROCESSOR="AMD64",
        CMAKE_C_COMPILER=f"{MINGW}-gcc-posix",
        CMAKE_CXX_COMPILER=f"{MINGW}-g++-posix",
        CMAKE_CXX_FLAGS="" if has_avx512 else "-DOAR_X86_TARGETS=HWY_AVX2",
        CMAKE_CROSSCOMPILING_EMULATOR="wine",
        OARLOCK_GTEST_SOURCE=GOOGLETEST,
        Python_INCLUDE_DIR=python / "include",
        Python_LIBRARY=python / "libs" / f"python{PYTHON_VERSION.replace('.', '')}.lib",
        Python_SABI_LIBRARY=python / "libs" / "python3.lib",
        NB_SUFFIX=".pyd",
        NB_SUFFIX_S=".pyd",
    )

    env = {k: v for k, v in venv.environment().items() if not k.startswith("OARLOCK_")} | {
        "WINEPREFIX": str(CACHE / "wine"),
        "WINEDEBUG": "-all",
        # The first three keep Wine from offering to download .NET and a browser, and from debugging
        # a crash. The last prefers the C runtime beside Python, since NumPy fails on Wine 8's.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
        "WINEPATH": str(python / "Library" / "bin"),
        "PYTHONPATH": str(folder / "python" / "site"),
        "OARLOCK_TEST_ONE_IN": "8",
    }
    run(["wineboot", "--init"], env)
    ctest = ["ctest", "--test-dir", str(folder), "--output-on-failure", "--no-tests=error"]
    results = [
        passes([*ctest, f"-j{JOBS}", "--exclude-regex", NOT_ON_WINDOWS], env),
        _passes_in_python(python, env),
    ]
    return all(results)


def _passes_in_python(prefix: Path, env: dict[str, str]) -> bool:
    # Its output goes through pipes, since under Wine Python cannot start with a file there.
    script = ROOT / "tests" / "ports" / "check_module.py"
    try:
        print(output_of(["wine", prefix / "python.exe", script], env), end="", flush=True)
    except DevError as error:
        say(str(error))
        return False
    return True


def check_macos() -> bool:
    """Compiles and links the library and the Python module for Apple Silicon."""
    venv.install(["ziglang"])
    python = system.from_conda_forge(f"python={PYTHON_VERSION}", "osx-arm64")
    _build(
        "macos",
        ["oarlock", "_core"],
        CMAKE_SYSTEM_NAME="Darwin",
        CMAKE_SYSTEM_PROCESSOR="arm64",
        CMAKE_C_COMPILER=_zig_tool("cc", "-target", MACOS),
        CMAKE_CXX_COMPILER=_zig_tool("c++", "-target", MACOS),
        CMAKE_CXX_FLAGS_RELEASE="-O0",  # nothing will run, and optimising is most of the time
        CMAKE_AR=_zig_tool("ar"),
        CMAKE_RANLIB=_zig_tool("ranlib"),
        CMAKE_CXX_LINKER_LAUNCHER=ROOT / "scripts" / "link_with_zig.sh",
        CMAKE_MODULE_LINKER_FLAGS=python / "lib" / f"libpython{PYTHON_VERSION}.dylib",
        OARLOCK_DEVELOPER="OFF",
        OARLOCK_DEVELOPER_FLAGS="ON",  # so that ccache works
        Python_INCLUDE_DIR=python / "include" / f"python{PYTHON_VERSION}",
        NB_SUFFIX=".so",
        NB_SUFFIX_S=".so",
    )
    return True


def _build(name: str, targets: list[str], **options: str | Path) -> Path:
    folder = BUILD.with_name(name)
    options |= {
        "OARLOCK_CUDA": "OFF",
        "OARLOCK_PYTHON": "ON",
        "Python_EXECUTABLE": venv.PYTHON,
        "hwy_DIR": system.newest_highway(),
    }
    build.build_apart(folder, [f"-D{key}={value}" for key, value in options.items()], targets)
    return folder


def _windows_python() -> Path:
    """Returns the prefix of a Python for Windows that has the package's dependencies."""
    prefix = system.from_conda_forge(f"python={PYTHON_VERSION}", "win-64")
    packages = prefix / "Lib" / "site-packages"
    if not (packages / "numpy").exists():
        pip = [str(venv.PYTHON), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        pip += ["--platform", "win_amd64", "--only-binary", ":all:", "--target", str(packages)]
        run([*pip, "--constraint", venv.CONSTRAINTS, "numpy", "webencodings"])
    return prefix


def _zig_tool(name: str, *arguments: str) -> Path:
    """Returns a script that runs a command of Zig, since CMake wants one file for each tool."""
    zig = next(venv.VENV.glob("lib/*/site-packages/ziglang/zig"))
    script = CACHE / f"zig-{output_of([zig, 'version']).strip()}" / f"zig-{name}"
    text = f'#!/bin/sh\nexec {shlex.join([str(zig), name, *arguments])} "$@"\n'
    if not stamp_matches(script, text):  # ccache would take a rewritten one for a new compiler
        script.parent.mkdir(exist_ok=True)
        script.write_text(text)
        script.chmod(0o755)
    return script
