"""The route for devices without our kernels, forced on CPU tensors, against those kernels."""

import importlib
import itertools
import math

import graph_cases
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from without_kernels import forced

from oarlock import _core
from oarlock._foreign import chunks, scaling
from oarlock._links import Links
from oarlock.paddle._primitives import PRIMITIVES

INF, NAN = math.inf, math.nan
TOKENS, WIDTH, CLASSES = (5, 9), 4, 11  # with scratch_bytes=1 these make chunks of 16, 16 and 13


class FrontEnd:
    """Calls either front end on NumPy arrays. A head's weight is given as [classes, width]."""

    def __init__(self, name):
        self.name, self.is_torch = name, name == "torch"
        self.functions = importlib.import_module(f"oarlock.{name}")
        self.adapter = importlib.import_module(f"oarlock.{name}._adapter").ADAPTER

    def tensor(self, value, dtype=None, needs_gradient=False):
        if not isinstance(value, np.ndarray):
            return value
        tensor = torch.tensor(value) if self.is_torch else paddle.to_tensor(value)
        if dtype and value.dtype.kind == "f":
            tensor = self.adapter.cast(tensor, getattr(self.adapter, dtype))
        if self.is_torch:
            return tensor.requires_grad_(needs_gradient)
        tensor.stop_gradient = not needs_gradient
        return tensor

    def array(self, tensor):
        is_float = tensor.is_floating_point()
        return (
            (self.adapter.cast(tensor, self.adapter.float64) if is_float else tensor)
            .detach()
            .numpy()
        )

    def call(self, function, *arguments, **options):
        options = {name: self.tensor(value) for name, value in options.items()}
        results = getattr(self.functions, function)(*map(self.tensor, arguments), **options)
        return list(map(self.array, results)) if isinstance(results, tuple) else self.array(results)

    def head(self, function, hidden, weight, /, *rest, dtype="float64", **options):
        """Return the results, then the gradients of the hidden states, the weight and any bias."""
        if not self.is_torch:
            weight = weight.T
            options |= {k: v.T for k, v in options.items() if k == "teacher_weight"}
        leaves = [self.tensor(array, dtype, True) for array in (hidden, weight)]
        options = {k: self.tensor(v, dtype, k == "linear_bias") for k, v in options.items()}
        results = getattr(self.functions, function)(*leaves, *map(self.tensor, rest), **options)
        results = [
            r for r in (results if isinstance(results, tuple) else [results]) if r is not None
        ]
        leaves += [options["linear_bias"]] if "linear_bias" in options else []
        floats = [result for result in results if result.is_floating_point()]
        upstreams = [
            self.adapter.cast(self.tensor(cosines(list(result.shape))), result.dtype)
            for result in floats
        ]
        gradients = (torch.autograd.grad if self.is_torch else paddle.grad)(
            floats, leaves, upstreams
        )
        return [*results, *gradients]


@pytest.fixture(params=["torch", "paddle"])
def front_end(request):
    return FrontEnd(request.param)


