"""`oarlock.torch` on CUDA tensors, which `./dev gpu` runs.

Without a GPU, the tests that need nothing of CUDA's own run on the CPU, which keeps them right.
The expected values come from the `reference` device, as that build has no `cpu`.
"""

import inspect
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import calls
import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot
from oarlock.torch import _conventions, _custom_op, _direct, _operator

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="PyTorch finds no GPU")
F64, F32, F16, BF16 = torch.float64, torch.float32, torch.float16, torch.bfloat16


def signs(rows, dtype):
    return torch.randn(rows, 5, 3).sign().to(dtype)


def plain_call(function):
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return function, [calls.logits] if len(required) == 1 else len(required) * [calls.probabilities]


# Every function. Those that are not named here take tensors of one shape, and no option.
SPECIAL = {
    "threshold": (partial(ot.threshold, threshold=0.25, value=2.0), [calls.logits]),
    "kl_div": (partial(ot.kl_div, reduction="batchmean"), [calls.logits, calls.probabilities]),
    "top_k": (lambda x: ot.top_k(x, 2, 1).values, [calls.logits]),
    "nll_loss": (ot.nll_loss, [calls.logits, calls.labels, calls.weights(5)]),
    "hinge_embedding_loss": (ot.hinge_embedding_loss, [calls.logits, signs]),
    "multi_margin_loss": (
        lambda x, y: ot.multi_margin_loss(x[..., 0], y[:, 1]),
        [calls.logits, calls.labels],
    ),
}
IN_CALLS = {"hinge_loss", "linear_cross_entropy", "linear_kl_div"}
IN_CALLS |= {"ctc_loss", "ctc_loss_with_logits"}
IN_CALLS |= {"convert", *(name for name in ot.__all__ if name.endswith("_"))}
IN_CALLS |= {"cosine_embedding_loss", "multilabel_margin_loss"}
IN_CALLS.add("gumbel_softmax")  # each device has draws of its own
IN_CALLS.add("sample")  # it has no gradient, and a test of its own
CALLS = {n: plain_call(getattr(ot, n)) for n in ot.__all__ if n.islower() and n not in IN_CALLS}
CALLS |= calls.CALLS | SPECIAL
each_call = pytest.mark.parametrize("name", CALLS)


def arguments(name, dtype):
    return [make(4, dtype) for make in CALLS[name][1]]


class OnReference:
    def __init__(self, op):
        self.op = op

    def run(self, inputs, options, wanted, wide, out, device, provider, *rest):
        return self.op.run(inputs, options, wanted, wide, out, "reference", None, *rest)


@contextmanager
def on_reference():
    with pytest.MonkeyPatch.context() as patch:
        ops = {op: OnReference(relabelled) for op, relabelled in _direct.RELABELLED.items()}
        patch.setattr(_direct, "RELABELLED", ops)
        patch.setattr(_operator.FRONT_END, "detour", _direct.run_directly)
        yield


def moved(tensors, device=DEVICE, dtype=None):
    def move(tensor):
        new = tensor.detach().to(device, dtype if tensor.is_floating_point() else None, copy=True)
        return new.requires_grad_(tensor.requires_grad)

    return [move(tensor) for tensor in tensors]


def exact(function, inputs):
    with on_reference():
        return results_and_gradients(function, moved(inputs, "cpu", F64))


def assert_near(got, expected, dtype):
    """Relative to the largest element too: `oarlock check` has the strict bounds."""
    tolerance = {F64: 1e-13, F32: 1e-5}.get(dtype, 4 * torch.finfo(dtype).eps)
    for a, b in zip(got, expected, strict=True):
        assert a.device.type == DEVICE
        floor = tolerance * b.abs().max().item()
        assert_close(a.double(), b.to(a.device, F64), rtol=tolerance, atol=floor)


@each_call
@pytest.mark.parametrize("dtype", [F64, F32, F16, BF16], ids=str)
def test_values_and_gradients(name, dtype):
    function, inputs = CALLS[name][0], moved(arguments(name, dtype))
    assert_near(results_and_gradients(function, inputs), exact(function, inputs), dtype)


