"""Other libraries' arrays on the emulated GPU, which here runs queued work as late as it may."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, c_char_p, c_int, c_size_t, c_void_p, py_object
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oarlock
from oarlock import _core, _frameworks, to_device

DEVICE = "cuda-emulated"
PLUGIN = Path(_core.__file__).with_name("oarlock-plugins") / f"liboarlock_device_{DEVICE}.so"
X = np.float32([[-1, 2, 3], [4, -5, 6]])
TENSOR_BYTES = 48  # of a DLTensor, which starts with its address

pytestmark = pytest.mark.skipif(not PLUGIN.exists(), reason="this build has no CUDA emulator")
capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Runtime(ctypes.Structure):
    _fields_ = (
        ("create_stream", CFUNCTYPE(c_int, POINTER(c_void_p), c_int)),
        ("fill", CFUNCTYPE(c_int, c_void_p, c_int, c_size_t, c_void_p)),
        ("synchronize", CFUNCTYPE(c_int, c_void_p)),
    )


class ExchangeTable(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("export_view", PYFUNCTYPE(c_int, py_object, c_void_p)),
        ("current_stream", PYFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))),
    )


@pytest.fixture
def runtime():
    emulator = ctypes.CDLL(str(PLUGIN))
    emulator.oar_emulator_delay_work(True)
    yield Runtime.in_dll(emulator, "oar_emulator_runtime")
    oarlock.synchronize()
    emulator.oar_emulator_delay_work(False)


def library(runtime, tells_its_stream):
    """The array type of a library that works on a non-blocking stream, as CuPy and JAX may."""
    stream = c_void_p()
    assert runtime.create_stream(stream, 1) == 0

    class Foreign:
        def __init__(self, values):
            self.array = to_device(values, DEVICE)
            self.capsule = self.array.__dlpack__()
            self.tensor = capsule_pointer(self.capsule, b"dltensor")
            self.address = c_void_p.from_address(self.tensor)

        def __dlpack__(self, **request):
            assert runtime.synchronize(stream) == 0  # the producer's duty
            return self.array.__dlpack__(**request)

        def queue_zeros(self):
            assert runtime.fill(self.address, 0, X.nbytes, stream) == 0

        def read(self):
            """What the library's next kernel would see."""
            assert runtime.synchronize(stream) == 0
            return np.frombuffer(ctypes.string_at(self.address, X.nbytes), X.dtype).reshape(X.shape)

    def export_view(array, view):
        ctypes.memmove(view, array.tensor, TENSOR_BYTES)
        return 0

    def current_stream(_type, _id, result):
        result[0] = stream
        return 0

    if tells_its_stream:
        kinds = dict(ExchangeTable._fields_)
        functions = {f.__name__: kinds[f.__name__](f) for f in (export_view, current_stream)}
        Foreign.table = ExchangeTable((1, 2), **functions)
        Foreign.__dlpack_c_exchange_api__ = new_capsule(
            ctypes.addressof(Foreign.table), b"dlpack_exchange_api", None
        )
    return Foreign


each_library = pytest.mark.parametrize("tells_its_stream", [False, True])


@each_library
def test_an_input_may_be_overwritten_as_soon_as_the_call_returns(runtime, tells_its_stream):
    x = library(runtime, tells_its_stream)(X)
    y = oarlock.relu(x)
    x.queue_zeros()
    assert not x.read().any()
    np.testing.assert_array_equal(y.numpy(), np.maximum(X, 0))


@each_library
def test_the_library_reads_what_was_written_to_out(runtime, tells_its_stream):
    kind = library(runtime, tells_its_stream)
    x, out = kind(X), kind(0 * X)
    oarlock.relu(x, out=out)
    np.testing.assert_array_equal(out.read(), np.maximum(X, 0))


@each_library
def test_our_arrays_are_ordered_with_the_librarys(runtime, tells_its_stream):
    x, zeros = library(runtime, tells_its_stream)(X), to_device(0 * X, DEVICE)
    gate = oarlock.sigmoid(zeros)  # still queued on the default stream
    loss = oarlock.l1_loss(x, gate, reduction="none")
    np.testing.assert_array_equal(loss.numpy(), np.abs(X - 0.5))


def test_a_later_operand_may_be_the_foreign_one(runtime):
    x, target = to_device(0 * X, DEVICE), library(runtime, False)(X)
    loss = oarlock.l1_loss(x, target, reduction="none")
    target.queue_zeros()
    target.read()
    np.testing.assert_array_equal(loss.numpy(), np.abs(X))


def test_two_libraries_on_different_streams_are_refused(runtime):
    x, target = library(runtime, True)(X), library(runtime, True)(X)
    with pytest.raises(ValueError, match="l1_loss: target: expected an array on the stream"):
        oarlock.l1_loss(x, target)


def test_a_call_on_our_own_arrays_does_not_wait(runtime):
    x, out = to_device(X, DEVICE), library(runtime, False)(0 * X)
    oarlock.relu(x, out=out.array)
    assert not out.read().any()
    np.testing.assert_array_equal(out.array.numpy(), np.maximum(X, 0))


def test_the_head_asks_the_library_about_tf32_at_each_call(runtime, monkeypatch):
    kind, settings, stock = library(runtime, False), [False, True, False], _frameworks.framework_of

    def framework_of(asked):
        return replace(stock(asked), allows_tf32=settings.pop if asked is kind else None)

    monkeypatch.setattr(_frameworks, "framework_of", framework_of)
    beyond_tf32 = 64 + 2**-6
    hidden = kind(np.float32([[beyond_tf32]]))
    rest = [to_device(array, DEVICE) for array in (np.float32([[1], [0]]), np.int64([1]))]
    losses = [oarlock.linear_cross_entropy(hidden, *rest).numpy() for _ in range(3)]
    assert losses == [beyond_tf32, 64, beyond_tf32]