def cosines(shape):
    return np.asarray(np.cos(np.arange(math.prod(shape))).reshape(shape))


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def integers(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


def assert_same(front_end, compute, tolerance=1e-11, least_scale=0):
    """`compute` returns tensors or None, once from the kernels and once by the forced route."""
    expected = compute()
    with forced(front_end.name) as ops:
        results = compute()
    assert ops
    for result, exact in zip(results, expected, strict=True):
        assert (result is None) == (exact is None)
        if exact is not None:
            assert (result.dtype, result.shape) == (exact.dtype, exact.shape)
            values = front_end.array(exact)
            scale = np.abs(values[np.isfinite(values)]).max(initial=least_scale).clip(max=1)
            assert_allclose(front_end.array(result), values, rtol=tolerance, atol=tolerance * scale)


@pytest.mark.parametrize("name", graph_cases.FORWARD_OPS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-5)])
def test_every_op_and_its_gradient(front_end, name, dtype, tolerance, monkeypatch):
    """The calls are those that the graphs are tested with, special values among them."""
    calls, add = [], graph_cases.Case.add
    monkeypatch.setattr(
        graph_cases.Case, "add", lambda c, *a, **k: calls.append(c) or add(c, *a, **k)
    )
    arrays = graph_cases.graph_of(name, dtype)[1]
    op, run = _core.ops[name], front_end.adapter.run
    links = Links(op)
    for case in calls:
        # The cosine of two numbers is 1 or -1, so those results are what is left when 1s cancel.
        limits = (tolerance, 0.01 if name == "cosine_embedding_loss" and not case.shape else 0)
        inputs = tuple(front_end.tensor(arrays.get(f"{case.label}: {o.name}")) for o in op.inputs)
        present = {
            o.name for o, tensor in zip(op.inputs, inputs, strict=True) if tensor is not None
        }
        wanted = tuple(case._has(output.name, present) for output in op.outputs)
        assert_same(front_end, lambda: run(op, inputs, case.options, wanted, False), *limits)  # noqa: B023

        outputs = run(op, inputs, case.options, wanted, False)
        upstreams = [
            front_end.tensor(cosines(list(output.shape)), dtype)
            if has and output is not None
            else None
            for output, has in zip(outputs, links.has_upstream, strict=True)
        ]
        given = links.pick_inputs((*links.pick_saved(inputs + outputs), *upstreams))
        needed = links.pick_wanted([t is not None and t.is_floating_point() for t in inputs])
        gradient = _core.ops[op.gradient]
        assert_same(front_end, lambda: run(gradient, given, case.options, needed, False), *limits)  # noqa: B023


def labels():
    result = integers(CLASSES - 1, *TOKENS)
    result[0, 3:], result[1], result[4, 0] = -100, -100, -100  # so the chunks' counts differ
    return result


def masked_bias():
    return np.append(random(CLASSES - 1), -INF)


CLASS_WEIGHTS = np.exp(random(CLASSES))
TEACHER = {"teacher_input": random(*TOKENS, 3), "teacher_weight": random(CLASSES, 3)}
TOP_K = {"teacher_logprobs": random(*TOKENS, 2), "teacher_indices": integers(CLASSES, *TOKENS, 2)}
STATISTICS = {f"return_{n}": True for n in ("entropy", "argmax", "mean_logit", "log_sum_sq_probs")}
LISTED = integers(CLASSES + 1, *TOKENS, 3) - 1
HEAD_CALLS = {
    "mean": ("linear_cross_entropy", {"linear_bias": masked_bias()}),
    "sum": ("linear_cross_entropy", {"reduction": "sum", "softcap": 2.0, "logit_scale": 0.7}),
    "none": ("linear_cross_entropy", {"reduction": "none", "weight": CLASS_WEIGHTS}),
    "weights": ("linear_cross_entropy", {"weight": CLASS_WEIGHTS, "label_smoothing": 0.1}),
    "weights and z-loss": ("linear_cross_entropy", {"weight": CLASS_WEIGHTS, "z_loss": 0.1}),
    "tiny weights": ("linear_cross_entropy", {"weight": 1e-20 * CLASS_WEIGHTS, "z_loss": 0.1}),
    "no weight": ("linear_cross_entropy", {"weight": 0 * CLASS_WEIGHTS, "z_loss": 0.1}),
    "divisor": ("linear_cross_entropy", {"divisor": 7.0, "z_loss": 0.1}),
    "divisor tensor": ("linear_cross_entropy", {"divisor": np.array([7])}),
    "scores": ("token_scores", {"linear_bias": masked_bias()}),
    "statistics": ("token_statistics", STATISTICS | {"candidates": LISTED, "support": LISTED}),
    "teacher": ("linear_kl_div", TEACHER | {"linear_bias": random(CLASSES)}),
    "mask": ("linear_kl_div", TEACHER | {"mask": labels() >= 0, "beta": 0.3}),
    "all masked": ("linear_kl_div", TEACHER | {"mask": labels() < -100}),
    "entropy": ("linear_kl_div", TOP_K | {"mask": labels() >= 0, "return_entropy": True}),
    "each token": ("linear_kl_div", TOP_K | {"reduction": "none"}),
}


