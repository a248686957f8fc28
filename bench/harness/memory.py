"""A call's peak memory as the operating system counts it, whichever allocator it came from."""

import ctypes
import re
from pathlib import Path

import oarlock
from bench.harness.case import Call


def scratch_bytes(call: Call) -> int | None:
    """How far resident memory rose beyond the call's results, or None where Linux won't tell."""
    oarlock.clear_cache()
    try:
        ctypes.CDLL(None).malloc_trim(0)  # else the call could hide in memory freed earlier
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        call()
        return None
    before = _status_bytes("VmRSS")
    results = call()
    return max(0, _status_bytes("VmHWM") - before - sum(result.nbytes for result in results))


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
