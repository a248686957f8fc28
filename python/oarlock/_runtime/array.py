"""The result for callers whose own kind of array we cannot make, and for those without one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock import _core

__all__ = ["Array"]

_HOST = (1, 0)
_CUDA = 2


class Array:
    """An op's result, or a copy from `to_device`. Pass it to any `from_dlpack`, or to an op."""

    __module__ = "oarlock"
    __slots__ = ("_dtype", "_storage")

    _dtype: str
    _storage: "NDArray[Any] | _core.DeviceTensor"  # uint16 for bfloat16, which NumPy lacks

    def __init__(self) -> None:
        raise TypeError("an oarlock.Array is made by an op or by to_device, not by the class")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._storage.shape

    @property
    def dtype(self) -> str:
        """The element type's name, such as "float32"."""
        return self._dtype

    @property
    def device(self) -> str:
        """Where the memory is, such as "cpu" or "opencl:0"."""
        return "cpu" if isinstance(self._storage, np.ndarray) else self._storage.device

    def numpy(self) -> NDArray[Any]:
        """Return a NumPy view of host memory, or a copy of a device's once its work is done.

        bfloat16 gives an exact float32 copy.
        """
        stored = self._on_host()
        if self._dtype != "bfloat16":
            return stored.view()
        bits = stored.astype(np.uint32)
        bits <<= np.uint32(16)
        return bits.view(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        converts = self._dtype == "bfloat16" or (dtype is not None and dtype != self._dtype)
        if copy is False and (converts or self.device != "cpu"):
            raise ValueError(
                f"this {self._dtype} array on {self.device} cannot be converted without a copy"
            )
        values = self.numpy()
        return values.astype(values.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **request: Any) -> Any:
        if not isinstance(self._storage, np.ndarray):
            return self._share_from_device(self._storage, **request)
        capsule = self._storage.__dlpack__(**request)
        if self._dtype == "bfloat16":
            _core.relabel_as_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.__dlpack_device__()

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="oarlock.Array(")
        place = "" if self.device == "cpu" else f", device={self.device}"
        return f"oarlock.Array({values}, dtype={self._dtype}{place})"

    def _on_host(self) -> NDArray[Any]:
        return self._storage if isinstance(self._storage, np.ndarray) else _download(self._storage)

    def _share_from_device(
        self,
        tensor: "_core.DeviceTensor",
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = tensor.__dlpack_device__()
        wanted = own if dl_device is None else tuple(dl_device)
        if wanted == _HOST and copy is not False:
            return wrap(self._on_host(), self._dtype).__dlpack__(max_version=max_version)
        if wanted != own or copy:
            raise BufferError(f"an array on {self.device} is shared there, or copied to the host")
        # Our work is on the default stream, which is CUDA's number 1; -1 asks for no waiting.
        waits = stream is not None and stream > (1 if own[0] == _CUDA else 0)
        versioned = max_version is not None and max_version[0] >= 1
        return tensor.share(versioned, stream if stream is not None and waits else 0)


def wrap(storage: "NDArray[Any] | _core.DeviceTensor", dtype: str) -> Array:
    array = Array.__new__(Array)
    array._storage = storage
    array._dtype = dtype
    return array


def empty_like(array: Array) -> Array:
    """For an array in host memory."""
    return wrap(np.empty_like(array._on_host()), array.dtype)


def wrap_device_tensor(tensor: "_core.DeviceTensor") -> Array:
    return wrap(_download(tensor) if tensor.device == "cpu" else tensor, tensor.dtype)


def stored_dtype(dtype: str) -> str:
    return "uint16" if dtype == "bfloat16" else dtype


def _download(tensor: "_core.DeviceTensor") -> NDArray[Any]:
    element = np.dtype(stored_dtype(tensor.dtype))
    if 0 in tensor.shape:
        return np.empty(tensor.shape, element)
    strides = [step * element.itemsize for step in tensor.strides]
    return np.ndarray(tensor.shape, element, tensor.download(), strides=strides)
