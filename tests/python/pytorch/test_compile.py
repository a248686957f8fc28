"""`oarlock.torch` under torch.compile and the other tracers."""

import pytest
import torch
from calls import CALLS, arguments, as_list, each_call, results_and_gradients
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock.torch as ot


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # A cached graph would hide a change to a fake implementation or a gradient.
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def custom_op_calls(function, inputs):
    """The custom ops that a forward and a backward pass call, with their arguments."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "oarlock":
                calls.append((op, args, kwargs))
            return op(*args, **(kwargs or {}))

    with Recorder():
        results_and_gradients(function, inputs)
    return calls


def layout(tensors):
    return [(t.shape, t.stride(), t.dtype) for t in tensors]


@each_call
def test_fullgraph_with_dynamic_shapes(name):
    function = CALLS[name][0]
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (4, 7):
        inputs = arguments(name, rows=rows)
        with torch._dynamo.config.patch(error_on_recompile=True):
            assert_close(*(results_and_gradients(f, inputs) for f in (compiled, function)))


def test_inductor():
    module = ot.CrossEntropyLoss(label_smoothing=0.1)

    def model(x, labels):
        hidden = ot.softmax(ot.gelu(x[:, :, 1:]), 1)
        with torch.autocast("cpu"):
            return module(hidden, labels), ot.logsumexp(hidden, 1)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows in (2, 6):
        x = torch.randn(rows, 5, 4, 7, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
        inputs = [x.requires_grad_(), torch.randint(5, (rows, 3, 7))]
        assert_close(*(results_and_gradients(f, inputs) for f in (compiled, model)))
    with pytest.raises(IndexError, match="cross_entropy: target:"):
        compiled(x, inputs[1] + 5)


def test_the_head_under_inductor():
    def model(x, w, labels):
        with torch.autocast("cpu"):
            scores = ot.token_scores(x[:, :-1], w.T, labels[:, 1:])
            return ot.linear_cross_entropy(x[:, :-1], w.T, labels[:, 1:]) - scores.entropy.mean()

    x, w = torch.randn(2, 5, 3, requires_grad=True), torch.randn(3, 7, requires_grad=True)
    inputs = [x, w, torch.randint(7, (2, 5))]
    compiled = torch.compile(model, fullgraph=True)
    assert_close(*(results_and_gradients(f, inputs) for f in (compiled, model)))


@pytest.mark.parametrize("function", [ot.relu, ot.silu])
def test_in_place_on_an_input_of_the_graph(function):
    x = torch.randn(5)
    expected = function(x)
    torch.compile(function, fullgraph=True, backend="aot_eager")(x, inplace=True)
    assert_close(x, expected)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode_and_second_derivatives_of_torch_func():
    def derivatives(module, x, labels):
        def loss(x):
            return module.cross_entropy(module.silu(x), labels)

        penalty = torch.func.grad(lambda x: torch.func.grad(loss)(x).square().sum())
        return penalty(x), torch.func.jvp(torch.func.grad_and_value(loss), (x,), (x.cos(),))[1]

    inputs = (torch.randn(3, 4), torch.arange(3))
    compiled = torch.compile(derivatives, backend="aot_eager", fullgraph=True)
    assert_close(compiled(ot, *inputs), derivatives(torch.nn.functional, *inputs))


@each_call
def test_opcheck(name):
    forward, backward = custom_op_calls(CALLS[name][0], arguments(name))
    for (op, args, kwargs), differentiable in [(forward, True), (backward, False)]:
        leaves = [
            a if a is None else a.detach().requires_grad_(differentiable and a.requires_grad)
            for a in args
        ]
        assert set(torch.library.opcheck(op, leaves, kwargs).values()) == {"SUCCESS"}


@each_call
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 1).contiguous().permute(1, 2, 0),
        lambda x: x.repeat(1, 2, 2)[:, :5, ::2],
        lambda x: x[:, :1].expand(x.shape),
    ],
    ids=["permuted", "sliced", "expanded"],
)
def test_fake_outputs_have_the_real_layout(name, view, mixed):
    x, *rest = arguments(name, torch.float32 if mixed else torch.bfloat16)
    for op, args, kwargs in custom_op_calls(CALLS[name][0], [view(x.bfloat16()), *rest]):
        real = as_list(op(*args, **kwargs))
        mode = FakeTensorMode()
        fake = op(*(a if a is None else mode.from_tensor(a.detach()) for a in args), **kwargs)
        assert layout(as_list(fake)) == layout(real)


def test_fake_sizes_stay_symbols():
    def sizes(x, target):
        return ot.glu(x).shape[1], ot.cross_entropy(x, target, reduction="none").shape[0]

    traced = make_fx(sizes, tracing_mode="symbolic")(torch.ones(3, 8), torch.zeros(3).long())
    assert tuple(traced(torch.ones(5, 14), torch.zeros(5).long())) == (7, 5)


def test_a_fake_call_takes_a_seed_that_is_a_symbol():
    def loss(x, weight, target):
        return ot.linear_cross_entropy(x, weight, target, gradient_sampling=0.01)

    inputs = (torch.randn(3, 4), torch.randn(5, 4), torch.arange(3))
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert_close(
            torch.compile(loss, backend="aot_eager", fullgraph=True)(*inputs), loss(*inputs)
        )


def test_meta_tensors_get_the_errors_of_real_ones():
    for device in ("cpu", "meta"):
        with pytest.raises(IndexError, match=r"^softmax: dim: .* for input of shape \[2\], got 1"):
            ot.softmax(torch.ones(2, device=device), 1)


@each_call
def test_meta_tensors(name):
    function, inputs = CALLS[name][0], arguments(name)
    results = as_list(function(*(tensor.to("meta") for tensor in inputs)))
    assert all(result.is_meta for result in results)
    assert layout(results) == layout(as_list(function(*inputs)))


@pytest.mark.parametrize(
    "trace",
    [
        lambda module, inputs: make_fx(module)(*inputs),
        lambda module, inputs: torch.export.export(module, inputs).module(),
    ],
    ids=["make_fx", "export"],
)
def test_tracers_record_the_op(trace):
    module = ot.CrossEntropyLoss()
    traced = trace(module, tuple(arguments("return_softmax")))
    other_inputs = arguments("return_softmax")
    assert_close(traced(*other_inputs), module(*other_inputs))
