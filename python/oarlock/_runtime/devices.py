"""Plug-ins, and device memory for callers without a framework."""

import functools
import os

from oarlock import _core
from oarlock._errors import ArgumentTypeError
from oarlock._runtime.array import Array, wrap_device_tensor
from oarlock._runtime.call import ArrayLike

__all__ = ["load_plugin", "synchronize", "to_device"]


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Add the devices of a shared library written against <oarlock/plugin.h>.

    Without this call, Oarlock looks for plug-ins when a device is first missing, so a program that
    stays on the host loads none. It takes the files in OARLOCK_PLUGINS first, and then each
    `liboarlock_device_NAME.so` in the folder `oarlock-plugins` beside the library. A device's name
    goes to the first plug-in that claims it.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"load_plugin: path: expected a file's path, got {path!r}")
    _core.load_plugin(os.fsencode(path))
    has_back_end.cache_clear()


@functools.cache
def has_back_end(memory_type: int) -> bool:
    """Tell whether a device that can run takes memory of this DLPack device type."""
    return any(d.memory_type == memory_type and not d.unavailable for d in _core.devices())


def to_device(array: ArrayLike, device: str) -> Array:
    """Return a contiguous copy on a device such as "opencl", "cuda:1" or "cpu".

    Ops on such arrays run there, and return arrays there. `.numpy()` brings one back.

    Such ops use the device's default stream. Each result and workspace is allocated anew, which on
    some devices waits for earlier work. `out` avoids the first allocation.
    """
    _check_name("to_device", device)
    return wrap_device_tensor(_core.to_device(array, device))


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
