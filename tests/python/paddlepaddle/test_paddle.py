"""`oarlock.paddle` stands in for `paddle.nn.functional`."""

import inspect
import math
import runpy
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
import oarlock.paddle as op
import oarlock.torch as ot
from oarlock._frameworks import framework_of

OUR_OWN = {
    "geglu",
    "softmin",
    "ctc_loss_with_logits",
    "hinge_loss",
    "linear_cross_entropy",
    "token_scores",
    "token_statistics",
    "linear_kl_div",
    "top_k",
    "sample",
}
EXTRAS = {
    "softmax": ["scale", "mask", "masked_rows"],
    "cross_entropy": ["logit_scale", "softcap", "z_loss", "divisor"],
}
ROW = [0.0, 1.0, 2.0]


def floats(values, dtype="float32"):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def labels(values):
    return paddle.to_tensor(values, "int64")


def random(*shape):
    return np.random.default_rng(shape).uniform(0.1, 0.9, shape)


def parameters(function):
    return [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", sorted(set(op.__all__) - OUR_OWN))
def test_signature(name):
    ours = getattr(op, name)
    if inspect.isclass(ours):
        theirs = getattr(paddle.nn, name)
        assert ours.__init__ is theirs.__init__
        assert parameters(ours.forward) == parameters(theirs.forward)
        return
    theirs = parameters(paddle.logsumexp if name == "logsumexp" else getattr(F, name))
    assert parameters(ours)[: len(theirs)] == theirs
    extras = [(n, kind) for n, _, kind in parameters(ours)[len(theirs) :]]
    assert extras == [(n, inspect.Parameter.KEYWORD_ONLY) for n in EXTRAS.get(name, [])]


def test_nothing_that_both_have_is_missing():
    ops = {name.replace("_", "") for name in oarlock._core.ops}
    assert {name for name in F.__all__ if name.replace("_", "") in ops} <= set(op.__all__)


def test_nothing_is_reexported():
    assert {name for name in vars(op) if not name.startswith("_")} == set(op.__all__)
    for name in op.__all__:
        assert getattr(op, name).__module__.startswith("oarlock.paddle.")
        assert getattr(op, name).__doc__


def takes(function, **keywords):
    try:
        return function(**keywords).numpy()
    except (TypeError, ValueError):
        return None


@pytest.mark.filterwarnings("ignore:(?s).*is deprecated since")
@pytest.mark.parametrize("alias", [{}, {"dim": 0}, {"lambd": 0.75}], ids=str)
def test_aliases_are_taken_wherever_paddle_takes_them(alias):
    x, taken = paddle.to_tensor(random(2, 4)), 0
    for name in set(op.__all__) - OUR_OWN:
        theirs = getattr(F, name, None) or getattr(paddle, name, None)
        if theirs and (expected := takes(theirs, input=x, **alias)) is not None:
            assert_allclose(getattr(op, name)(input=x, **alias), expected, err_msg=name)
            taken += 1
    assert taken >= 2


def test_target_stands_for_label():
    x, y = floats([ROW]), labels([2])
    for loss in (op.cross_entropy, op.CrossEntropyLoss()):
        assert loss(x, target=y).item() == pytest.approx(0.407606)
    with pytest.raises(TypeError, match="cross_entropy: expected label or target, got both"):
        op.cross_entropy(x, label=y, target=y)


def layer_cases():
    x, y, z = (paddle.to_tensor(random(4, 3) ** power) for power in (1, 2, 3))
    weight, classes, signs = y[0], labels([0, 2, 1, 2]), (y - 0.3).sign()
    return {
        "BCELoss": ({"weight": weight}, x, y),
        "BCEWithLogitsLoss": ({"weight": weight, "pos_weight": z[0]}, x, signs.clip(0)),
        "CrossEntropyLoss": (
            {"weight": weight, "ignore_index": 1, "use_softmax": False},
            x,
            classes,
        ),
        "CTCLoss": (
            {"blank": 1},
            x[:, None],
            paddle.to_tensor([[0, 2]], "int32"),
            labels([4]),
            labels([2]),
        ),
        "GaussianNLLLoss": ({"full": True, "epsilon": 0.25}, x, y, z),
        "HingeEmbeddingLoss": ({"margin": 0.5}, x, signs),
        "KLDivLoss": ({"log_target": True}, x, y),
        "L1Loss": ({}, x, y),
        "MSELoss": ({}, x, y),
        "MarginRankingLoss": ({"margin": 0.25}, x, y, signs),
        "MultiLabelSoftMarginLoss": ({"weight": weight}, x, y),
        "MultiMarginLoss": ({"p": 2, "margin": 0.5, "weight": weight}, x, classes),
        # Paddle's survives an ignored row only if that is the first.
        "NLLLoss": ({"weight": weight, "ignore_index": 0}, x, classes),
        "PoissonNLLLoss": ({"log_input": False, "full": True, "epsilon": 0.25}, x, 5 * y),
        "SmoothL1Loss": ({"delta": 0.125, "is_huber": False}, x, y),
        "SoftMarginLoss": ({}, x, signs),
        "CosineEmbeddingLoss": ({"margin": 0.25}, x, z, labels([1, -1, -1, 1])),
        "MultiLabelMarginLoss": ({}, x, labels([[2, -1, 0], [0, 1, -1]] * 2)),
        "TripletMarginLoss": ({"margin": 0.5, "p": 3, "epsilon": 0.25, "swap": True}, x, y, z),
        "TripletMarginWithDistanceLoss": ({"margin": 0.5, "swap": True}, x, y, z),
    }


@pytest.mark.parametrize("name", [name for name in op.__all__ if not name.islower()])
def test_layer(name):
    options, *inputs = layer_cases()[name]
    ours, theirs = (getattr(m, name)(reduction="sum", **options) for m in (op, paddle.nn))
    assert_allclose(ours(*inputs), theirs(*inputs), rtol=1e-7)


def test_out_takes_the_result_and_its_history():
    x, out = floats(ROW), paddle.empty([3])
    assert op.softmax(x, out=out) is out
    out[2].backward()
    assert_allclose(out, [0.090031, 0.244728, 0.665241], rtol=1e-5)
    assert x.grad[2].item() == pytest.approx(0.665241 * (1 - 0.665241))


def test_dtype_casts_first():
    x = floats(ROW, "float16")
    assert op.softmax(x, dtype="float32").dtype == paddle.float32
    assert op.log_softmax(labels([1, 2]), dtype=np.float64).dtype == paddle.float64
    assert op.softmax_(x * 1, dtype=paddle.float64).dtype == paddle.float64
    assert op.tanh(labels([1])).dtype == F.tanh(labels([1])).dtype


@pytest.mark.parametrize(("scale", "loss"), [(1, 0.9333737), (7, 0.9333737), (0, 0.2402265)])
def test_class_weights_leave_the_z_loss_alone(scale, loss):
    weight = paddle.to_tensor([scale, 3 * scale], "float32")
    result = op.cross_entropy(floats([[0, 0]] * 3), labels([0, 1, -100]), weight, z_loss=0.5)
    assert result.item() == pytest.approx(loss)


@pytest.mark.parametrize("scale", [1, 7])
def test_class_weights_leave_the_z_loss_of_few_tokens_alone(scale):
    classes = 4096
    hidden, matrix = floats(random(8, 128)), floats(np.zeros((128, classes)))
    weight = paddle.full([classes], scale, "float32")
    loss = op.linear_cross_entropy(hidden, matrix, labels([3] * 8), weight=weight, z_loss=0.1)
    assert loss.item() == pytest.approx(np.log(classes) + 0.1 * np.log(classes) ** 2)


def test_extra_options_and_the_head_are_those_of_oarlock_torch():
    def results(module, tensor, matrix):
        x, w, teacher = (tensor(random(*shape)) for shape in [(5, 4), (6, 4), (5, 6)])
        y, keep = tensor(np.array([0, 5, -100, 2, 2])), tensor(random(4) < 0.6)
        extras = {"logit_scale": 0.7, "softcap": 2.0}
        scores = module.token_scores(x, matrix(w), y, **extras)
        bias, scale = tensor(np.array([0.5, -np.inf, 0, 1, 2, -1])), tensor(np.array(1.3))
        learned = {"linear_bias": bias, "logit_scale": scale}
        listed = tensor(np.array([[2, -1, 3]] * 5))
        more = module.token_statistics(
            x,
            matrix(w),
            y,
            candidates=listed,
            support=listed,
            return_log_sum_sq_probs=True,
            **learned,
        )
        models = {
            "teacher_input": x * x,
            "teacher_weight": matrix(w),
            "teacher_bias": bias,
            **learned,
        }
        divergence, entropy = module.linear_kl_div(
            x, matrix(w), beta=0.4, return_entropy=True, **models
        )
        losses = [
            more.candidate_logprobs.sum() + more.log_sum_sq_probs.sum(),
            divergence + entropy.sum(),
            module.linear_kl_div(x, matrix(w), beta=1, teacher_logit_scale=scale, **models),
            module.linear_cross_entropy(x, matrix(w), y, **learned),
            module.softmax(x, -1, scale=0.5, mask=keep)[0, 0],
            module.cross_entropy(teacher, y, z_loss=0.1, divisor=3, **extras),
            module.cross_entropy(teacher, y, tensor(np.arange(1.0, 7)).detach(), z_loss=0.1),
            module.linear_cross_entropy(x, matrix(w), y, z_loss=0.1, label_smoothing=0.1, **extras),
            module.linear_kl_div(x, matrix(w), teacher_input=x * x, teacher_weight=matrix(w)),
            (scores.logprob + 2 * scores.entropy).sum(),
            module.token_scores(x, matrix(w), y).entropy.sum(),
        ]
        (3 * sum(losses)).backward()
        gradients = [leaf.grad for leaf in (x, w, teacher, bias, scale)]
        return [t.tolist() for t in (*losses, scores.argmax, *gradients)]

    ours = results(op, lambda a: paddle.to_tensor(a, stop_gradient=a.dtype != float), lambda w: w.T)
    theirs = results(ot, lambda a: torch.tensor(a, requires_grad=a.dtype == float), lambda w: w)
    for result, expected in zip(ours, theirs, strict=True):
        assert_allclose(result, expected, rtol=1e-12, atol=1e-15, equal_nan=False)


@pytest.mark.parametrize(
    "loss",
    [
        lambda m: m.cross_entropy(floats([ROW, ROW]), labels([1, 1]), ignore_index=1),
        lambda m: m.cross_entropy(floats([ROW]), labels([-100]), paddle.ones([3])),
        lambda m: m.cross_entropy(floats(np.zeros((0, 3))), labels(np.zeros(0))),
        lambda m: m.cross_entropy(floats([ROW]), paddle.to_tensor([2.0])),
        lambda m: m.cross_entropy(floats(ROW), labels(1), reduction="none"),
        lambda m: m.nll_loss(floats([ROW]), labels([-100])),
        lambda m: m.nll_loss(floats(np.zeros((0, 3))), labels(np.zeros(0))),
        lambda m: m.mse_loss(floats([]), floats([])),
        lambda m: m.mse_loss(floats([1.0]), floats([5.0], "float64")),
        lambda m: m.binary_cross_entropy(floats([0, 1, 0, 1]), floats([0, 1, 1, 0]), None, "none"),
        lambda m: m.softmax(floats([-math.inf, -math.inf])),
        lambda m: m.softmax(floats(np.zeros((3, 0)))),
        lambda m: m.swiglu(floats(np.zeros((0, 4)))),
    ],
)
def test_corners_follow_paddle(loss):
    ours, theirs = loss(op), loss(F)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-6)


