"""Converts between ONNX's tensors, NumPy's and Oarlock's."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from oarlock._errors import ArgumentError, UnsupportedError
from oarlock._runtime import array as _array
from oarlock.graph._onnx.writer import ELEMENT_TYPES

_NAMES = {int(code): name for name, code in ELEMENT_TYPES.items()}


def dtype_of(element_type: int) -> str:
    if element_type in _NAMES:
        return _NAMES[element_type]
    known = element_type in TensorProto.DataType.values()
    given = TensorProto.DataType.Name(element_type).lower() if known else f"type {element_type}"
    raise UnsupportedError(f"expected one of {', '.join(ELEMENT_TYPES)}, got {given}")


def read_tensor(tensor: TensorProto) -> NDArray[Any]:
    """Read an untrusted tensor, without opening a file or allocating more than the model holds."""
    if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
        raise UnsupportedError(
            "expected its data inside the model, got a reference to external data; if you trust "
            "the file, load it with onnx.load"
        )
    dtype_of(tensor.data_type)
    shape = list(tensor.dims)
    if tensor.HasField("raw_data"):
        held = len(tensor.raw_data) / helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    else:
        held = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
    if len(shape) > 64 or min(shape, default=0) < 0 or math.prod(shape) != held:
        raise ArgumentError(f"expected the elements of shape {shape[:65]}, got {held:g} elements")
    return numpy_helper.to_array(tensor)


def to_oarlock(array: NDArray[Any]) -> Any:
    """Return the array in a form that Oarlock can read.

    ONNX's bfloat16 arrays need a wrapper, since they offer neither DLPack nor the buffer protocol.
    """
    if not array.flags.aligned:
        array = array.copy()
    if array.dtype.name != "bfloat16":
        return array
    return _array.wrap(np.require(array.view(np.uint16), requirements="W"), "bfloat16")


def from_oarlock(result: Any) -> NDArray[Any]:
    if isinstance(result, _array.Array):
        element = helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[result.dtype])
        return result.numpy().astype(element, copy=False)
    return np.asarray(result)
