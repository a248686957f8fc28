"""`top_k` and `sample` with Paddle's autograd and generator."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_array_equal
from test_paddle_autograd import amp

import oarlock
import oarlock.paddle as op


def numbers(tensor):
    return tensor.astype("float64").numpy()


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "k", "axis"), [((3, 9), 4, -1), ((5, 2, 3), 5, 0), ((2, 3), 0, 1), ((), 1, 0)]
)
def test_top_k_and_its_gradient(shape, k, axis, dtype):
    array = np.random.default_rng(0).permutation(int(np.prod(shape))).reshape(shape) + 1.0
    x = paddle.to_tensor(array).astype(dtype)
    x.stop_gradient = False
    values, indices = op.top_k(x, k, axis)
    expected = oarlock.top_k(np.asarray(array), k, axis=axis)
    assert (values.dtype, indices.stop_gradient) == (x.dtype, True)
    assert_array_equal(numbers(values), expected.values, strict=True)
    assert_array_equal(indices.numpy(), expected.indices, strict=True)
    values.astype("float64").square().sum().backward()
    assert_array_equal(numbers(x.grad), 2 * array * np.isin(array, expected.values))


def test_amp_leaves_the_values_as_they_are():
    x = paddle.to_tensor([1.001, 2.001], stop_gradient=False)
    with amp("O2", "bfloat16"):
        values = op.top_k(x, 1).values
    assert values.tolist() == x.tolist()[1:]


def test_sample_is_the_cores_with_a_seed_from_paddles_generator():
    x = paddle.randn([20, 1000])
    options = {"temperature": 2, "top_k": 500, "top_p": 0.9, "min_p": 0.01}
    expected = oarlock.sample(x.numpy(), seed=4, **options)
    for seed in (4, paddle.to_tensor(4)):
        assert_array_equal(op.sample(x, seed=seed, **options).numpy(), expected, strict=True)
    paddle.seed(7)
    first, second = op.sample(x).tolist(), op.sample(x).tolist()
    paddle.seed(7)
    assert op.sample(x, temperature=0).tolist() == x.argmax(1).tolist()
    assert op.sample(x).tolist() == first != second


def test_errors_name_the_function_once():
    with pytest.raises(ValueError, match=r"^top_k: k: expected 0 to 3 for x of shape"):
        op.top_k(paddle.zeros([3]), 4)
    with pytest.raises(ValueError, match=r"^sample: logits: expected no NaN"):
        op.sample(paddle.full([3], np.nan))