def run_head(front_end, name, targets=None, **changes):
    function, options = HEAD_CALLS[name]
    rest = [] if function == "linear_kl_div" else [labels() if targets is None else targets]
    factors = (random(*TOKENS, WIDTH), random(CLASSES, WIDTH))
    return front_end.head(function, *factors, *rest, **options | {"scratch_bytes": 1} | changes)


@pytest.mark.parametrize("name", HEAD_CALLS)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-11), ("float16", 2**-10), ("bfloat16", 2**-7)]
)
def test_the_head_in_chunks(front_end, name, dtype, tolerance, monkeypatch):
    """float16 makes its gradients in the backward pass, and the others in the forward pass."""
    sizes, evaluate = set(), chunks.evaluate

    def spy(program, *rest):
        sizes.update(step.shape[0] for step in program.steps if step.shape[1:] == (CLASSES,))
        return evaluate(program, *rest)

    monkeypatch.setattr(chunks, "evaluate", spy)
    assert_same(front_end, lambda: run_head(front_end, name, dtype=dtype), tolerance)
    assert sizes - {WIDTH, 3} == {16, 13}


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("bfloat16", 2**-7)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_multilabel_loss_in_chunks(front_end, reduction, dtype, tolerance, axis, monkeypatch):
    shape, run, evaluate, seen = (5, 6, 7), front_end.adapter.run, chunks.evaluate, []
    monkeypatch.setattr(chunks, "SCRATCH_BYTES", 6000)
    monkeypatch.setattr(chunks, "evaluate", lambda *call: seen.append(1) or evaluate(*call))
    x, target = front_end.tensor(random(*shape), dtype), front_end.tensor(integers(5, *shape) - 1)
    op, options = _core.ops["multilabel_margin_loss"], {"axis": axis, "reduction": reduction}

    def compute():
        loss, gradient = run(op, (x, target), options, (True, True), False)
        inputs = (front_end.tensor(cosines(list(loss.shape)), dtype), x, target)
        return [loss, gradient, *run(_core.ops[op.gradient], inputs, options, (True,), False)]

    assert_same(front_end, compute, tolerance)
    assert len(seen) > 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(2, 9, 3), (9, 4), (4, 9)])
@pytest.mark.parametrize("mask", ["absent", "whole", "rows", "columns"])
def test_scaling_in_blocks(front_end, dtype, shape, mask, monkeypatch):
    monkeypatch.setattr(scaling, "_BLOCK_ELEMENTS", 12)
    sizes = {"whole": (), "rows": (*shape[:-1], 1), "columns": shape[-1:]}
    flags = front_end.tensor(np.asarray(cosines(sizes[mask]) > 0)) if mask in sizes else None
    upstream, run = front_end.tensor(np.array(1 / 3), "float32"), front_end.adapter.run

    def compute():
        op, x = _core.ops["scale_gradient"], front_end.tensor(random(*shape), dtype)
        apart = run(op, (x, upstream, flags), {}, (True,), False)[0]
        assert run(op, (x, upstream, flags), {}, (True,), False, x)[0] is x
        return [apart, x]

    assert_same(front_end, compute, 0)


