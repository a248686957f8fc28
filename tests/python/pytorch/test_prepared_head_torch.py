"""What `oarlock.torch.PreparedHead` adds: parameters, their changes, and PyTorch's generator."""

import pytest
import torch
from torch import nn

import oarlock.torch as O


@pytest.fixture
def layer():
    return nn.Linear(48, 3000)


def step(layer, hidden):
    layer.weight.grad = torch.zeros_like(layer.weight)
    layer.weight.grad[77] = -hidden
    torch.optim.SGD([layer.weight], lr=1, fused=True).step()


def set_one_element(layer, hidden):
    with torch.no_grad():
        layer.weight[77, 5] = 100 / hidden[5]


def swap_data(layer, hidden):
    layer.weight.data = layer.weight.data.index_copy(0, torch.tensor([77]), hidden[None])


def move_then_write(layer, hidden):
    layer.share_memory().bfloat16()
    layer.weight.data[77] = hidden


@pytest.mark.parametrize(
    "change",
    [
        step,
        set_one_element,
        swap_data,
        move_then_write,
        lambda layer, hidden: layer.weight.data[77].copy_(hidden),
        lambda layer, hidden: layer.bias.data[77].fill_(100),
    ],
)
def test_a_changed_layer_is_noticed(layer, change):
    head, hidden = O.PreparedHead(layer.weight, layer.bias), torch.randn(48)
    assert head.top_k(hidden, 1).indices != 77
    change(layer, hidden)
    assert head.top_k(hidden, 1).indices == 77
    assert head.stats.screened_tokens > 0


def test_a_weight_whose_memory_was_freed_is_refused(layer):
    head = O.PreparedHead(layer.weight)
    layer.weight.untyped_storage().resize_(0)
    # PyTorch 2.8 refuses to share it, which is a TypeError.
    with pytest.raises((TypeError, ValueError), match="PreparedHead: linear_weight: expected"):
        head.top_k(torch.randn(48), 1)


def test_the_default_seed_is_that_of_sample(layer):
    head, hidden = O.PreparedHead(layer.weight, layer.bias), torch.randn(4, 48, requires_grad=True)
    torch.manual_seed(5)
    drawn = [head.sample(hidden) for _ in range(2)]
    torch.manual_seed(5)
    expected = [O.sample(head.logits(hidden)) for _ in range(2)]
    assert torch.equal(torch.stack(drawn), torch.stack(expected))
    assert not torch.equal(*drawn)
    assert torch.equal(head.sample(hidden, seed=torch.tensor(3)), head.sample(hidden, seed=3))


def test_an_unsigned_seed_and_a_temperature_for_each_row(layer):
    head, hidden = O.PreparedHead(layer.weight), torch.randn(4, 48)
    for sample in (head.sample, lambda x, **options: O.sample(head.logits(x), **options)):
        assert torch.equal(sample(hidden, seed=2**64 - 5), sample(hidden, seed=-5))
        with pytest.raises(TypeError, match="sample: temperature: expected a number, got"):
            sample(hidden, temperature=torch.ones(4))


def test_inference_mode_autocast_and_compile(layer):
    hidden = torch.randn(2, 48)
    expected = layer(hidden).topk(3)
    with torch.inference_mode(), torch.autocast("cpu"):
        head = O.PreparedHead(layer.weight.clone(), layer.bias, calibration=hidden)
        found = head.top_k(hidden.clone(), 3)
    torch.testing.assert_close(tuple(found), tuple(expected))
    compiled = torch.compile(lambda x: head.top_k(x + 0, 3).indices + 0, backend="eager")
    assert torch.equal(compiled(hidden), expected.indices)
