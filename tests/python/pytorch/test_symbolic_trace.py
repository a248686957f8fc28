"""`torch.fx.symbolic_trace` of programs that call our functions and modules."""

import inspect
import pickle

import pytest
import torch
from torch import fx, nn
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock.torch import gelu

FUNCTIONS = [name for name in ot.__all__ if name.islower() and name != "convert"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_one_node_with_all_its_arguments(name):
    function = getattr(ot, name)
    parameters = inspect.signature(function).parameters
    first, *others = parameters
    for traced in [p.name for p in parameters.values() if p.annotation is torch.Tensor]:
        graph = fx.Graph()
        proxy = fx.Proxy(graph.placeholder("x"))
        given = {parameter: parameter for parameter in parameters}
        node = function(**given | {traced: proxy}).node
        assert (len(graph.nodes), node.target) == (2, function)
        assert {first: node.args[0], **node.kwargs} == given | {traced: proxy.node}
        assert set(node.kwargs) == set(others)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), ot.PReLU(), ot.Softmax(1))
        self.activation = ot.silu
        self.head = ot.LinearCrossEntropyLoss(4, 5, bias=True)
        self.losses = nn.ModuleList([ot.CrossEntropyLoss(z_loss=0.1), ot.HingeLoss(), ot.MSELoss()])

    def forward(self, x, labels):
        hidden = self.activation(gelu(self.layers(x), approximate="tanh"))
        ot.elu(hidden, inplace=True)
        values, _ = ot.top_k(hidden, 2, dim=x.dim() - 1)
        scores = ot.token_scores(hidden, self.head.linear.weight, labels)
        targets = (labels, x > 0, x)
        losses = [loss(hidden, target) for loss, target in zip(self.losses, targets, strict=True)]
        return sum(losses) + self.head(hidden, labels) + values.sum() + scores.entropy.sum()


def test_a_traced_model_gives_the_same_results():
    model, inputs = Model(), (torch.randn(3, 4), torch.arange(3))
    traced = pickle.loads(pickle.dumps(fx.symbolic_trace(model)))
    results = []
    for module in (traced, model):
        (loss := module(*inputs)).backward()
        results.append((loss, {name: p.grad for name, p in module.named_parameters()}))
    assert_close(*results)
