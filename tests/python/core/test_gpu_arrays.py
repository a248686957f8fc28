"""CuPy's and JAX's arrays on a GPU, which `./dev gpu` runs. test_streams.py needs no GPU."""

import numpy as np
import pytest
import torch

import oarlock

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
X = np.random.default_rng(0).normal(size=(256, 4096)).astype(np.float32)


def delay_the_default_stream():
    torch.cuda._sleep(200_000_000)


def test_cupy_on_a_stream_of_its_own():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.asarray(X), cupy.zeros(X.shape, X.dtype)
        oarlock.relu(x, out=cupy.empty_like(x))  # loading the kernels would wait for the device
        cupy.empty_like(x).fill(0)
        delay_the_default_stream()
        oarlock.relu(x, out=out)
        x.fill(0)
        np.testing.assert_array_equal(out.get(), np.maximum(X, 0))
        y = cupy.from_dlpack(oarlock.tanh(out))
        np.testing.assert_allclose(y.get(), np.tanh(np.maximum(X, 0)), 1e-6)


def test_jax_reuses_an_arrays_memory_at_once():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
    out = oarlock.relu(oarlock.to_device(X, "cuda"))
    jax.numpy.zeros(X.shape).block_until_ready()  # compiles
    x = jax.numpy.asarray(-X)
    delay_the_default_stream()
    oarlock.relu(x, out=out)
    del x
    jax.numpy.zeros(X.shape).block_until_ready()
    np.testing.assert_array_equal(jax.numpy.from_dlpack(out), np.maximum(-X, 0))
