"""How a failed command goes on in a new process.

A kernel that faults ruins its process's CUDA context, and every later call there fails too.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scripts.shell import Command


class Rest(NamedTuple):
    command: Command  # does the work that is left
    first_void_line: int  # from here on, the failed command's output says nothing of its own


def of_check(command: Command, output: Sequence[str]) -> Rest | None:
    """For `oarlock check`. The op after the last good one is blamed, and those after it are redone.

    That also covers a crash, and needs no list of the errors that ruin a context.
    """
    if not any(re.fullmatch(r"[\w:-]+, \w+", line) for line in output):
        return None  # it never printed its device and provider, so no op is to blame
    ops = [str(word).removeprefix("--op=") for word in command if str(word).startswith("--op=")]
    good = {found[1] for line in output if (found := re.match(r"  (\w+) +ok ", line))}
    blamed = max((i + 1 for i, op in enumerate(ops) if op in good), default=0)
    left = ops[blamed + 1 :]
    if not left:
        return None
    void = (i for i, line in enumerate(output) if line.startswith(f"  {left[0]} "))
    rest = [*_without("--op=", command), *(f"--op={op}" for op in left)]
    return Rest(rest, next(void, len(output)))


def as_asked(command: Command, output: Sequence[str]) -> Rest | None:
    """For the tests and the benchmark, which stop at a device error and say how far they got."""
    for line in output:
        if found := re.search(r"go on with (--skip=\d+)", line):
            return Rest([*_without("--skip=", command), found[1]], len(output))
    return None


def _without(prefix: str, command: Command) -> list[str]:
    return [word for word in map(str, command) if not word.startswith(prefix)]
