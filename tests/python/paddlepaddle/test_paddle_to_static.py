"""`oarlock.paddle` under `paddle.jit`, and in static mode."""

import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import oarlock.paddle as op

REFUSAL = "gelu: expected Paddle's dynamic mode"


class Network(paddle.nn.Layer):
    def __init__(self, functions, layers):
        super().__init__()
        paddle.seed(0)
        self.first, self.second = paddle.nn.Linear(8, 8), paddle.nn.Linear(8, 5)
        self.gelu, self.loss = functions.gelu, layers.CrossEntropyLoss()

    def forward(self, x, label):
        return self.loss(self.second(self.gelu(self.first(x))), label)


def batch(rows):
    return paddle.randn([rows, 8]), paddle.randint(5, shape=[rows])


def test_to_static_trains():
    ours, stock = paddle.jit.to_static(Network(op, op)), Network(F, paddle.nn)
    for rows in (4, 4, 7):
        inputs = batch(rows)
        losses = [network(*inputs) for network in (ours, stock)]
        for loss in losses:
            loss.backward()
        assert_allclose(*losses, rtol=1e-5)
        for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
            assert_allclose(mine.grad, theirs.grad, rtol=1e-4, atol=1e-6)


def test_one_whole_graph_is_refused():
    with pytest.raises(NotImplementedError, match=rf"\b{REFUSAL}"):
        paddle.jit.to_static(Network(op, op), full_graph=True)(*batch(4))


def test_saving_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match=rf"\b{REFUSAL}"):
        paddle.jit.save(Network(op, op), str(tmp_path / "network"), batch(4))


def test_static_mode_is_refused():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [2, 3])
            with pytest.raises(NotImplementedError, match=REFUSAL):
                op.gelu(x)
    finally:
        paddle.disable_static()