@pytest.mark.parametrize("shape", [(300, 1000), (9, 50257), (3, 2**18 + 1), (5, 300, 77)], ids=str)
@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
def test_values_of_long_rows_are_pytorchs_and_repeat(shape, dtype):
    def model(module, x, labels):
        return module.softmax(x, 1), module.cross_entropy(x, labels, reduction="none")

    x = torch.randn(shape).to(dtype).requires_grad_()
    inputs = moved([x, torch.randint(shape[1], (shape[0], *shape[2:]))])
    got, again = (results_and_gradients(partial(model, ot), inputs) for _ in range(2))
    assert_near(got, results_and_gradients(partial(model, F), moved(inputs, dtype=F64)), dtype)
    assert all(map(torch.equal, got, again))


@pytest.mark.parametrize("dtype", [F32, F16, BF16], ids=str)
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("scratch_bytes", [0, 2**24])
def test_values_of_a_head_in_chunks(dtype, reduction, scratch_bytes):
    def ours(x, w, y, b):
        options = {"reduction": reduction, "scratch_bytes": scratch_bytes}
        return ot.linear_cross_entropy(x, w, y, linear_bias=b, **options)

    def plain(x, w, y, b):
        return F.cross_entropy(F.linear(x, w, b), y, reduction=reduction)

    tokens, width, classes = (700, 384, 50257) if HAS_GPU else (70, 24, 1001)
    floats = [
        torch.randn(tokens, width),
        torch.randn(classes, width) / width**0.5,
        torch.randn(classes),
    ]
    x, w, b = (tensor.to(dtype).requires_grad_() for tensor in floats)
    labels = torch.randint(classes, (tokens,)).masked_fill_(torch.rand(tokens) < 0.2, -100)
    inputs = moved([x, w, labels, b])
    expected = results_and_gradients(plain, moved(inputs, dtype=F64))
    assert_near(results_and_gradients(ours, inputs), expected, dtype)


@pytest.mark.parametrize("dtype", [F64, F32, F16, BF16], ids=str)
def test_top_k_and_sample_give_the_references_classes(dtype):
    def choose(x):
        options = [{}, {"top_p": 0.5}, {"top_k": 50, "top_p": 0.9, "min_p": 0.01}]
        drawn = [ot.sample(x, seed=1, **some) for some in options]
        return [*drawn, *(ot.top_k(x, k).indices for k in (50, 3000))]

    x = (3 * torch.randn(2, 50257)).to(dtype)
    with on_reference():
        expected = choose(x)
    assert_close(choose(x.to(DEVICE)), expected, check_device=False)


