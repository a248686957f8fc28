"""Where things live, and how `./dev` runs other programs."""

import fcntl
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "dev"
# Downloads and caches are shared by every clone. Nothing of Oarlock itself is installed there.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "oarlock"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
JOBS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Command = Sequence[str | Path]


class DevError(Exception):
    """A failure that one message explains."""


class MissingToolError(DevError):
    """This machine cannot get something that a variant needs."""


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)


def passes(
    command: Command, env: Mapping[str, str] | None = None, log: TextIO | None = None
) -> bool:
    """Runs a check in the checkout's root. Its output is shown, or written to `log`."""
    result = subprocess.run(command, cwd=ROOT, env=env, stdout=log, stderr=log, check=False)
    return result.returncode == 0


def run(command: Command, env: Mapping[str, str] | None = None) -> None:
    """Runs a set-up step. It leaves stdin and stdout to the program that the user asked for."""
    result = subprocess.run(
        command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False
    )
    if result.returncode != 0:
        raise DevError(f"failed: {shlex.join(map(str, command))}")


def output_of(command: Command, env: Mapping[str, str] | None = None, cwd: Path = ROOT) -> str:
    """Runs a step silently and returns its stdout."""
    result = subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise DevError(f"failed: {shlex.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps two runs of `./dev` from changing the same folder at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def stamp_matches(stamp: Path, text: str) -> bool:
    return stamp.exists() and stamp.read_text() == text
