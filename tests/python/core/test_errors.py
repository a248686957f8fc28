"""Bad input gets a clear error, and changes no input."""

import ctypes
import re
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import oarlock
import oarlock.torch as ot

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
P = np.full((3, 4), 0.5, np.float32)
LABELS = np.array([0, 1, 2])
READ_ONLY = np.broadcast_to(P.copy(), P.shape)
TX, TP, TLABELS = map(torch.from_numpy, (X, P, LABELS))


class Foreign:
    def __init__(self, export):
        self.__dlpack__ = export


def capsule_on_metal(**_):
    """Host memory, labelled as Metal's."""
    capsule = X.__dlpack__()
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 8
    return capsule


def nested():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.nested.nested_tensor([TX, TX[:2]])


def inference_tensor():
    with torch.inference_mode():
        return TX.clone()


@pytest.fixture(autouse=True)
def inputs_stay_unchanged():
    before = [array.copy() for array in (X, P, LABELS)]
    yield
    for array, copy in zip((X, P, LABELS), before, strict=True):
        np.testing.assert_array_equal(array, copy)


def cases(error, table):
    return [pytest.param(error, message, call, id=message) for message, call in table]


relu, softmax, ce = oarlock.relu, oarlock.softmax, oarlock.cross_entropy
TYPE_ERRORS = [
    ("relu: x: … got list", lambda: relu([1.0])),
    ("relu: x: … got NoneType", lambda: relu(None)),
    ("relu: x: … got float", lambda: relu(1.0)),
    ("relu: y: … got int", lambda: relu(X, out=0)),
    ("relu: x: expected float64, … got int64", lambda: relu(LABELS)),
    ("relu: x: … got int16", lambda: relu(LABELS.astype(np.int16))),
    ('relu: x: … got format "Zf"', lambda: relu(X.astype(np.complex64))),
    ('relu: x: … got format "O"', lambda: relu(X.astype(object))),
    ("relu: x: … cannot be shared", lambda: relu(np.zeros(2, "datetime64[s]"))),
    ("relu: x: … byte order", lambda: relu(X.astype(X.dtype.newbyteorder()))),
    ("relu: x: … MaskedArray", lambda: relu(np.ma.masked_less(X, 0))),
    ("relu: x: … got complex64", lambda: relu(TX.to(torch.complex64).conj())),
    ("relu: x: … meta tensor", lambda: relu(TX.to("meta"))),
    ("relu: x: … FakeTensor", lambda: relu(FakeTensorMode().from_tensor(TX)[1:])),
    ("relu: x: expected a dense array", lambda: relu(TX.to_sparse())),
    ("relu: x: expected a dense array of", lambda: relu(nested())),
    ("relu: x: … DLPack capsule … got 7", lambda: relu(Foreign(lambda **_: 7))),
    ("relu: x: … division by zero", lambda: relu(Foreign(lambda **_: 1 / 0))),
    ("relu: y: expected float32, got float64", lambda: relu(X, np.empty((3, 4)))),
    ("relu: device: … got 0", lambda: relu(X, device=0)),
    ("softmax: axis: expected an integer, got float", lambda: softmax(X, 1.0)),
    ("softmax: axis: expected an integer, got NoneType", lambda: softmax(X, None)),
    ("softmax: scale: expected a number, got str", lambda: softmax(X, scale="2")),
    ("softmax: scale: expected a number, got torch.Tensor", lambda: softmax(X, scale=TX[0, 0])),
    ("softmax: masked_rows: … got int", lambda: softmax(X, masked_rows=1)),
    ("softmax: mask: … got int64", lambda: softmax(X, mask=np.ones(4, np.int64))),
    ("logsumexp: keepdims: … got str", lambda: oarlock.logsumexp(X, keepdims="no")),
    ("logsumexp: keepdims: … got ndarray", lambda: oarlock.logsumexp(X, keepdims=X)),
    (
        "cross_entropy_grad: grad_target: … got int64 labels",
        lambda: oarlock.cross_entropy_grad(1, X, LABELS, return_target_grad=True),
    ),
    ("set_num_threads: count: … got float", lambda: oarlock.set_num_threads(2.0)),
]
VALUE_ERRORS = [
    ("relu: x: … requires grad", lambda: relu(TX.clone().requires_grad_())),
    ("relu: x: … multiples of 4 bytes", lambda: relu(np.zeros(3, "f4,u1")["f0"])),
    ("relu: x: … aligned to 4 bytes", lambda: relu(np.zeros(9, "u1")[1:].view("f4"))),
    ("relu: y: … read-only", lambda: relu(X, READ_ONLY)),
    ("relu: y: … a read-only one", lambda: relu(X, Foreign(READ_ONLY.__dlpack__))),
    ("relu: y: … requires grad", lambda: relu(TX, TX.clone().requires_grad_())),
    ("relu: y: … lazy negation", lambda: relu(TX, TX.to(torch.complex64).conj().imag)),
    ("relu: y: … inference tensor", lambda: relu(TX, inference_tensor())),
    ("relu: y: expected shape [3, 4] … got [4, 3]", lambda: relu(X, P.T)),
    ("relu: y: … overlap with x", lambda: relu(X[:2], X[1:])),
    ("relu: y: … do not overlap", lambda: relu(TX, TP[:1].expand(3, 4))),
    ('relu: device: … got "tpu"', lambda: relu(X, device="tpu")),
    ("relu: device: … got tensors on metal:0", lambda: relu(Foreign(capsule_on_metal))),
    ("softmax: mask: … got one on metal:0", lambda: softmax(P, mask=Foreign(capsule_on_metal))),
    ('relu: provider: … got "mmx"', lambda: relu(X, provider="mmx")),
    ("gelu: approximate: … got 'erf'", lambda: oarlock.gelu(X, approximate="erf")),
    ("softmax: axis: … 64 bits", lambda: softmax(X, 2**70)),
    ("softmax: scale: … got nan", lambda: softmax(X, scale=np.nan)),
    ("softmax: scale: … 64 bits", lambda: softmax(X, scale=10**400)),
    ("softmax: mask: … broadcasts to [3, 4], got [3]", lambda: softmax(X, mask=P[:, 0])),
    ("cross_entropy: target: expected shape [3] … got [2]", lambda: ce(X, LABELS[:2])),
    ("cross_entropy: target: … 64 bits", lambda: ce(X[0], 2**70)),
    ("cross_entropy: weight: expected shape [4]", lambda: ce(X, LABELS, P[:, 0])),
    ("cross_entropy: label_smoothing: … got 1.5", lambda: ce(X, LABELS, label_smoothing=1.5)),
    ("cross_entropy: softcap: … got 0", lambda: ce(X, LABELS, softcap=0)),
    ("cross_entropy: divisor: … got 0", lambda: ce(X, LABELS, divisor=0)),
    ('cross_entropy: divisor: … got "sum"', lambda: ce(X, LABELS, divisor=2, reduction="sum")),
    (
        "cross_entropy_grad: upstream: expected shape [3]",
        lambda: oarlock.cross_entropy_grad(1, X, LABELS, reduction="none"),
    ),
    (
        "cross_entropy_grad_from_softmax: softcap:",
        lambda: oarlock.cross_entropy_grad_from_softmax(1, P, LABELS, softcap=3),
    ),
    (
        "binary_cross_entropy: target: … got [3]",
        lambda: oarlock.binary_cross_entropy(P[:, :1], P[:, 0]),
    ),
    (
        "binary_cross_entropy: x: … got -2 at position [0, 0]",
        lambda: oarlock.binary_cross_entropy(X, P, reduction="none", out=X),
    ),
    ("hinge_loss: target: expected 0 or 1, got 0.5", lambda: oarlock.hinge_loss(X, P)),
    ("set_num_threads: count: … got -1", lambda: oarlock.set_num_threads(-1)),
]
INDEX_ERRORS = [
    ("softmax: axis: expected -2 to 1 … got 2", lambda: softmax(X, 2)),
    (
        "cross_entropy_grad: target: … got 4 at position [2]",
        lambda: oarlock.cross_entropy_grad(1, X, 2 * LABELS, out=X),
    ),
]


