"""The core's C++ tests under other compilers, Highways, processors and sanitizers."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scripts import build, ports, system, venv
from scripts.shell import BUILD, JOBS, DevError, MissingToolError, locked, passes, say

# Maps the prefix of a CTest test's name to the program that the test runs.
PROGRAMS = {
    "unit": "oarlock_tests",
    "head": "oarlock_tests",
    "semantics": "oarlock_tests",
    "repeatability": "oarlock_tests",
    "conformance": "oarlock_tests",
    "guard_pages": "oarlock_tests",
    "old_processor": "oarlock_tests",
    "threads": "oarlock_thread_tests",
    "processor": "oarlock_processor_test",
    "matmul": "oarlock_matmul_test",
    "random_calls": "oarlock_random_calls",
    "graph": "oarlock_graph_tests",
    "plugin_host": "oarlock_plugin_tests",
    "frozen_plugin": "oarlock_compatibility_test",
    "sanitizer": "oarlock_faults",
    "fuzz": "oarlock_fuzz",
}
CORE = tuple(name for name in PROGRAMS if name not in ("sanitizer", "fuzz"))
SANITIZED = ("sanitizer", *(name for name in CORE if "processor" not in name))
# Leaves out the plug-in host tests and those that repeat a call. The rest still reach every kernel.
QUICK = ("sanitizer", "unit", "head", "matmul", "conformance", "guard_pages", "random_calls")
# These flags halve the kernels' compile time. AddressSanitizer still catches the null pointers and
# undersized objects that the disabled checks would.
QUICK_TO_COMPILE = (
    "-fsanitize-address-outline-instrumentation -fno-sanitize-address-use-after-scope "
    "-fno-sanitize=null,object-size,vptr"
)


@dataclass(frozen=True)
class Toolchain:
    c: str
    cxx: str
    packages: tuple[str, ...]  # Debian's
    processor: str = ""  # with `emulator`, makes it a cross build
    emulator: tuple[str, ...] = ()


GCC = Toolchain("cc", "c++", ("g++",))
CLANG = Toolchain("clang", "clang++", ("clang", "libclang-rt-dev"))
# The first Opteron has SSE2 and nothing later. A Raspberry Pi 4 has the Cortex-A72.
OPTERON = Toolchain("cc", "c++", ("qemu-user",), "x86_64", ("qemu-x86_64", "-cpu", "Opteron_G1"))
CORTEX = Toolchain(
    "aarch64-linux-gnu-gcc",
    "aarch64-linux-gnu-g++",
    ("g++-aarch64-linux-gnu", "qemu-user"),
    "aarch64",
    ("qemu-aarch64", "-cpu", "cortex-a72", "-L", "/usr/aarch64-linux-gnu"),
)


@dataclass(frozen=True)
class Variant:
    toolchain: Toolchain
    tests: tuple[str, ...] = CORE
    sanitizers: str = ""
    newest_highway: bool = False
    providers: str = ""  # those that the library must offer; only the first is tested
    # For each op and dtype, run one in this many of the conformance and guard_pages cases.
    one_in: int = 1
    flags: str = ""


VARIANTS = {
    "asan-quick": Variant(CLANG, QUICK, "address,undefined", one_in=8),
    "asan": Variant(CLANG, SANITIZED, "address,undefined"),
    "fuzz": Variant(CLANG, ("fuzz",), "address,undefined"),
    "tsan": Variant(CLANG, ("sanitizer", "threads"), "thread"),
    "clang": Variant(CLANG),
    "highway": Variant(GCC, newest_highway=True),
    "sse2": Variant(OPTERON, providers="baseline", one_in=8),
    "aarch64": Variant(CORTEX, providers="neon baseline", one_in=8),
    "aarch64-highway": Variant(CORTEX, newest_highway=True, providers="neon baseline", one_in=8),
    # As on Apple Silicon, where a long double is only a double.
    "narrow": Variant(GCC, ("unit", "head", "conformance"), flags="-DOAR_NARROW_REFERENCE"),
}
PORTS = {"windows": ports.check_windows, "macos": ports.check_macos}
NAMES = (*VARIANTS, *PORTS)
IN_EVERY_RUN = ("asan-quick",)


def offer(full: bool) -> dict[str, bool]:
    """Runs the variants that this machine can, and returns whether each passed."""
    results = {}
    for name in NAMES:
        if (name in IN_EVERY_RUN) != full:
            try:
                results[name] = _check(name)
            except MissingToolError as error:
                say(f"LEFT OUT  {name}: {error}")
            except DevError as error:
                say(f"{name}: {error}")
                results[name] = False
    return results


def check_named(names: list[str]) -> dict[str, bool]:
    """Runs the named variants. Unlike in `offer`, a missing tool is an error."""
    if unknown := [name for name in names if name not in NAMES]:
        raise DevError(f"expected a variant ({', '.join(NAMES)}), got {unknown[0]}")
    return {name: _check(name) for name in names}


def _check(name: str) -> bool:
    say(f"the variant {name}")
    build.configure()
    if name in PORTS:
        return PORTS[name]()
    variant = VARIANTS[name]
    _provide(variant)
    # Variants with the same sanitizers differ only in what they run.
    folder = BUILD.with_name(variant.sanitizers.replace(",", "-") or name)
    build.build_apart(folder, _options(variant), sorted({PROGRAMS[t] for t in variant.tests}))

    env = venv.environment() | {
        "OARLOCK_TEST_ONE_IN": str(variant.one_in),
        "ASAN_OPTIONS": "allocator_may_return_null=1",  # a test asks for more than there is
        "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
        "TSAN_OPTIONS": "die_after_fork=0",
    }
    for inherited in ("OARLOCK_CPU_ISA", "OARLOCK_PLUGINS", "OARLOCK_TEST_ISA"):
        env.pop(inherited, None)
    if variant.sanitizers:  # all providers of such a build are the same code
        env["OARLOCK_TEST_ISA"] = _sanitized_isa(variant)
    if variant.providers:
        env["EXPECTED_PROVIDERS"] = variant.providers
        env["OARLOCK_TEST_ISA"] = variant.providers.split()[0]
    ctest = ["ctest", "--test-dir", str(folder), "--output-on-failure", "--no-tests=error"]
    if "OARLOCK_TEST_ISA" in env:  # with one provider chosen, these tests would have no cases
        ctest += ["--exclude-regex", "^conformance_of_reference"]
    return passes([*ctest, f"-j{JOBS}", "-R", f"^({'|'.join(variant.tests)})"], env)


def _options(variant: Variant) -> list[str]:
    toolchain = variant.toolchain
    options = {
        "CMAKE_C_COMPILER": toolchain.c,
        "CMAKE_CXX_COMPILER": toolchain.cxx,
        "OARLOCK_CUDA": "OFF",
        "OARLOCK_OPENCL": "OFF",
        "hwy_DIR": str(system.newest_highway()) if variant.newest_highway else _usual_highway(),
    }
    if variant.flags:
        options["CMAKE_CXX_FLAGS"] = variant.flags
    if toolchain.emulator:
        options["CMAKE_SYSTEM_NAME"] = "Linux"
        options["CMAKE_SYSTEM_PROCESSOR"] = toolchain.processor
        options["CMAKE_CROSSCOMPILING_EMULATOR"] = ";".join(toolchain.emulator)
    if toolchain is CORTEX:
        options["OARLOCK_GTEST_SOURCE"] = "/usr/src/googletest"
    if variant.sanitizers:
        # Sanitized kernels are slow to compile, so there is one instruction set.
        flags = f"-fsanitize={variant.sanitizers} -gline-tables-only"
        flags += f" {QUICK_TO_COMPILE}" * ("address" in variant.sanitizers)
        isa = _sanitized_isa(variant)
        flags += f" -DHWY_COMPILE_ONLY_{'SCALAR' if isa == 'baseline' else 'STATIC'}"
        flags += " -march=x86-64-v3" * (isa == "avx2")
        options["CMAKE_C_FLAGS"] = options["CMAKE_CXX_FLAGS"] = flags
        options["CMAKE_CXX_FLAGS_RELEASE"] = "-O1"
        options["OARLOCK_FUZZ"] = "ON" if "address" in variant.sanitizers else "OFF"
    return [f"-D{key}={value}" for key, value in options.items()]


def _provide(variant: Variant) -> None:
    toolchain = variant.toolchain
    if toolchain.emulator and platform.machine() != "x86_64":
        raise MissingToolError("it is built on x86-64")
    if not _works(variant):
        try:
            system.install(toolchain.packages)
        except DevError as error:
            raise MissingToolError(str(error)) from error
        if not _works(variant):
            raise MissingToolError(f"{toolchain.cxx} cannot build a program for it that runs here")
    if toolchain is CORTEX and not Path("/usr/src/googletest").exists():
        raise MissingToolError("it needs GoogleTest's source in /usr/src/googletest")


def _works(variant: Variant) -> bool:
    """Whether a trivial program builds and runs. Sanitizers fail on some Linux kernels."""
    program = BUILD.with_name("probe")
    command = [variant.toolchain.cxx, "-std=c++20", "-xc++", "-", "-o", str(program)]
    command += [f"-fsanitize={variant.sanitizers}"] if variant.sanitizers else []
    try:
        with locked(program.with_suffix(".lock")):
            subprocess.run(command, input=b"int main() {}", capture_output=True, check=True)
            subprocess.run([*variant.toolchain.emulator, program], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return True


def _sanitized_isa(variant: Variant) -> str:
    if variant.sanitizers == "thread":
        return "baseline"  # ThreadSanitizer ignores accesses of more than 16 bytes
    if platform.machine() == "aarch64":
        return "neon"
    flags = Path("/proc/cpuinfo").read_text().split()
    return "avx2" if {"avx2", "fma", "f16c", "bmi2", "movbe"} <= set(flags) else "baseline"


def _usual_highway() -> str:
    """Returns the main build's Highway. We use only its headers, so it suits any processor."""
    return re.findall(r"^hwy_DIR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[0] or ""
