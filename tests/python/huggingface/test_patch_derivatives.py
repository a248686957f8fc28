"""Higher derivatives and exports of a patched model, against the stock one."""

import pytest
import torch
from exporting import Calling, each_exporter, exported
from language_models import VOCABULARY, tiny
from patched_steps import batch, pair
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings(
    "error:patch", "ignore:`torch.jit.script` is deprecated", "ignore:There is a performance drop"
)


def models(family="llama"):
    """PyTorch's fused attention has no second derivative."""
    model = tiny(family, use_cache=False)
    model.set_attn_implementation("eager")
    return pair(model)


def directions(model):
    return [torch.arange(p.numel()).cos().view(p.shape) / 10 for p in model.parameters()]


def by_reverse_mode(model):
    parameters = list(model.parameters())
    gradients = torch.autograd.grad(model(**batch()).loss, parameters, create_graph=True)
    return torch.autograd.grad(gradients, parameters, directions(model))


def by_torch_func(model):
    names, inputs = [name for name, _ in model.named_parameters()], batch()

    def loss(values):
        parameters = dict(zip(names, values, strict=True))
        return torch.func.functional_call(model, parameters, (), inputs).loss

    values = [parameter.detach() for parameter in model.parameters()]
    return torch.func.jvp(torch.func.grad(loss), (values,), (directions(model),))[1]


def with_checkpoints(model):
    model.train().gradient_checkpointing_enable()
    return by_reverse_mode(model)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize("product", [by_reverse_mode, by_torch_func, with_checkpoints])
@pytest.mark.parametrize("family", ["gemma2", "phi"])
def test_hessian_vector_products(family, product):
    got, expected = (flat(product(model)) for model in models(family))
    assert (got - expected).norm() < 2e-5 * expected.norm()


def test_a_hessian_vector_product_under_autocast():
    patched, stock = models()
    exact = flat(by_reverse_mode(stock))
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (flat(by_reverse_mode(model)) for model in (patched, stock))
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


def tokens(rows, length):
    return torch.randint(3, VOCABULARY, (rows, length))


def with_labels(model):
    module = Calling(lambda ids: tuple(model(ids, attention_mask=ids > 0, labels=ids)[:2]))
    module.model = model
    return module


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.full)])
def test_torch_export_keeps_the_logits(strict):
    patched, stock = models()
    sizes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    example, other = ({"input_ids": t, "labels": t + 0} for t in (tokens(2, 5), tokens(3, 7)))
    shapes = dict.fromkeys(example, sizes)
    program = torch.export.export(patched, (), example, dynamic_shapes=shapes, strict=strict)
    assert torch.ops.oarlock.cross_entropy.default in [node.target for node in program.graph.nodes]
    assert_close(dict(program.module()(**other)), dict(stock(**other)))


@pytest.mark.full
@each_exporter
def test_onnx(dynamo):
    patched, stock = map(with_labels, models())
    run = exported(patched, [tokens(2, 5)], [[0, 1]], dynamo)
    other = tokens(3, 7)
    assert_close(run(other), list(stock(other)), rtol=1e-4, atol=1e-5)
