"""`oarlock.torch` on the device of stand_in_device.py. test_stand_in_device.py runs this file."""

import copy
import subprocess
import types
import warnings
from pathlib import Path

import pytest
import stand_in_device as device
import torch
from calls import CALLS, arguments, as_list, each_call
from language_models import VOCABULARY, tiny
from stand_in_device import State, download, upload
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot
from oarlock import _foreign
from oarlock.transformers import patch

HERE = Path(__file__).parent

pytestmark = pytest.mark.filterwarnings("ignore:Oarlock has no kernels")


def results_and_gradients(function, inputs, move=lambda tensor: tensor):
    inputs = list(map(move, inputs))
    results = as_list(function(*inputs))
    floats = [result for result in results if result.requires_grad]
    upstreams = [move(torch.arange(r.numel()).cos().view(r.shape).to(r.dtype)) for r in floats]
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return [*results, *(torch.autograd.grad(floats, leaves, upstreams) if floats else ())]


def assert_as_on_the_cpu(function, inputs, tolerance=2e-5):
    expected = results_and_gradients(function, inputs)
    results = results_and_gradients(function, inputs, upload)
    for result, exact in zip(results, expected, strict=True):
        assert result.device == device.DEVICE
        assert_close(download(result), exact, rtol=tolerance, atol=tolerance, equal_nan=True)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda x: x.double(), "no float64"),
        (lambda x: x.sum(dtype=torch.float64), "no float64"),
        (lambda x: x.cpu(), "a copy"),
        (lambda x: x.tolist(), "a copy"),
        (lambda x: torch.tensor(1.0, device=x.device), "a copy"),
        (lambda x: torch.randint(2**62, (), device=x.device), "32 bits"),
        (lambda x: x[0].item(), "would wait"),
        (lambda x: x.nonzero(), "would wait"),
        (lambda x: x + torch.ones(2), "device"),
        (lambda x: x.gather(0, torch.zeros(1, dtype=torch.int64)), "device"),
        (lambda x: x.gather(0, x.long() + 1), "out of bounds"),
        (lambda x: torch.mm(x[None], x[:, None], out_dtype=x.dtype), "as mps does"),
    ],
)
def test_the_stand_in_is_strict(mistake, complaint):
    with pytest.raises((RuntimeError, TypeError), match=complaint):
        mistake(upload(torch.ones(2)))


def test_the_first_call_warns(monkeypatch):
    monkeypatch.setattr(_foreign, "_announced", set())
    x = upload(torch.randn(3, requires_grad=True))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ot.relu(torch.ones(1))
        assert not caught
        ot.softmax(ot.gelu(x), 0).sum().backward()
    assert [str(warning.message)[:34] for warning in caught] == [
        "Oarlock has no kernels for standin"
    ]


@each_call
def test_every_call(name):
    assert_as_on_the_cpu(CALLS[name][0], arguments(name, torch.float32))


@pytest.mark.parametrize("name", ["prelu", "softmax", "labels", "mse", "head", "token_statistics"])
def test_sixteen_bits(name):
    assert_as_on_the_cpu(CALLS[name][0], arguments(name, torch.bfloat16), 2**-7)


@pytest.mark.parametrize("name", ["silu", "softmax", "labels", "head", "jensen-shannon"])
def test_second_derivatives(name):
    def gradients(*inputs):
        total = sum(result.square().sum() for result in as_list(CALLS[name][0](*inputs)))
        return torch.autograd.grad(total, inputs[0], create_graph=True)

    assert_as_on_the_cpu(gradients, arguments(name, torch.float32), 2e-4)


def test_compiled():
    function = torch.compile(CALLS["head"][0], backend="aot_eager", fullgraph=True)
    inputs = arguments("head", torch.float32)
    expected = results_and_gradients(CALLS["head"][0], inputs)
    assert_close(list(map(download, results_and_gradients(function, inputs, upload))), expected)


