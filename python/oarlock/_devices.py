"""Plug-ins, and device memory for callers without a framework."""

import os

from oarlock import _array, _core
from oarlock._call import ArrayLike
from oarlock._errors import ArgumentTypeError


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Add the devices of a shared library written against <oarlock/plugin.h>."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"load_plugin: path: expected a file's path, got {path!r}")
    _core.load_plugin(os.fsencode(path))


def to_device(array: ArrayLike, device: str) -> _array.Array:
    """Return a contiguous copy on a device such as "opencl", "cuda:1" or "cpu".

    Ops on such arrays run there, and return arrays there. `.numpy()` brings one back.
    """
    _check_name("to_device", device)
    return _array.wrap_device_tensor(_core.to_device(array, device))


def synchronize(device: str | None = None) -> None:
    """Wait for all work on a device, or by default on each one that Oarlock has used.

    Raises if a kernel has met a bad value, such as a label, that has not been reported yet.
    """
    if device is not None:
        _check_name("synchronize", device)
    _core.synchronize(device)


def _check_name(function: str, device: object) -> None:
    if not isinstance(device, str):
        raise ArgumentTypeError(f"{function}: device: expected a name, got {device!r}")
