"""`top_k` and `sample` with autograd, transforms, compilers and PyTorch's generator."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("shape", "k", "dim"), [((3, 9), 4, -1), ((5, 2, 3), 5, 0), ((2, 3), 0, 1), ((), 1, 0)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_top_k_and_its_gradient_are_pytorchs(shape, k, dim, dtype):
    x = torch.randperm(torch.Size(shape).numel()).view(shape).to(dtype).requires_grad_()
    ours, theirs = ot.top_k(x, k, dim), torch.topk(x, k, dim)
    assert_close(tuple(ours), tuple(theirs), rtol=0, atol=0)
    assert not ours.indices.requires_grad
    upstream = torch.randn_like(theirs.values)
    assert_close(*(torch.autograd.grad(result.values, x, upstream) for result in (ours, theirs)))


def test_top_k_has_higher_and_forward_derivatives():
    def squares(x):
        return ot.top_k(x, 2).values.square()

    x = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(squares, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(squares, x)
    assert_close(torch.func.jacrev(squares)(x), torch.autograd.functional.jacobian(squares, x))


def test_top_k_does_not_save_its_input():
    leaf = torch.tensor([1.0, 3.0, 2.0], requires_grad=True)
    x = leaf * 1
    values = ot.top_k(x, 2).values
    x.zero_()
    values.sum().backward()
    assert leaf.grad.tolist() == [0, 1, 1]


def test_vmap():
    x = torch.randn(4, 3, 50, requires_grad=True)
    mapped = torch.vmap(lambda rows: ot.top_k(rows, 2))(x)
    assert_close(tuple(mapped), tuple(x.topk(2)))
    assert torch.autograd.grad(mapped.values.sum(), x)[0].sum() == 24

    seeds = torch.arange(4)
    drawn = torch.vmap(lambda rows, seed: ot.sample(rows, seed=seed))(x, seeds)
    assert_close(drawn, torch.stack([ot.sample(x[i], seed=i) for i in range(4)]))
    flat = torch.zeros(20, 1000)
    assert len(torch.vmap(ot.sample, randomness="same")(flat).unique()) == 1
    assert len(torch.vmap(ot.sample, randomness="different")(flat).unique()) > 10
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(ot.sample)(flat)


def test_the_default_seed_comes_from_pytorchs_generator():
    x = torch.zeros(20, 1000, requires_grad=True)
    torch.manual_seed(7)
    first, second = ot.sample(x), ot.sample(x)
    torch.manual_seed(7)
    ot.sample(x, temperature=0), ot.sample(x, seed=1)  # these draw no seed
    assert torch.equal(ot.sample(x), first) and not torch.equal(first, second)
    assert torch.equal(ot.sample(x, seed=1), oarlock.sample(x.detach(), seed=1))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compiled_code_draws_new_seeds(backend):
    def twice(x):
        return torch.stack([ot.sample(x, top_k=900, top_p=0.9) for _ in range(2)])

    compiled = torch.compile(twice, fullgraph=True, backend=backend)
    x = torch.zeros(20, 1000)
    torch.manual_seed(7)
    drawn = torch.cat([compiled(x), compiled(x)])
    assert len(drawn.unique(dim=0)) == 4
    torch.manual_seed(7)
    assert torch.equal(compiled(x), drawn[:2])


def test_fullgraph_with_dynamic_shapes_and_seeds():
    def step(x, seed):
        values, indices = ot.top_k(x, 3)
        return values, indices, ot.sample(x, temperature=0.5, min_p=0.1, seed=seed)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, seed in [(4, 11), (7, 12)]:
        x = torch.randn(rows, 5 * rows + 1, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=True):
            results = [function(x, seed) for function in (compiled, step)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result[0].square().sum(), x) for result in results))


def test_fake_and_meta_tensors():
    def layouts(x):
        results = (*ot.top_k(x, 2, 1), ot.sample(x), ot.sample(x, top_k=2, seed=1, dim=0))
        return [(result.shape, result.stride(), result.dtype) for result in results]

    x = torch.randn(3, 4, 5, dtype=torch.bfloat16).mT
    assert layouts(x.to("meta")) == layouts(x)
    with FakeTensorMode() as mode:
        fake = layouts(mode.from_tensor(x))
    assert fake == layouts(x)


def test_errors_have_the_parameters_names():
    x = torch.zeros(2, 3)
    with pytest.raises(RuntimeError, match=r"^top_k: k: expected 0 to 3 for input of shape"):
        ot.top_k(x, 4)
    with pytest.raises(IndexError, match=r"^sample: dim: expected -2 to 1 for logits of shape"):
        ot.sample(x, dim=2)
    with pytest.raises(RuntimeError, match=r"^sample: logits: expected no NaN"):
        ot.sample(x / 0)
    for bad in (None, [1.0], x.long()):
        with pytest.raises(TypeError, match=r"^top_k: input: expected"):
            ot.top_k(bad, 1)
        with pytest.raises(TypeError, match=r"^sample: logits: expected"):
            ot.sample(bad)