def test_results_have_the_kernels_strides():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    for function in (ot.gelu, lambda x: ot.softmax(x, 1), lambda x: ot.top_k(x, 2, 1).values):
        assert function(upload(x)).stride() == function(x).stride()


def test_tensors_on_the_cpu():
    x, labels = torch.randn(4, 3), torch.tensor([0, 1, 2, 1])
    divisor = torch.tensor(3.0, dtype=torch.float64)  # 0-d, and so a number
    loss = ot.cross_entropy(upload(x), upload(labels), divisor=divisor)
    assert_close(download(loss), ot.cross_entropy(x, labels, divisor=3.0))
    message = (
        "cross_entropy: target: expected a tensor on device standin:0, as input is, got one on cpu"
    )
    with pytest.raises(ValueError, match=message):
        ot.cross_entropy(upload(x), labels)
    with pytest.raises(ValueError, match="cross_entropy: target: expected a tensor on device cpu"):
        ot.cross_entropy(x, upload(labels))


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("bad", [3, -1, 2**32])
def test_a_bad_label_is_not_read(classes, bad):
    x, weight = upload(torch.randn(2, classes)), upload(torch.ones(classes))
    labels, hidden = upload(torch.tensor([0, bad])), upload(torch.ones(2, 2))
    for loss in (ot.cross_entropy, ot.nll_loss):
        assert download(loss(x, labels, weight)).isnan()
    assert download(ot.linear_cross_entropy(hidden, x.T, labels, weight=weight)).isnan()


def test_autocast():
    hidden, weight = torch.randn(40, 8).bfloat16(), torch.randn(50, 8)
    labels = torch.randint(50, (40,))
    expected = ot.linear_cross_entropy(hidden.float(), weight, labels)
    hidden, weight, labels = upload(hidden), upload(weight), upload(labels)
    with torch.autocast("standin", torch.bfloat16):
        assert torch.nn.functional.linear(hidden, weight).dtype == torch.bfloat16
        for scratch_bytes in (0, 1):
            loss = ot.linear_cross_entropy(hidden, weight, labels, scratch_bytes=scratch_bytes)
            assert_close(download(loss), expected)
        assert ot.softmax(hidden, 1).dtype == ot.mse_loss(hidden, hidden).dtype == torch.float32
        assert ot.gelu(hidden).dtype == torch.bfloat16


HEADS = {
    "loss": lambda x, w, y, **options: ot.linear_cross_entropy(x, w, y, z_loss=0.1, **options),
    "scores": lambda x, w, y, **options: sum(ot.token_scores(x, w, y, **options)[:2]).sum(),
    "statistics": lambda x, w, y, **options: ot.token_statistics(
        x, w, y, support=y[:, None], **options
    ).logprob.sum(),
    "divergence": lambda x, w, y, **options: ot.linear_kl_div(
        x, w, teacher_input=x, teacher_weight=w, beta=0.5, **options
    ),
}


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_heads_memory_is_bounded(name, dtype):
    """Beyond `scratch_bytes`, it may hold a few float32 copies of its factors."""
    tokens, width, classes, scratch_bytes = 640, 4, 2000, 2**22
    x, w = [upload(torch.randn(n, width).to(dtype).requires_grad_()) for n in (tokens, classes)]
    labels = upload(torch.randint(classes, (tokens,)))

    def peak(**options):
        State.peak_bytes = before = State.bytes
        torch.autograd.grad(HEADS[name](x, w, labels, **options), (x, w))
        return State.peak_bytes - before

    assert peak(scratch_bytes=scratch_bytes) <= scratch_bytes + 4 * 4 * width * (tokens + classes)
    assert peak() > 3 * scratch_bytes  # all at once


def test_multilabel_margin_loss_has_bounded_memory(monkeypatch):
    monkeypatch.setattr(_foreign.chunks, "SCRATCH_BYTES", 2**20)
    x, target = upload(torch.randn(64, 100, requires_grad=True)), torch.randint(-1, 100, (64, 100))
    target = upload(target)
    State.peak_bytes = before = State.bytes
    ot.multilabel_margin_loss(x, target).backward()
    assert State.peak_bytes - before <= 2**20 + 8 * x.nbytes


