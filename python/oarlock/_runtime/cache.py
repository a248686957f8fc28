"""The cache of large host buffers, which spares results and scratch memory their page faults."""

import numbers
import os
import sys

from oarlock import _core

__all__ = ["clear_cache", "get_cache_bytes", "get_cache_limit", "set_cache_limit"]


def get_cache_bytes() -> int:
    """Return the size of the freed buffers that Oarlock is keeping for later calls."""
    return _core.get_cache_bytes()


def get_cache_limit() -> int:
    """Return the most bytes that the cache may add to the process's memory."""
    return _core.get_cache_limit()


def set_cache_limit(nbytes: int) -> None:
    """Set the most bytes that the cache may add to the process's memory. 0 turns it off.

    The limit starts at OARLOCK_CACHE_LIMIT, or else at 256 MiB.

    When a host result or a call's scratch memory of 4 MiB or more is freed, the cache keeps its
    buffer for a later call. When no waiting buffer fits a result, as many bytes of them are first
    returned to the system. On Linux, waiting buffers beyond the first 32 MiB are marked
    `MADV_FREE`. They count as resident, but the system takes them back without swapping when memory
    is short. A `fork` empties the cache.

    A result keeps its own library's memory if it is larger than the limit, if that memory already
    has its pages, or while PyTorch's profiler is on. PyTorch's results use the cache only in
    releases 2.8 to 2.16, with the default CPU allocator. An `out` needs no cache.
    """
    expected = f"set_cache_limit: nbytes: expected an integer from 0 to {sys.maxsize}"
    if not isinstance(nbytes, numbers.Integral):
        raise TypeError(f"{expected}, got {type(nbytes).__name__}")
    if not 0 <= int(nbytes) <= sys.maxsize:
        raise ValueError(f"{expected}, got {nbytes}")
    _core.set_cache_limit(int(nbytes))


def clear_cache() -> None:
    """Return the freed buffers that Oarlock is keeping to the system."""
    _core.clear_cache()


if _limit := os.environ.get("OARLOCK_CACHE_LIMIT"):
    if not _limit.isdecimal():
        raise ValueError(f"OARLOCK_CACHE_LIMIT: expected a number of bytes, got {_limit!r}")
    set_cache_limit(min(int(_limit), sys.maxsize))
