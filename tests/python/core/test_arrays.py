"""How `oarlock.*` takes and returns arrays."""

import array
import inspect
import sys

import numpy as np
import pytest
import torch

import oarlock
from oarlock import _core


class Foreign:
    """An array of a library that Oarlock knows only through DLPack."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **request):
        return self.source.__dlpack__(**request)


class BeforeDLPack1(Foreign):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def softmax(x, axis=-1):
    return torch.tensor(x.copy()).softmax(axis).numpy()


@pytest.mark.parametrize("op", _core.ops.values(), ids=lambda op: op.name)
def test_each_declared_op_has_a_function_with_its_inputs_and_options(op):
    assert op.name in oarlock.__all__
    function = getattr(oarlock, op.name)
    parameters = inspect.signature(function).parameters
    assert function.__doc__
    # Python draws a seed, where C has a fixed one.
    defaults = {name: None if name == "seed" else value for name, value in op.defaults.items()}
    if "k" in defaults:  # and it requires k
        defaults["k"] = inspect.Parameter.empty
    assert {name: parameters[name].default for name in op.defaults} == defaults
    required = [o.name for o in op.inputs if not o.optional or o.name == "upstream"]
    assert list(parameters)[: len(required)] == required
    optional = [operand.name for operand in op.inputs if operand.name not in required]
    assert all(
        parameters[name].default is None for name in [*optional, "out", "device", "provider"]
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_numpy_callers_get_numpy(dtype):
    x = sample(3, 4).astype(dtype)
    y = oarlock.relu(x)
    assert type(y) is np.ndarray and y.dtype == dtype and y.flags.owndata
    np.testing.assert_array_equal(y, np.maximum(x, 0))
    assert oarlock.relu(dtype(2)) == 2


@pytest.mark.parametrize("wrap", [Foreign, BeforeDLPack1, memoryview])
def test_other_callers_get_an_array(wrap):
    x = sample(3, 4).T
    y = oarlock.relu(wrap(x))
    assert type(y) is oarlock.Array and (y.shape, y.dtype) == ((4, 3), "float32")
    for exported in [y.numpy(), np.asarray(y), np.from_dlpack(y), torch.from_dlpack(y).numpy()]:
        np.testing.assert_array_equal(exported, np.maximum(x, 0))
        assert np.shares_memory(exported, y.numpy())
    assert not np.shares_memory(np.array(y), y.numpy())
    assert oarlock.relu(y, out=y) is y


def test_array_of_bfloat16():
    x = torch.randn(5, dtype=torch.bfloat16)
    y = oarlock.relu(Foreign(x))
    assert y.dtype == "bfloat16"
    assert torch.equal(torch.from_dlpack(y), x.relu())
    np.testing.assert_array_equal(y.numpy(), x.relu().float().numpy(), strict=True)
    assert repr(oarlock.relu(Foreign(x.new_ones(1)))) == "oarlock.Array([1.], dtype=bfloat16)"


def test_kinds_can_be_mixed_and_the_primary_decides():
    loss = oarlock.cross_entropy(torch.zeros(2, 4), array.array("i", [0, 3]), np.ones(4))
    assert type(loss) is torch.Tensor and loss.item() == pytest.approx(np.log(4))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1, :, ::-1],
        lambda x: x[:, :-1],
        lambda x: x[::2, ::2, ::2],
        lambda x: x.transpose(2, 0, 1),
        lambda x: np.broadcast_to(x[:, :1], x.shape),
    ],
)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_read_only_views(view, axis):
    x = view(sample(14, 15, 16))
    x.flags.writeable = False
    np.testing.assert_allclose(oarlock.softmax(x, axis), softmax(x, axis), rtol=1e-5)


def test_outputs_keep_the_memory_order():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    labels = torch.zeros(2, 4, 5, dtype=torch.int64)
    assert oarlock.tanh(x).stride() == x.stride()
    assert oarlock.cross_entropy_grad(1, x, labels, axis=1).stride() == x.stride()
    assert oarlock.softmax(x.numpy(), 1).strides == x.numpy().strides
    assert oarlock.tanh(Foreign(x)).numpy().strides == x.numpy().strides
    assert oarlock.tanh(sample(3, 4).T[::-2]).flags.f_contiguous
    assert oarlock.tanh(np.broadcast_to(sample(4), (3, 4))).flags.c_contiguous


def test_out():
    x = sample(3, 4)
    expected, padded = softmax(x), np.zeros((3, 8), np.float32)
    out = padded[::-1, ::2]
    assert oarlock.softmax(x, -1, out) is out
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    assert not padded[:, 1::2].any()
    oarlock.softmax(x, out=x)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


def test_float32_out_for_a_16_bit_input():
    x = sample(3, 4).astype(np.float16)
    y = oarlock.softmax(x, out=np.empty((3, 4), np.float32))
    np.testing.assert_allclose(y, softmax(x.astype(np.float32)), rtol=1e-5)


def test_autograd_notices_a_saved_tensor_used_as_out():
    w, saved = torch.ones(3, requires_grad=True), torch.randn(3)
    product = (w * saved).sum()
    oarlock.tanh(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_numbers_as_inputs_of_one_element():
    x = np.zeros(2)
    assert oarlock.cross_entropy(x, 1) == pytest.approx(np.log(2))
    for upstream in [2, 2.0, np.float32(2), np.array([2.0])]:
        assert oarlock.cross_entropy_grad(upstream, x, 1).tolist() == [1, -1]
        assert oarlock.hinge_loss_grad(upstream, x, np.array([0, 1])).tolist() == [1, -1]
    assert oarlock.logsumexp_grad(2, x).tolist() == [1, 1]


def test_numpy_scalars_as_options():
    x = sample(3, 4)
    y = oarlock.softmax(x, np.int32(0), scale=np.float32(2))
    np.testing.assert_allclose(y, softmax(2 * x, 0), rtol=1e-5)
    assert oarlock.logsumexp(x, keepdims=np.True_).shape == (3, 1)


def test_lazily_negated_tensor():
    x = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert x.is_neg()
    assert oarlock.relu(x).tolist() == [0, 4]


def test_parameter_under_no_grad():
    with torch.no_grad():
        y = oarlock.relu(torch.nn.Parameter(torch.tensor([-1.0, 2.0])))
    assert type(y) is torch.Tensor and y.tolist() == [0, 2]


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy, Foreign])
def test_calls_keep_no_references(wrap):
    source = sample(3, 4)
    x = wrap(source)
    before = sys.getrefcount(x), sys.getrefcount(source)
    y = oarlock.softmax(x)
    oarlock.softmax(x, out=x)
    with pytest.raises(ValueError):
        oarlock.softmax(x, 5)
    assert (sys.getrefcount(x), sys.getrefcount(source)) == before
    unshared = object()
    assert sys.getrefcount(y) == sys.getrefcount(unshared)


@pytest.mark.kernels
def test_each_provider_can_be_named():
    x = sample(3, 40)
    for device in _core.devices():
        for index, provider in enumerate(device.providers):
            if device.provider_unavailable(index):
                continue
            there = oarlock.to_device(x.astype(np.float32), device.name)
            y = oarlock.softmax(there, device=device.name, provider=provider)
            np.testing.assert_allclose(y, softmax(x), rtol=1e-5)
