"""Runs Oarlock from this checkout. Each command sets up what it needs, once.

  ./dev demo           fine-tunes a language model and generates, stock beside patched
  ./dev test [--full]  the tests; --full adds the slow, exhaustive ones
  ./dev test oldest    the front ends' tests, on the oldest PyTorch, Transformers and Paddle
  ./dev test VARIANT   the C++ tests under another compiler, processor or sanitizer: docs/testing.md
  ./dev lint [--fix]   generated files, formatting, clang-tidy, ruff and mypy
  ./dev generate       writes the API from the ops' declarations: docs/architecture.md
  ./dev docs           builds the manual and the API reference as a site, in build/site
  ./dev bench [ARGS]   speed beside the peers; see ./dev bench --help
  ./dev gpu [ARGS]     on a GPU, offline: build, check and time CUDA; see ./dev gpu --help
  ./dev python ARGS    Python, with this checkout's build importable

Missing system packages come from apt. The rest goes into a virtual environment under
${XDG_CACHE_HOME:-~/.cache}/oarlock, which all clones share. `./dev gpu` alone installs nothing, and
uses the Python that runs it.
"""

import os
import sys
from typing import NoReturn

from scripts import build, venv
from scripts.docs import docs
from scripts.generate import generate
from scripts.gpu import gpu
from scripts.lint import lint
from scripts.shell import ROOT, DevError, passes, say
from scripts.test import test, test_named


def main(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except DevError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: list[str]) -> int:
    match arguments:
        case ["demo", *rest]:
            build.build("python")
            venv.install(venv.DEMO)
            _become_python([str(ROOT / "examples" / "demo.py"), *rest])
        case ["test"] | ["test", "--full"]:
            return _summarise(test(full="--full" in arguments))
        case ["test", *names] if not any(name.startswith("-") for name in names):
            return _summarise(test_named(names))
        case ["lint"] | ["lint", "--fix"]:
            return _summarise(lint(fix="--fix" in arguments))
        case ["generate"]:
            generate(write=True)
            return 0
        case ["docs"]:
            return 0 if docs() else 1
        case ["bench", "-h" | "--help"]:  # needs no build, which can take ten minutes
            return 0 if passes([sys.executable, "-m", *arguments]) else 1
        case ["bench", *rest]:
            venv.install(venv.ENGINES)
            build.build("python", "bench", plugins=True)
            venv.install([*venv.FRAMEWORKS, *venv.PEERS, *venv.TRL, *venv.CUT_CROSS_ENTROPY])
            os.chdir(ROOT)
            _become_python(["-m", "bench", *rest])
        case ["gpu", *rest]:
            return gpu(rest)
        case ["python", *rest]:
            venv.install(venv.ENGINES)
            build.build("python", plugins=True)
            venv.install([*venv.FRAMEWORKS, *venv.TESTERS, *venv.TRL])
            _become_python(rest)
        case [] | ["help"] | [*_, "-h" | "--help"]:
            print(__doc__, end="")
            return 0
        case _:
            say(f"expected one of the commands below, got `{' '.join(arguments)}`")
            print(f"\n{__doc__}", end="", file=sys.stderr)
            return 2


def _become_python(arguments: list[str]) -> NoReturn:
    os.execve(venv.PYTHON, [str(venv.PYTHON), *arguments], venv.environment())


def _summarise(results: dict[str, bool]) -> int:
    for name, passed in results.items():
        say(f"{'passed' if passed else 'FAILED'}  {name}")
    return 0 if all(results.values()) else 1
