"""A TorchScript trace holds our functions as custom ops, and our modules as PyTorch's ops."""

import io

import pytest
import torch
from calls import CALLS, arguments, results_and_gradients
from exporting import Calling
from torch import nn
from torch.jit._serialization import load, save  # public until TorchScript was withdrawn
from torch.jit._trace import trace
from torch.testing import assert_close

import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit._trace.TracerWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)


@pytest.mark.parametrize("name", CALLS)
def test_a_traced_function_takes_another_batch(name):
    function, larger = CALLS[name][0], arguments(name, rows=7)
    traced = trace(Calling(function), tuple(arguments(name)), check_trace=False)
    assert "oarlock::" in str(traced.graph)
    assert_close(results_and_gradients(traced, larger), results_and_gradients(function, larger))


def test_a_traced_model_needs_only_pytorch():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.ReLU(True), nn.LogSoftmax(1))
            self.loss = nn.MSELoss()

        def forward(self, x):
            return self.loss(self.net(x), x)

    model, x, file = ot.convert(Model()), torch.randn(5, 3), io.BytesIO()
    traced = trace(model, x[:2])
    assert "oarlock::" not in str(traced.inlined_graph)
    save(traced, file)
    file.seek(0)
    assert_close(load(file)(x), model(x))
