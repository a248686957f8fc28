"""`oarlock.torch` under autograd and its modes."""

import gc
import weakref

import pytest
import torch
from calls import CALLS, arguments, as_list, each_call, results_and_gradients
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from oarlock._early import EarlyLoss
from oarlock.torch import _operator
from oarlock.torch._adapter import ADAPTER


class Calls(list):
    names: list


@pytest.fixture
def kernel_calls(monkeypatch):
    """Which outputs each call computed, and their addresses."""
    calls = Calls()
    calls.names = []
    run_directly = _operator.run_directly

    def spy(*given):
        outputs = run_directly(*given)
        calls.append([None if output is None else output.data_ptr() for output in outputs])
        calls.names += [
            o.name for o, t in zip(given[0].outputs, outputs, strict=True) if t is not None
        ]
        return outputs

    monkeypatch.setattr(_operator, "run_directly", spy)
    monkeypatch.setattr(_operator.FRONT_END, "detour", spy)
    monkeypatch.setattr(ADAPTER, "run", spy)
    return calls


@each_call
def test_gradcheck(name):
    assert torch.autograd.gradcheck(CALLS[name][0], arguments(name))


@each_call
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_grad(name, mode):
    function, inputs = CALLS[name][0], arguments(name)
    with mode():
        results = as_list(function(*inputs))
    assert not any(result.requires_grad for result in results)
    assert_close(results, as_list(function(*inputs)), rtol=0, atol=0)


@each_call
def test_torch_func(name):
    x, *rest = (tensor.detach() for tensor in arguments(name))

    def loss(x):
        return sum(result.square().sum() for result in as_list(CALLS[name][0](x, *rest)))

    batch = torch.stack([x, x.flip(0)])
    expected = torch.stack([torch.autograd.functional.jacobian(loss, one) for one in batch])
    assert_close(torch.func.vmap(torch.func.grad(loss))(batch), expected)
    value, pull_back = torch.func.vjp(loss, x)
    with torch.no_grad():
        assert_close(pull_back(torch.ones_like(value))[0], expected[0])


@each_call
def test_dispatch_modes_see_the_ops(name, monkeypatch):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.namespace)
            return function(*args, **(kwargs or {}))

    function, inputs = CALLS[name][0], arguments(name)
    with Recorder():
        got = results_and_gradients(function, inputs)
    assert seen.count("oarlock") == 2
    # Against the same kernels: unwatched, a reduced loss would make its gradient early.
    monkeypatch.setattr(EarlyLoss, "plan", lambda *_: None)
    with torch.autograd.graph.save_on_cpu():  # under hooks, the extension leaves the plan to Python
        assert_close(got, results_and_gradients(function, inputs), rtol=0, atol=0)


def test_batched_upstream_gradients():
    x = torch.randn(4)
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(ot.tanh, x, vectorize=True), jacobian(torch.tanh, x))


def test_a_tensor_subclass_is_kept():
    class Tagged(torch.Tensor):
        pass

    x = torch.randn(3, requires_grad=True)
    y = ot.tanh(x.as_subclass(Tagged))
    assert type(y) is Tagged
    y.sum().backward()
    assert_close(x.grad, 1 - x.tanh() ** 2)


def test_checkpointing():
    function, inputs = CALLS["labels"][0], arguments("labels")
    got = results_and_gradients(lambda *a: checkpoint(function, *a, use_reentrant=False), inputs)
    assert_close(got, results_and_gradients(function, inputs), rtol=0, atol=0)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "output"), [(torch.float32, -1), (torch.bfloat16, 0)])
def test_grad_takes_our_buffer(kernel_calls, memory_format, dtype, output):
    x = torch.randn(2, 5, 3, 4).to(dtype, memory_format=memory_format).requires_grad_()
    ot.cross_entropy(x, torch.randint(5, (2, 3, 4))).backward()
    assert x.grad.data_ptr() == kernel_calls[-1][output]


def test_cross_entropy_saves_two_numbers_per_row():
    x, labels = torch.randn(6, 50, requires_grad=True), torch.randint(50, (6,))
    loss = ot.cross_entropy(x, labels, reduction="none")
    new = [
        t for t in loss.grad_fn.saved_tensors if t is not None and t is not x and t is not labels
    ]
    assert [tensor.shape for tensor in new] == [(2, 6)]


@pytest.mark.parametrize("name", ["softmax", "soft targets", "bce", "bce with logits"])
@pytest.mark.parametrize("which", [0, 1])
def test_only_the_wanted_gradient_is_computed(kernel_calls, name, which):
    function, inputs = CALLS[name][0], arguments(name)
    expected = results_and_gradients(function, inputs)[1 + which]
    inputs[1 - which].requires_grad_(False)
    kernel_calls.names.clear()
    assert_close(results_and_gradients(function, inputs)[1], expected)
    assert len({name for name in kernel_calls.names if name.startswith("grad_")}) == 1


def test_no_statistics_without_a_gradient(kernel_calls):
    with torch.no_grad():
        ot.cross_entropy(*arguments("labels"))
    assert kernel_calls[0][1:] == [None, None, None]


def test_inputs_without_a_gradient_are_refused():
    x, labels = arguments("return_softmax")
    ones = torch.ones_like(x, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"cross_entropy: divisor: .*requires grad"):
        ot.cross_entropy(x, labels, divisor=ones.sum())
    with pytest.raises(RuntimeError, match=r"hinge_loss: target: .*requires grad"):
        ot.hinge_loss(x, ones)
    with torch.no_grad():
        assert ot.hinge_loss(x, ones) > 0


def test_changing_a_saved_tensor_is_noticed():
    x, labels = arguments("return_softmax")
    loss = ot.cross_entropy(x, labels)
    labels.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_upstream_of_zeros_without_memory():
    x = torch.randn(3, requires_grad=True)
    torch.cat([torch.ones(2), ot.tanh(x)]).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


def test_lazily_negated_input():
    z = torch.tensor([1 + 2j, 3 - 4j], requires_grad=True)
    assert ot.relu(z.conj().imag).tolist() == [0, 4]
    with torch.no_grad():
        ot.relu(z.conj().imag, inplace=True)
    assert z.tolist() == [1, 3 - 4j]


def test_a_dropped_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        y = weakref.ref(ot.softmax(torch.randn(3, requires_grad=True), 0))
        assert y() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["relu", "silu"])
class TestInPlace:
    @pytest.mark.parametrize("requires_grad", [False, True])
    @pytest.mark.parametrize("part", [lambda h: h, lambda h: h[:, 1:]], ids=["whole", "view"])
    def test_as_pytorch(self, name, part, requires_grad):
        x = torch.randn(3, 4, requires_grad=requires_grad)
        outcomes = []
        for module in (ot, torch.nn.functional):
            hidden = 2 * x
            target = part(hidden)
            assert getattr(module, name)(target, inplace=True) is target
            assert hidden._version > 0
            gradient = torch.autograd.grad(hidden.square().sum(), x) if requires_grad else None
            outcomes.append((hidden, gradient))
        assert_close(*outcomes)

    @pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]], ids=["leaf", "view"])
    def test_a_leaf_is_refused_unchanged(self, name, part):
        x = torch.full((3,), -1.0, requires_grad=True)
        with pytest.raises(RuntimeError, match="leaf Variable"):
            getattr(ot, name)(part(x), inplace=True)
        assert x.tolist() == [-1, -1, -1]
