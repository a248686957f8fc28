"""An option that is off by default looks like a switch. True must not count as the number 1."""

import numpy as np
import paddle
import pytest
import torch
from torch.testing import assert_close

import oarlock
import oarlock.paddle as op
import oarlock.torch as ot
from oarlock.graph import Graph

OFF_BY_DEFAULT = ["gradient_sampling", "z_loss", "softcap", "label_smoothing", "divisor"]


def mapped(hidden, *rest, **options):
    return torch.vmap(lambda x: ot.linear_cross_entropy(x, *rest, seed=0, **options))(hidden[None])


def compiled(*tensors, **options):
    torch.compiler.reset()
    return torch.compile(ot.linear_cross_entropy, backend="eager")(*tensors, **options)


def in_a_graph(*arrays, **options):
    return Graph().linear_cross_entropy(*arrays, **options)


FRONT_ENDS = {
    "numpy": (oarlock.linear_cross_entropy, np.asarray),
    "torch": (ot.linear_cross_entropy, torch.from_numpy),
    "vmap": (mapped, torch.from_numpy),
    "compiled": (compiled, torch.from_numpy),
    "graph": (in_a_graph, np.asarray),
}


@pytest.mark.parametrize("option", OFF_BY_DEFAULT)
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_true_is_refused(front_end, option):
    function, tensor = FRONT_ENDS[front_end]
    square = np.eye(3, dtype=np.float32)
    message = f"linear_cross_entropy: {option}: expected a number, got True"
    with pytest.raises(TypeError, match=message):
        function(tensor(square), tensor(square), tensor(np.arange(3)), **{option: True})


@pytest.mark.parametrize("option", OFF_BY_DEFAULT[1:])
def test_paddle_refuses_it(option):
    square, labels = paddle.eye(3), paddle.arange(3)
    message = f"cross_entropy: {option}: expected a number, got True"
    with pytest.raises(TypeError, match=message):
        op.linear_cross_entropy(square, square, labels, **{option: True})
    with pytest.raises(TypeError, match=message):
        op.cross_entropy(square, labels, **{option: True})


@pytest.mark.parametrize("option", ["label_smoothing", "divisor"])
def test_paddle_refuses_it_where_its_own_ops_do_the_work(option):
    with pytest.raises(TypeError, match=f"cross_entropy: {option}: expected a number, got True"):
        op.cross_entropy(paddle.eye(3), paddle.arange(3), use_softmax=False, **{option: True})


def test_false_turns_a_z_loss_off():
    logits, labels = torch.eye(3), torch.arange(3)
    assert_close(ot.cross_entropy(logits, labels, z_loss=False), ot.cross_entropy(logits, labels))


def test_a_slope_of_true_is_pytorchs():
    """Published models have `LeakyReLU(True)`, meant as `inplace`, and were trained with it."""
    x = torch.tensor([-2.0, 3.0])
    assert_close(ot.LeakyReLU(True)(x), torch.nn.LeakyReLU(True)(x))
