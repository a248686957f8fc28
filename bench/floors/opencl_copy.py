"""The floor on an OpenCL device: the driver's own copy from one buffer to another."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
from torch import Tensor

import oarlock

DEVICE = "opencl"
CL_DEVICE_NAME, CL_CONTEXT_DEVICES, CL_MEM_CONTEXT = 0x102B, 0x1081, 0x1106


class BufferCopy:
    """Copies so many bytes, on the device that Oarlock's "opencl" is, and waits."""

    def __init__(self, size: int) -> None:
        self._cl = ctypes.CDLL("libOpenCL.so.1")
        noise = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
        self._arrays = [oarlock.to_device(noise, DEVICE) for _ in range(2)]
        self._buffers = [_buffer_of(array) for array in self._arrays]
        self._size = c_size_t(size)
        context, self._device = c_void_p(), c_void_p()
        self._query("clGetMemObjectInfo", self._buffers[0], CL_MEM_CONTEXT, context)
        self._query("clGetContextInfo", context, CL_CONTEXT_DEVICES, self._device)
        self._cl.clCreateCommandQueue.restype = c_void_p
        self._queue = c_void_p(
            self._cl.clCreateCommandQueue(context, self._device, c_uint64(0), None)
        )
        oarlock.synchronize(DEVICE)

    def __call__(self) -> list[Tensor]:
        start = c_size_t(0)
        arguments = (*self._buffers, start, start, self._size, 0, None, None)
        self._call("clEnqueueCopyBuffer", self._queue, *arguments)
        self._call("clFinish", self._queue)
        return []

    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self._query("clGetDeviceInfo", self._device, CL_DEVICE_NAME, name)
        return name.value.decode()

    def _query(
        self, function: str, of: c_void_p, name: int, into: "c_void_p | ctypes.Array[ctypes.c_char]"
    ) -> None:
        self._call(function, of, c_int(name), c_size_t(ctypes.sizeof(into)), byref(into), None)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._cl, function)(*arguments):
            raise RuntimeError(f"{function} failed with OpenCL error {status}")


def _buffer_of(array: oarlock.Array) -> c_void_p:
    """Its cl_mem, which is the first field of what DLPack hands over."""
    open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = array.__dlpack__()
    return c_void_p(c_void_p.from_address(open_capsule(capsule, b"dltensor")).value)