@needs_gpu
def test_a_graph_draws_a_new_seed_at_each_replay():
    x = torch.zeros(20, 1000, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = ot.sample(x)
    graph.replay()
    first = drawn.clone()
    graph.replay()
    assert not torch.equal(drawn, first)


@needs_gpu
def test_more_elements_than_32_bits_count():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB")
    x = torch.empty(2**19 + 1, 2**12, dtype=BF16, device="cuda").normal_()
    for function in (ot.gelu, partial(ot.softmax, dim=1)):
        assert torch.equal(function(x)[-2:], function(x[-2:]))


@needs_gpu
@each_call
def test_on_a_side_stream(name):
    function, values = CALLS[name][0], moved(arguments(name, F32))
    expected = results_and_gradients(function, values)
    inputs = [torch.zeros_like(value).requires_grad_(value.requires_grad) for value in values]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a kernel on any other stream would read the zeros
        with torch.no_grad():
            for tensor, value in zip(inputs, values, strict=True):
                tensor.copy_(value)
        got = results_and_gradients(function, inputs)
    torch.cuda.synchronize()
    assert_close(got, expected, rtol=0, atol=0)


@needs_gpu
@each_call
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_a_graph_replays_on_new_data(name, dtype):
    """A capture also fails on any wait or allocation behind PyTorch's back."""
    function = CALLS[name][0]
    results_and_gradients(function, moved(arguments(name, dtype)))  # makes cuBLAS's handle
    inputs = moved(arguments(name, dtype))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = results_and_gradients(function, inputs)
    for _ in range(2):
        values = moved(arguments(name, dtype))
        with torch.no_grad():
            for tensor, value in zip(inputs, values, strict=True):
                tensor.copy_(value)
        graph.replay()
        assert_close(got, results_and_gradients(function, values), rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("op", ["cross_entropy", "linear_cross_entropy"])
@pytest.mark.parametrize("label", [-4, 3, 2**32 + 1])
@pytest.mark.parametrize("reporter", ["synchronize", "the next call"])
def test_a_bad_label_is_reported_once_and_the_device_goes_on(op, label, reporter):
    x, good, bad = moved([torch.randn(2, 3), torch.tensor([0, 1]), torch.tensor([0, label])])
    operands = [x] if op == "cross_entropy" else [x, torch.eye(3, device="cuda")]
    loss = partial(getattr(ot, op), *operands, reduction="none")
    assert loss(bad).isnan().tolist() == [False, True]
    with pytest.raises(IndexError, match=rf"{op}: target: .*\[0, 3\).*got {label}"):
        oarlock.synchronize() if reporter == "synchronize" else ot.relu(x)
    oarlock.synchronize()
    assert_close(loss(good), F.cross_entropy(x, good, reduction="none"))


def test_a_0d_cpu_tensor_is_a_number():
    def model(x, labels, number):
        return (
            ot.cross_entropy(x, labels, divisor=number.long()),
            ot.binary_cross_entropy_with_logits(x, x.detach().sigmoid(), pos_weight=number),
            ot.margin_ranking_loss(x[0, 0, 0], number, x.new_ones(())),
            ot.soft_margin_loss(x, number),
            ot.swiglu(number, x),
        )

    inputs = [*moved(arguments("return_softmax", F32)), torch.tensor(3.0)]
    assert_near(results_and_gradients(model, inputs), exact(model, inputs), F32)


@needs_gpu
def test_other_cpu_tensors_are_refused():
    with pytest.raises(RuntimeError, match=r"cross_entropy: target: .*cuda:0.*cpu"):
        ot.cross_entropy(torch.randn(2, 3, device="cuda"), torch.tensor([0, 1]))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", ["softmax", "head"])
def test_a_gpu_that_is_not_the_current_one(name):
    function, inputs = CALLS[name][0], moved(arguments(name, F32), "cuda:1")
    assert_near(results_and_gradients(function, inputs), exact(function, inputs), F32)
    assert torch.cuda.current_device() == 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_other_gpu_gets_no_context():
    program = """
import numpy, oarlock, torch
oarlock.relu(oarlock.to_device(numpy.ones(3), "cuda:1")).numpy()
print([torch._C._cuda_hasPrimaryContext(i) for i in range(2)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[False, True]\n"


@pytest.fixture
def tf32_restored():
    yield
    torch.backends.cuda.matmul.allow_tf32 = False


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_the_head_follows_the_tf32_setting(compiled, tf32_restored):
    """The shapes suit the tensor cores, since cuBLAS is free to do without TF32."""

    def model(x, w, labels):
        return ot.linear_cross_entropy(x, w, labels, reduction="none")

    floats = [torch.randn(256, 128), torch.randn(512, 128) / 8]
    inputs = moved([*(t.requires_grad_() for t in floats), torch.randint(512, (256,))])
    expected = results_and_gradients(
        lambda x, w, labels: F.cross_entropy(x @ w.T, labels, reduction="none"),
        moved(inputs, dtype=F64),
    )
    function = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    has_tf32 = HAS_GPU and torch.cuda.get_device_capability() >= (8, 0)
    for allowed in (True, False):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        for got, exactly in zip(results_and_gradients(function, inputs), expected, strict=True):
            error = ((got - exactly).norm() / exactly.norm()).item()
            assert 1e-5 < error < 2e-3 if allowed and has_tf32 else error < 2e-6


def test_a_float32_model_is_patched_under_tf32(tf32_restored):
    models = pytest.importorskip("language_models")
    from oarlock.transformers import patch

    model = models.tiny().to(DEVICE)
    tokens = torch.randint(models.VOCABULARY, (2, 9), device=DEVICE)
    expected = model(tokens, labels=tokens).loss
    torch.backends.cuda.matmul.allow_tf32 = True
    patch(model)
    assert_near([model(tokens, labels=tokens).loss], [expected], F16)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_the_head_under_autocast(dtype):
    function, inputs = CALLS["head"][0], moved(arguments("head", dtype), dtype=F32)
    with torch.autocast(DEVICE, dtype):
        got = results_and_gradients(function, inputs)
    assert {tensor.dtype for tensor in got} == {F32}
    expected = exact(function, inputs)
    assert_near(got[:1], expected[:1], F32)
    assert_near(got, expected, dtype)


@contextmanager
def fake_cuda_autocast():
    """torch.autocast turns itself off without a GPU."""
    with FakeTensorMode():
        torch.set_autocast_enabled("cuda", True)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_cuda_autocast_widens_what_pytorch_widens(name):
    with fake_cuda_autocast():
        x = torch.empty(2, 3, dtype=F16, device="cuda")
        assert getattr(ot, name)(x, 1).dtype == getattr(torch, name)(x, 1).dtype == F32
        assert ot.gelu(x).dtype == F16


def test_a_0d_cpu_tensor_moves_before_it_is_broadcast():
    with FakeTensorMode():
        x, number = torch.empty(2, 3, device="cuda"), torch.empty((), dtype=F64)
        moved_number, same = _conventions.on_one_device([number, x])
        assert (moved_number.is_cuda, moved_number.dtype, same is x) == (True, F64, True)
        assert ot.swiglu(number, x).is_cuda


def test_cuda_autocast_narrows_the_heads_factors(monkeypatch):
    seen, run = [], _custom_op.CustomOp.run
    monkeypatch.setattr(
        _custom_op.CustomOp, "run", lambda op, *rest: seen.append(rest[0]) or run(op, *rest)
    )
    with fake_cuda_autocast():
        x, w, b = (torch.empty(shape, device="cuda") for shape in [(2, 3), (5, 3), (5,)])
        labels = torch.empty(2, dtype=torch.int64, device="cuda")
        assert ot.linear_cross_entropy(x, w, labels, linear_bias=b).dtype == F32
        assert ot.token_scores(x, w, labels).logprob.dtype == F32
        assert ot.linear_kl_div(x, w, teacher_input=x, teacher_weight=w).dtype == F32
    assert [[t.dtype for t in inputs[:2]] for inputs in seen] == 3 * [[F16, F16]]
    assert (seen[0][3].dtype, seen[2][3].dtype) == (F32, F16)  # the bias; the teacher's weight


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"] if HAS_GPU else [None])
def test_compile(mode):
    """test_compile.py runs Inductor on the CPU."""

    def model(x, w, labels, bias):
        hidden = ot.softmax(ot.gelu(x), -1)
        return ot.linear_cross_entropy(hidden, w, labels, linear_bias=bias) + ot.logsumexp(x, 2)

    torch.compiler.reset()
    how = {"mode": mode} if HAS_GPU else {"backend": "aot_eager"}
    compiled = torch.compile(model, fullgraph=True, **how)
    for _ in range(3):  # warm up, capture, replay
        inputs = moved(arguments("token_scores", F32))
        assert_near(results_and_gradients(compiled, inputs), exact(model, inputs), F32)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_patched_model_has_the_stock_loss(autocast):
    models = pytest.importorskip("language_models")
    from oarlock.transformers import patch

    model = models.tiny().to(DEVICE, F32 if autocast else BF16)
    tokens = torch.randint(models.VOCABULARY, (2, 9), device=DEVICE)

    def step():
        with torch.autocast(DEVICE, BF16, enabled=autocast):
            loss = model(tokens, labels=tokens).loss
        assert loss.dtype == F32
        return [loss, *torch.autograd.grad(loss, model.lm_head.weight)]

    expected = step()
    patch(model)
    assert_near(step(), expected, BF16)


@needs_gpu
@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_cudnn_provider(dtype, axis):
    x, upstream = torch.randn(2, 7, 300, 33, dtype=dtype, device="cuda")
    y = oarlock.softmax(x, axis, provider="cudnn")
    got = [y, oarlock.softmax_grad(upstream, y, axis, provider="cudnn")]
    assert_near(got, [x.double().softmax(axis), oarlock.softmax_grad(upstream, y, axis)], dtype)
