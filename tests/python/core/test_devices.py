"""Device memory without a framework, on every device that this build and machine have."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import oarlock
from oarlock import _core, synchronize, to_device

PLUGINS = [
    device.name
    for device in _core.devices()
    if device.name not in ("cpu", "reference") and not device.unavailable
]
X = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
LABELS = np.array([4, 0, 2])

on_all = pytest.mark.parametrize("device", ["cpu", *PLUGINS])
on_plugins = pytest.mark.parametrize("device", PLUGINS)


@on_all
@pytest.mark.parametrize(
    "array",
    [X, X.T, X[::-1, ::2], X[:0], X[1, 1], np.broadcast_to(X[0], (2, 5)), LABELS, X > 0],
    ids=["dense", "transposed", "sliced", "empty", "0-d", "broadcast", "int64", "bool"],
)
def test_round_trip(device, array):
    copy = to_device(array, device)
    assert (copy.shape, copy.dtype) == (array.shape, array.dtype.name)
    assert copy.device == ("cpu" if device == "cpu" else f"{device}:0")
    for values in (copy.numpy(), np.asarray(copy), to_device(copy, "cpu").numpy()):
        np.testing.assert_array_equal(values, array, strict=True)
        assert not np.shares_memory(values, array)


@on_all
def test_bfloat16_keeps_its_bits(device):
    tensor = torch.from_numpy(X).bfloat16()
    result = oarlock.relu(to_device(tensor, device))
    assert result.dtype == "bfloat16"
    assert torch.equal(torch.from_dlpack(to_device(result, "cpu")), tensor.relu())


@on_all
def test_ops_run_where_the_arrays_are(device):
    x, labels = to_device(X, device), to_device(LABELS, device)
    loss = oarlock.cross_entropy(x, labels, divisor=2.5)
    gradient = oarlock.cross_entropy_grad(3, x, labels)
    assert loss.device == gradient.device == x.device
    np.testing.assert_allclose(loss.numpy(), oarlock.cross_entropy(X, LABELS, divisor=2.5), 1e-5)
    np.testing.assert_allclose(gradient.numpy(), oarlock.cross_entropy_grad(3, X, LABELS), 1e-5)
    assert oarlock.softmax(x, out=x) is x
    np.testing.assert_allclose(x.numpy(), oarlock.softmax(X), 1e-5)


@on_plugins
def test_a_bad_label_is_raised_once_and_the_device_goes_on(device):
    x = to_device(X, device)
    loss = oarlock.cross_entropy(x, to_device(np.array([4, 5, 2]), device), reduction="none")
    message = rf"earlier cross_entropy on {device}:0 .*target: .*\[0, 5\).* got 5 at offset 1"
    with pytest.raises(IndexError, match=message):
        synchronize()
    synchronize(device)
    np.testing.assert_array_equal(np.isnan(loss.numpy()), [False, True, False])
    np.testing.assert_array_equal(oarlock.relu(x).numpy(), np.maximum(X, 0))


@on_plugins
def test_nothing_moves_between_devices_unasked(device):
    x = to_device(X, device)
    with pytest.raises(ValueError, match=f"target: expected a tensor on device {device}:0"):
        oarlock.cross_entropy(x, LABELS)
    with pytest.raises(ValueError, match=f"expected tensors on {device}:0 .* got tensors on cpu"):
        oarlock.relu(X, device=device)
    with pytest.raises(ValueError, match=f"expected tensors on cpu .* got tensors on {device}:0"):
        oarlock.relu(x, device="cpu")
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)


@on_plugins
def test_a_capsule_keeps_its_memory(device):
    class Foreign:
        def __init__(self, capsule):
            self.__dlpack__ = lambda **_: capsule

    for request in ({}, {"max_version": (1, 0)}):
        foreign = Foreign(to_device(X, device).__dlpack__(**request))
        gc.collect()
        np.testing.assert_array_equal(oarlock.relu(foreign).numpy(), np.maximum(X, 0))


@pytest.mark.parametrize(
    ("error", "message", "mistake"),
    [
        (ValueError, 'to_device: device: expected .* got "tpu"', lambda: to_device(X, "tpu")),
        (ValueError, "expected cpu:0, got cpu:1", lambda: to_device(X, "cpu:1")),
        (TypeError, "to_device: device: expected a name", lambda: to_device(X, 0)),
        (TypeError, "to_device: array: expected an array", lambda: to_device([1.0], "cpu")),
        (TypeError, "to_device: array: expected an array", lambda: to_device(None, "cpu")),
        (TypeError, "to_device: array: .* got int16", lambda: to_device(np.int16([1]), "cpu")),
        (ValueError, 'synchronize: device: .* got "tpu"', lambda: synchronize("tpu")),
        (TypeError, "load_plugin: path: ", lambda: oarlock.load_plugin(3)),
        (ValueError, "null character", lambda: oarlock.load_plugin("a\0b")),
        (ValueError, "no such file", lambda: oarlock.load_plugin(Path("absent\udcff.so"))),
        (ValueError, "library that loads", lambda: oarlock.load_plugin(__file__)),
        (ValueError, "exports oar_plugin_entry", lambda: oarlock.load_plugin(_core.__file__)),
    ],
)
def test_mistakes(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


def run(*arguments, **variables):
    command = [sys.executable, *arguments]
    env = os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_a_plugin_of_the_environment_that_does_not_load_is_reported():
    info = run("-m", "oarlock", "info", OARLOCK_PLUGINS="/absent.so")
    assert info.returncode == 0
    assert 'unavailable: "/absent.so": expected a shared library' in info.stdout
    check = run("-m", "oarlock", "check", "--op", "relu", OARLOCK_PLUGINS="/absent.so")
    assert check.returncode == 2
    assert "/absent.so" in check.stderr


def test_host_calls_load_no_plugin():
    program = (
        "import numpy, oarlock; oarlock.relu(numpy.ones(3)); oarlock.synchronize();"
        "print('liboarlock_device' in open('/proc/self/maps').read())"
    )
    assert run("-c", program).stdout == "False\n"
