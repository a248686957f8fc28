"""The result for callers whose own kind of array we cannot make."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock import _core


class Array:
    """An op's result in host memory. Pass it to any `from_dlpack`, or to another op."""

    __module__ = "oarlock"
    __slots__ = ("_dtype", "_storage")

    _dtype: str
    _storage: NDArray[Any]  # uint16 for bfloat16, which NumPy lacks

    def __init__(self) -> None:
        raise TypeError("an oarlock.Array is made by an op, not by calling the class")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self._storage.shape

    @property
    def dtype(self) -> str:
        """The element type's name, such as "float32"."""
        return self._dtype

    def numpy(self) -> NDArray[Any]:
        """Return a NumPy view of the same memory, or for bfloat16 an exact float32 copy."""
        if self._dtype != "bfloat16":
            return self._storage.view()
        bits = self._storage.astype(np.uint32)
        bits <<= np.uint32(16)
        return bits.view(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        converts = self._dtype == "bfloat16" or (dtype is not None and dtype != self._dtype)
        if converts and copy is False:
            raise ValueError(f"this {self._dtype} array cannot be converted without a copy")
        values = self.numpy()
        return values.astype(values.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **request: Any) -> Any:
        capsule = self._storage.__dlpack__(**request)
        if self._dtype == "bfloat16":
            _core.relabel_as_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.__dlpack_device__()

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="oarlock.Array(")
        return f"oarlock.Array({values}, dtype={self._dtype})"


def wrap(storage: NDArray[Any], dtype: str) -> Array:
    array = Array.__new__(Array)
    array._storage = storage
    array._dtype = dtype
    return array