@pytest.mark.parametrize("name", ["mean", "weights", "weights and z-loss", "scores"])
def test_a_head_whose_tokens_are_all_ignored(front_end, name):
    assert_same(front_end, lambda: run_head(front_end, name, np.full(TOKENS, -100)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_weights_gradient_is_summed_in_float32_across_chunks(front_end, dtype):
    """The first chunk gives 8 * 1024, and each of 40 more gives 1, which 16 bits would drop."""
    hidden = np.full((16 * 41, 1), 1 / 8)
    hidden[:16] = 1024
    targets, options = np.ones(len(hidden), np.int64), {"reduction": "sum", "scratch_bytes": 1}
    with forced(front_end.name):
        results = front_end.head(
            "linear_cross_entropy", hidden, np.zeros((2, 1)), targets, dtype=dtype, **options
        )
    expected = 8256 if dtype == "bfloat16" else 8232  # the nearest to 8232
    assert front_end.array(results[-1]).flatten().tolist() == [expected, -expected]


@pytest.mark.parametrize("bad", [CLASSES, -1, 2**32, -(2**63)])
@pytest.mark.parametrize("scratch_bytes", [0, 1])
def test_a_bad_label_gives_nan(front_end, bad, scratch_bytes):
    def spoiled(indices):
        indices = indices.copy()
        indices[3, 2] = bad
        return indices

    def first_result(name, targets=None, **changes):
        results = run_head(front_end, name, targets, scratch_bytes=scratch_bytes, **changes)
        assert np.isnan(front_end.array(results[2 if name == "mean" else -1])).any()
        return front_end.array(results[0])

    only_there = spoiled(labels() * 0) != 0
    with forced(front_end.name):
        for name in ("mean", "sum", "weights", "weights and z-loss", "divisor"):
            assert np.isnan(first_result(name, spoiled(labels())))
        for name in ("none", "scores", "statistics"):
            assert_array_equal(np.isnan(first_result(name, spoiled(labels()))), only_there)
        indices = spoiled(TOP_K["teacher_indices"])
        assert_array_equal(
            np.isnan(first_result("each token", teacher_indices=indices)), only_there
        )
        if bad != -1:  # which is padding
            results = first_result("statistics", support=spoiled(LISTED))
            assert_array_equal(np.isnan(results), only_there)
        x, targets = random(2, CLASSES), np.array([1, bad])
        for name in ("cross_entropy", "nll_loss", "multi_margin_loss"):
            for options in ({}, {"weight": CLASS_WEIGHTS}):
                assert np.isnan(front_end.call(name, x, targets, **options))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("k", [0, 1, 5])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_top_k(front_end, axis, k, dtype):
    choices = np.array([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-30, 1, 2])
    x = front_end.tensor(choices[integers(len(choices), 5, 6, 40)], dtype)
    assert_same(front_end, lambda: front_end.functions.top_k(x, k, axis), 0)


FILTERS = [
    dict(zip(("temperature", "top_k", "top_p", "min_p"), values, strict=True))
    for values in itertools.product([0.7], [None, 4], [None, 0, 0.63], [None, 0.2])
] + [{"temperature": t} for t in (0, 1e-40, 1e30)]


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_a_seed_gives_the_kernels_draws(front_end, options):
    x = np.round(2 * random(200, 23)) / 2  # with many ties
    x[:50, ::3], x[50:60, 4:9], x[60:70] = -INF, INF, 0.0
    x[70, :2], x[71:80] = (3e38, -3e38), 1e-20 * x[71:80]
    sample = front_end.functions.sample
    for dtype, given in (("float32", 5), ("float64", -(2**62) - 1), ("float32", np.array([2**62]))):
        logits, seed = front_end.tensor(x, dtype), front_end.tensor(given)
        assert_same(front_end, lambda: [sample(logits, seed=seed, **options)], 0)  # noqa: B023


def test_draws_without_a_seed_have_the_distribution(front_end):
    p, rows = np.array([0.05, 0.5, 0, 0.15, 0.3]), 20_000
    with np.errstate(divide="ignore"):
        x = np.tile(np.log(p, dtype=np.float32), (rows, 1))
    reseed = torch.manual_seed if front_end.is_torch else paddle.seed
    with forced(front_end.name):
        reseed(3)
        draws, others = front_end.call("sample", x), front_end.call("sample", x)
        reseed(3)
        assert_array_equal(front_end.call("sample", x), draws)
    assert (draws != others).any()
    assert (np.abs(np.bincount(draws) / rows - p) <= 4 * np.sqrt(p * (1 - p) / rows)).all()


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2, "top_p": 0.5}])
def test_a_row_that_has_no_draw_gives_minus_one(front_end, options):
    x = np.array([[0, NAN, 1], [-INF] * 3, [-INF, 0, -INF]])
    with forced(front_end.name):
        assert front_end.call("sample", x, **options).tolist() == [-1, -1, 1]


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        ("softmax", [random(2, 3), 2], {}),
        ("gelu", [integers(3, 2)], {}),
        ("cross_entropy", [random(2, 3), integers(3, 2)], {"softcap": -1.0}),
        ("linear_cross_entropy", [random(2, 3), random(3, 3), integers(3, 5)], {}),
        ("token_scores", [random(2, 3), random(3, 3), integers(3, 2)], {"scratch_bytes": -1}),
        ("top_k", [random(2, 3), 4], {}),
        ("top_k", [random(2, 3), None], {}),
        ("top_k", [integers(3, 2), 1], {}),
        ("sample", [random(2, 0)], {}),
        ("sample", [random(2, 3)], {"top_p": 2}),
        ("sample", [random(2, 3)], {"seed": np.array([1, 2])}),
    ],
)
def test_bad_arguments_get_the_kernels_errors(front_end, function, arguments, options):
    with pytest.raises((ValueError, TypeError)) as expected:
        front_end.call(function, *arguments, **options)
    with forced(front_end.name), pytest.raises(expected.type) as error:
        front_end.call(function, *arguments, **options)
    assert str(error.value) == str(expected.value)