def test_the_weights_gradient_is_made_once_and_scaled_in_place(monkeypatch):
    monkeypatch.setattr(_foreign.scaling, "_BLOCK_ELEMENTS", 2**16)
    x, w = [upload(torch.randn(n, 512, requires_grad=True)) for n in (48, 2000)]
    labels = upload(torch.randint(2000, (48,)))
    State.peak_bytes = before = State.bytes
    ot.linear_cross_entropy(x, w, labels, scratch_bytes=1).backward()
    assert State.peak_bytes - before < 1.5 * w.nbytes


def test_decoding():
    logits = torch.randn(30, 50, requires_grad=True)
    assert_as_on_the_cpu(lambda x: ot.top_k(x, 3), [logits], 0)
    options = {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "min_p": 0.01}
    assert_as_on_the_cpu(lambda x: ot.sample(x, seed=7, **options), [logits], 0)
    x = upload(logits)
    assert download(ot.gumbel_softmax(x, hard=True)).sum(1).tolist() == [1] * 30
    assert not torch.equal(download(ot.sample(x)), download(ot.sample(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_prepared_head(dtype, monkeypatch):
    monkeypatch.setattr("oarlock.torch._dense_head._BLOCK_ELEMENTS", 1000)
    weight, bias, hidden = torch.randn(300, 8).to(dtype), torch.randn(300), torch.randn(2, 3, 8)
    bias[5] = -torch.inf

    def decode(weight, bias, hidden):
        head = ot.PreparedHead(weight, bias, logit_scale=0.5, softcap=20.0)
        results = head.logits(hidden), *head.top_k(hidden, 4), head.sample(hidden, top_k=9, seed=1)
        assert head.sample(hidden).shape == (2, 3)
        assert head.stats.tokens == 24
        return results

    assert_as_on_the_cpu(decode, [weight, bias, hidden])
    with pytest.raises(ValueError, match="PreparedHead: linear_bias: expected shape"):
        ot.PreparedHead(upload(weight), upload(bias[1:]))
    with pytest.raises(
        ValueError, match="PreparedHead: input: expected a tensor on device standin"
    ):
        ot.PreparedHead(upload(weight)).top_k(hidden, 1)


def test_a_patched_model():
    stock = tiny("gemma2", attn_implementation="eager")
    tokens = torch.randint(VOCABULARY, (2, 9))
    expected = stock(tokens, labels=tokens).loss
    expected.backward()
    # Transformers itself reads values on the host, and so does the check that `patch` makes.
    with device.transfers():
        model = patch(copy.deepcopy(stock).to(device.DEVICE), generate=True)
        model.tie_weights()  # which the move has undone
        model.zero_grad()
        output = model(upload(tokens), labels=upload(tokens))
    output.loss.backward()
    assert output.logits is None
    assert_close(download(output.loss), expected)
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert_close(download(ours.grad), theirs.grad)
    with device.transfers():
        drawn = model.generate(upload(tokens), max_new_tokens=2, do_sample=True, top_k=1).cpu()
    assert torch.equal(drawn, stock.generate(tokens, max_new_tokens=2, do_sample=False))


def test_a_plug_in_for_the_device_keeps_its_kernels(tmp_path, monkeypatch):
    """This comes last, since a plug-in cannot be unloaded."""
    x, library = upload(torch.ones(3)), tmp_path / "plugin.so"
    assert download(ot.relu(x)).tolist() == [1, 1, 1]
    source, include = HERE / "stand_in_plugin.c", HERE.parents[2] / "include"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", library], check=True)
    oarlock.load_plugin(library)
    # A device that is defined in Python has no streams of its own.
    stream = types.SimpleNamespace(native_handle=42)
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda _: stream)
    assert download(ot.relu(x)).tolist() == [42, 42, 42]
