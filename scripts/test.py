"""`./dev test`: the C++ and Python tests, on every instruction set that this machine can run."""

import platform
import re
from concurrent.futures import ThreadPoolExecutor

from scripts import build, system, variants, venv
from scripts.shell import BUILD, JOBS, ROOT, DevError, output_of, passes, say

# Best first. The first is the default, which the whole suite has already run on.
LIST_INSTRUCTION_SETS = """
import oarlock._core as core
print(*next(device.providers for device in core.devices() if device.name == "cpu"))
"""
USES_A_FRONT_END = re.compile(
    r"(import|from) oarlock\.(torch|transformers|paddle)\b|import \w+_checks"
)


def test(full: bool) -> dict[str, bool]:
    """Returns whether each part passed."""
    if platform.machine() == "x86_64":
        system.offer("qemu-x86_64", "qemu-user")  # stands in for a processor without AVX2
    if full:
        system.offer("espeak-ng", "espeak-ng")  # speaks to a real CTC model
    system.offer("pkg-config", "pkgconf")
    venv.install(venv.ENGINES)
    build.build()
    venv.install([*venv.FRAMEWORKS, *venv.TESTERS, *venv.TRL, *venv.DOCS])
    env = venv.environment()
    env.pop("OARLOCK_CPU_ISA", None)
    results = _side_by_side(full, env)
    if full:
        results["oldest"] = _pytest_on_oldest()
    return results | variants.offer(full)


def test_named(names: list[str]) -> dict[str, bool]:
    """Each name is a variant's, or "oldest"."""
    results = variants.check_named([name for name in names if name != "oldest"])
    if "oldest" in names:
        build.build("python", plugins=True)
        results["oldest"] = _pytest_on_oldest()
    return results


def _pytest_on_oldest() -> bool:
    say("the front ends' tests, on the oldest frameworks")
    try:
        venv.install_oldest()
    except DevError as error:
        say(f"oldest: {error}")
        return False
    env = venv.environment(venv.OLDEST_VENV)
    env.pop("OARLOCK_CPU_ISA", None)
    files = sorted(ROOT.glob("tests/python/**/test_*.py"))
    chosen = [file for file in files if USES_A_FRONT_END.search(file.read_text())]
    python = venv.OLDEST_VENV / "bin" / "python"
    pytest = [str(python), "-m", "pytest", "--quiet", "-m"]
    # The slow tests of compiling a patched model depend most on PyTorch's private parts.
    compiling = [file for file in chosen if file.name == "test_patch_wrappers.py"]
    results = [
        passes([*pytest, "not full", *chosen], env),
        passes([*pytest, "full", *compiling], env),
    ]
    return all(results)


def _side_by_side(full: bool, env: dict[str, str]) -> dict[str, bool]:
    """The Python suite takes longest and uses one core, so the other tests run beside it."""
    env = env | {"OMP_WAIT_POLICY": "PASSIVE"}  # a pool that spins would waste the other cores
    best, *others = output_of([venv.PYTHON, "-c", LIST_INSTRUCTION_SETS], env).split()
    ctest = ["ctest", "--test-dir", str(BUILD), "--output-on-failure", "--no-tests=error"]
    ctest += [f"-j{JOBS}", *([] if full else ["--label-exclude", "^full$"])]
    pytest = [str(venv.PYTHON), "-m", "pytest", "--quiet", "tests/python", "-m"]
    beside = {"ctest": (ctest, env)}
    for isa in others:
        markers = "kernels" if full else "kernels and not full"
        beside[f"pytest on {isa}"] = ([*pytest, markers], env | {"OARLOCK_CPU_ISA": isa})

    say(f"Python tests on {best}. These run beside them, and report last: {', '.join(beside)}")
    log = BUILD / "beside.log"
    with log.open("w") as file:
        lane = ThreadPoolExecutor(max_workers=1)
        try:
            queued = {
                name: lane.submit(passes, ["nice", *command], its_env, file)
                for name, (command, its_env) in beside.items()
            }
            whole = passes([*pytest, "full or not full" if full else "not full"], env)
            results = {name: future.result() for name, future in queued.items()}
        finally:
            lane.shutdown(cancel_futures=True)  # after Ctrl-C, nothing more starts
    print(log.read_text(errors="replace"), end="", flush=True)
    return {f"pytest on {best}": whole, **results}