def test_paddle_reads_no_value_and_makes_no_float64(monkeypatch):
    """For PyTorch, the stand-in device refuses both."""
    front_end, dtypes = FrontEnd("paddle"), set()
    x = front_end.tensor(random(4, CLASSES), "float32", needs_gradient=True)
    targets, weights = front_end.tensor(integers(CLASSES, 4)), x[0].detach()
    for method in ("item", "numpy", "tolist", "__bool__", "__int__", "__float__", "__index__"):
        monkeypatch.setattr(paddle.Tensor, method, None)

    def watched(function):
        def call(*arguments):
            results = function(*arguments)
            dtypes.add(results.dtype)
            return results

        return call

    with forced("paddle"):
        for name, function in PRIMITIVES.items():
            monkeypatch.setitem(PRIMITIVES, name, watched(function))
        for name in HEAD_CALLS:
            run_head(front_end, name, dtype="bfloat16")
        front_end.functions.cross_entropy(x, targets, weights, z_loss=0.1).backward()
        front_end.functions.top_k(x, 2).values.sum().backward()
        front_end.functions.gumbel_softmax(x, hard=True).sum().backward()
        for seed in (None, 1):
            front_end.functions.sample(x, top_k=5, top_p=0.9, seed=seed)
        front_end.functions.hinge_embedding_loss(x, x.detach().sign()).backward()
        front_end.functions.triplet_margin_with_distance_loss(x, x, x, paddle.multiply).backward()
    assert dtypes == {paddle.bfloat16, paddle.float32, paddle.int64, paddle.bool}


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_a_negative_distance_gives_nan_in_paddle(dtype):
    front_end = FrontEnd("paddle")
    triplet = [
        front_end.tensor(np.array(v, float), dtype) for v in ([0] * 3, [-1, 2, 2], [1, -1, 1])
    ]
    arguments = {"distance_function": lambda _, other: other, "reduction": "none"}
    loss = front_end.functions.triplet_margin_with_distance_loss
    with pytest.raises(ValueError, match="distance_function: expected distances of 0 or more"):
        loss(*triplet, **arguments)
    with forced("paddle"):
        assert_array_equal(front_end.array(loss(*triplet, **arguments)), [NAN, NAN, 2])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_tensors(front_end, shape):
    functions, x = front_end.functions, front_end.tensor(np.zeros(shape))
    ignored, weight = np.full(shape[0], -100), np.zeros((shape[1], 2))

    def compute():
        results = [functions.gelu(x), functions.softmax(x, 1), functions.logsumexp(x, 1)]
        results += [functions.mse_loss(x, x), *functions.top_k(x, 0)]
        results += [functions.cross_entropy(x, front_end.tensor(ignored), reduction="sum")]
        return results + front_end.head("token_scores", np.ones((shape[0], 2)), weight, ignored)

    assert_same(front_end, compute)
