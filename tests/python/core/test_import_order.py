"""Oarlock, PyTorch and Paddle share a process, whichever comes first."""

import itertools

import pytest
from test_process import run_python

USE = """
import numpy, oarlock.paddle, oarlock.torch
x = numpy.zeros((64, 1024), numpy.float32)
t, p = torch.tensor(x, requires_grad=True), paddle.to_tensor(x, stop_gradient=False)
oarlock.torch.sigmoid(t).sum().backward()
oarlock.paddle.sigmoid(p).sum().backward()
print(oarlock.sigmoid(x)[0, 0], t.grad[0, 0].item(), p.grad[0, 0].item())
print((t @ t.T).sum().item(), (p @ p.T).sum().item())
"""
ORDERS = [", ".join(order) for order in itertools.permutations(["oarlock", "torch", "paddle"])]
QUICK = "paddle, oarlock, torch"  # the other tests import torch, paddle, oarlock


@pytest.mark.parametrize(
    "order", [pytest.param(o, marks=[] if o == QUICK else pytest.mark.full) for o in ORDERS]
)
def test_any_order(order):
    assert run_python(f"import {order}\n{USE}") == ["0.5", "0.25", "0.25", "0.0", "0.0"]


def test_paddle_is_enough():
    source = """
        import sys
        sys.modules["torch"] = None
        import oarlock
        print("paddle" in sys.modules)
        import oarlock.paddle, paddle
        print(oarlock.paddle.softmax(paddle.zeros([2]))[0].item())
    """
    assert run_python(source) == ["False", "0.5"]