def pattern(message):
    return "^" + ".*".join(map(re.escape, message.split(" … ")))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    cases(TypeError, TYPE_ERRORS)
    + cases(ValueError, VALUE_ERRORS)
    + cases(IndexError, INDEX_ERRORS),
)
def test_arrays(error, message, call):
    with pytest.raises(error, match=pattern(message)):
        call()


def test_output_too_large_for_memory():
    with pytest.raises(MemoryError):
        relu(np.broadcast_to(np.float32(0), (2**28, 2**28)))


PYTORCH_MISTAKES = [
    ("softmax: dim: expected -2 to 1 for input of shape", lambda m: m.softmax(TX, 2)),
    ("softmax: dim: expected an integer", lambda m: m.softmax(TX, 1.0)),
    ("softmax: dtype:", lambda m: m.softmax(TX, 1, dtype="float32")),
    ("softmax: input: … got int64", lambda m: m.softmax(TLABELS, 0)),
    ("softmax: input: expected a dense array", lambda m: m.softmax(TX.to_sparse(), 0)),
    ("relu: input: expected a Tensor, got ndarray", lambda m: m.relu(X)),
    ("relu: input: expected a Tensor, got NoneType", lambda m: m.relu(None, inplace=True)),
    ("relu: … do not overlap", lambda m: m.relu(TX[:1].expand(3, 4), inplace=True)),
    ("gelu: approximate:", lambda m: m.gelu(TX, approximate="erf")),
    ("cross_entropy: target: … got 4", lambda m: m.cross_entropy(TX, 2 * TLABELS)),
    ("cross_entropy: target: expected shape [3]", lambda m: m.cross_entropy(TX, TLABELS[:2])),
    ("cross_entropy: target: … probabilities", lambda m: m.cross_entropy(TX, TLABELS.float())),
    ("cross_entropy: target: expected a Tensor", lambda m: m.cross_entropy(TX, [0, 1, 2])),
    ("cross_entropy: weight: expected shape", lambda m: m.cross_entropy(TX, TLABELS, TP[:, 0])),
    (
        "cross_entropy: weight: … requires grad",
        lambda m: m.cross_entropy(TX, TLABELS, torch.ones(4, requires_grad=True)),
    ),
    ("cross_entropy: reduction:", lambda m: m.cross_entropy(TX, TLABELS, reduction="avg")),
    ("cross_entropy: label_smoothing:", lambda m: m.cross_entropy(TX, TP, label_smoothing=2.0)),
    ("cross_entropy: ignore_index:", lambda m: m.cross_entropy(TX, TP, ignore_index=1)),
    ("binary_cross_entropy: input: … [0, 1]", lambda m: m.binary_cross_entropy(TX, TP)),
    ("binary_cross_entropy: target: expected shape", lambda m: m.binary_cross_entropy(TP, TP[0])),
    ("binary_cross_entropy: target: … int64", lambda m: m.binary_cross_entropy(TP, TP.long())),
    (
        "binary_cross_entropy_with_logits: pos_weight:",
        lambda m: m.binary_cross_entropy_with_logits(TX, TP, pos_weight=TP[:, 0]),
    ),
]


@pytest.mark.parametrize(
    ("message", "call"), PYTORCH_MISTAKES, ids=[m for m, _ in PYTORCH_MISTAKES]
)
def test_a_handler_for_pytorch_catches_ours(message, call):
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as theirs:
        call(F)
    with pytest.raises(theirs.type, match=pattern(message)):
        call(ot)


@pytest.mark.parametrize(("error", "dim"), [(IndexError, (0, 2)), (RuntimeError, (0, -2))])
def test_bad_dims_of_logsumexp(error, dim):
    for function in (torch.logsumexp, ot.logsumexp):
        with pytest.raises(error, match=r"[Dd]im"):
            function(TX, dim)


def test_a_value_that_spells_an_arguments_name_is_quoted_as_it_came():
    with pytest.raises(ValueError, match=r"^gelu: approximate: .*, got 'x'$"):
        ot.gelu(torch.ones(2), "x")