def test_paddles_faults_are_not_copied():
    x = floats([[0, -200]])
    loss = op.cross_entropy(x, labels([1]))
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (200, [[1, -1]])
    assert op.log_softmax(x).tolist() == [[0, -200]]

    x = floats([[0, 0]])
    op.cross_entropy(x, paddle.ones([1, 2]), soft_label=True).backward()
    assert x.grad.tolist() == [[0, 0]]

    assert_array_equal(op.relu(floats([math.nan, -1, 2])).numpy(), [math.nan, 0, 2])

    x = floats([0.0])
    op.binary_cross_entropy_with_logits(x, paddle.ones([1])).backward()
    assert x.grad.item() == -0.5

    variance = floats([2.0])
    op.gaussian_nll_loss(floats([0.0]), floats([1.0]), variance).backward()
    assert variance.grad.item() == 0.125

    smoothed = op.cross_entropy(floats([ROW, ROW]), labels([2, 1]), None, 1, label_smoothing=0.1)
    assert smoothed.item() == pytest.approx(0.507606)

    p = floats([[0, 1]])
    op.cross_entropy(p, p.detach(), soft_label=True, use_softmax=False).backward()
    assert p.grad.tolist() == [[0, -1]]

    loss = op.softmax_with_cross_entropy(floats([ROW, ROW]), labels([2, 0]))
    assert_allclose(loss.numpy(), [[0.407606], [2.407606]], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: op.relu(np.ones(2)), TypeError, "relu: x: expected a Tensor, got ndarray"),
        (lambda: op.mse_loss(floats(ROW), label=None), TypeError, "mse_loss: label: .*NoneType"),
        (lambda: op.swish(labels([1])), TypeError, "^swish: x: .*int64"),
        (lambda: op.softmax(floats(ROW), 1), ValueError, "softmax: axis: .*got 1"),
        (lambda: op.softshrink(floats(ROW), -1), ValueError, "softshrink: threshold: "),
        (lambda: op.hardshrink(floats(ROW), "a"), TypeError, "hardshrink: threshold: "),
        (lambda: op.hardshrink(floats(ROW), np.nan), ValueError, "hardshrink: threshold: "),
        (lambda: op.hardtanh(floats(ROW), 2, 1), ValueError, "^hardtanh: min: .*at most max, 1"),
        (lambda: op.selu(floats(ROW), 1e30, 1e30), ValueError, "^selu: alpha: .* with scale "),
        (
            lambda: op.kl_div(floats(ROW), floats(ROW), "x"),
            ValueError,
            "^kl_div: reduction: .*'x'$",
        ),
        (lambda: op.hinge_loss(labels([1]), labels([1])), TypeError, "^hinge_loss: input: "),
        (lambda: op.sigmoid_focal_loss(labels([1]), labels([1])), TypeError, "_loss: logit: "),
        (
            lambda: op.softmax_with_cross_entropy(labels([[1]]), labels([0])),
            TypeError,
            "^softmax_with_cross_entropy: logits: ",
        ),
        (lambda: op.swiglu(floats(ROW)), ValueError, r"swiglu: x: .*even size, got \[3\]"),
        (lambda: op.prelu(floats([ROW]), floats([1, 2])), ValueError, "prelu: weight: "),
        (lambda: op.l1_loss(floats(ROW), floats([1, 2])), ValueError, r"l1_loss: label: .*\[2\]"),
        (lambda: op.cross_entropy(floats([ROW]), labels([3])), IndexError, "entropy: label: .*3"),
        (lambda: op.cross_entropy(floats([ROW]), labels([3]), floats(ROW)), IndexError, "label"),
        (lambda: op.cross_entropy(floats([ROW]), floats([ROW])), ValueError, r"\[1\] or \[1, 1\]"),
        (lambda: op.nll_loss(floats([ROW]), labels([0]), None, 0, "all"), ValueError, "reduction"),
        (
            lambda: op.binary_cross_entropy_with_logits(floats([[1]]), floats([1])),
            ValueError,
            r"with_logits: label: .*logit of shape \[1, 1\]",
        ),
    ],
)
def test_errors_use_paddles_names(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scores_of_16_bits_are_float32(dtype):
    x, w = (paddle.to_tensor(random(*shape)).astype(dtype) for shape in [(5, 8), (8, 40)])
    x.stop_gradient = False
    scores = op.token_scores(x, w, paddle.arange(5))
    log_p = F.log_softmax(x.astype("float64") @ w.astype("float64")).numpy()
    assert scores.logprob.dtype == scores.entropy.dtype == paddle.float32
    assert_allclose(scores.logprob.numpy(), log_p.diagonal(), rtol=1e-6)
    assert_allclose(scores.entropy.numpy(), -(np.exp(log_p) * log_p).sum(1), rtol=1e-6)
    assert paddle.grad(scores.entropy.sum(), x)[0].dtype == x.dtype


def test_the_plain_functions_return_paddle_tensors_in_the_inputs_memory_order():
    x = paddle.to_tensor(random(2, 3, 4) - 0.5).transpose([2, 0, 1])
    y = oarlock.relu(x)
    assert type(y) is paddle.Tensor and y.strides == x.strides
    assert_array_equal(y.numpy(), x.numpy().clip(0))
    x.stop_gradient = False
    with pytest.raises(ValueError, match=r"relu: x: .*stop_gradient=False; use oarlock.paddle"):
        oarlock.relu(x)


def test_the_digits_example_learns_as_stock_paddle_does():
    train = runpy.run_path(Path(__file__).parents[3] / "examples" / "paddle_digits.py")["train"]
    (accuracy, loss), (their_accuracy, their_loss) = train(op), train(F)
    assert accuracy == their_accuracy > 0.95
    assert loss == pytest.approx(their_loss, rel=1e-3)


def test_the_head_on_cuda_is_told_paddles_tf32_setting(monkeypatch):
    """Only Paddle's builds for GPUs have the flag."""
    allows_tf32 = framework_of(paddle.Tensor).allows_tf32
    assert not allows_tf32()
    monkeypatch.setattr(paddle.base.core, "globals", lambda: {"FLAGS_cublas_allow_tf32": True})
    assert allows_tf32()
