"""The head's sampled backward pass: an estimate, so it is judged by its mean and its spread."""

import math

import numpy as np
import pytest
import torch

import oarlock
import oarlock.torch as ok

pytestmark = pytest.mark.kernels

# More than one slab of classes, a partial strip of tokens, and a width with a partial vector.
TOKENS, WIDTH, CLASSES = 45, 19, 3300
T = 2.0**-6


def problem(dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(TOKENS, WIDTH, generator=generator) + 0.5
    weight = torch.randn(CLASSES, WIDTH, generator=generator) * 0.6
    bias = torch.randn(CLASSES, generator=generator)
    labels = torch.randint(CLASSES, (TOKENS,), generator=generator)
    labels[::7] = -100
    return [hidden.to(dtype), weight.to(dtype), bias.to(dtype), labels]


def solve(inputs, upstream=None, function=ok.linear_cross_entropy, **options):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs[:3]]
    loss = function(leaves[0], leaves[1], inputs[3], linear_bias=leaves[2], **options)
    return [loss.detach(), *torch.autograd.grad(loss, leaves, upstream)]


def error(got, exact):
    return float((got.double() - exact.double()).norm() / exact.double().norm())


def same(a, b):
    return all(map(torch.equal, a, b))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label_smoothing": 0.2, "weight": torch.linspace(0, 2, CLASSES), "logit_scale": -0.9},
        {"label_smoothing": 0.2, "softcap": 6.0, "z_loss": 0.01},
        {"reduction": "none", "upstream": torch.linspace(-1, 2, TOKENS)},
    ],
    ids=["plain", "smoothing", "softcap", "per-token"],
)
def test_the_error_of_a_mean_over_seeds_falls_as_their_square_root(options):
    inputs = problem()
    inputs[1] += 0.2  # so that the correction for the weight's common row takes part
    exact = solve(inputs, **options)
    runs = [solve(inputs, gradient_sampling=T, seed=seed, **options) for seed in range(256)]
    assert all(torch.equal(run[0], exact[0]) for run in runs)
    for gradient in (1, 2):
        draws = torch.stack([run[gradient] for run in runs])

        def typical_error(k, draws=draws, gradient=gradient):
            means = draws.unflatten(0, (-1, k)).mean(1)
            return math.sqrt(np.mean([error(mean, exact[gradient]) ** 2 for mean in means]))

        assert typical_error(1) > 0.01
        for k in (4, 16, 64, 256):
            assert typical_error(k) * math.sqrt(k) == pytest.approx(typical_error(1), rel=0.15)
    assert error(runs[0][3], exact[3]) < 1e-5  # the bias's is exact


def hidden_error(inputs, **options):
    sampled = solve(inputs, gradient_sampling=2**-11, seed=0, **options)[1]
    return error(sampled, solve([x.double() for x in inputs[:3]] + inputs[3:], **options)[1])


@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({}, None),
        ({"label_smoothing": 0.1, "z_loss": 1e-4, "scratch_bytes": 1}, None),
        ({"softcap": 30.0, "label_smoothing": 0.1}, None),
        ({}, -math.inf),
        ({"logit_scale": -1.0}, 1e4),
    ],
    ids=["plain", "smoothing", "softcap", "masked", "masked by a number"],
)
def test_a_row_common_to_the_weight_adds_no_error(options, mask):
    classes = 20000
    generator = torch.Generator().manual_seed(0)
    hidden = torch.randn(TOKENS, WIDTH, generator=generator)
    weight, bias = torch.randn(classes, WIDTH, generator=generator) * 0.002, torch.zeros(classes)
    labels = torch.randint(classes - 5000, classes, (TOKENS,), generator=generator)
    shifted = weight + 0.05
    if mask is not None:  # most classes are padding, whose rows tell nothing about the others
        bias[:-5000], shifted[:-5000] = mask, -3
    plain = hidden_error([hidden, weight, bias, labels], **options)
    assert 0.01 < plain < 0.03
    assert hidden_error([hidden, shifted, bias, labels], **options) < 1.05 * plain


def test_odd_rows_of_the_weight_add_no_error():
    hidden, weight, bias, labels = problem()
    hidden[:, 0], labels = 1, labels.clamp_max(2000) | 1
    labels[labels < 0] = -100
    weight[::10, 0] = -60  # these classes have no probability, and are no token's label
    before = solve([hidden, weight, bias, labels], gradient_sampling=T, seed=0)[1]
    for value in (-1e30, -math.inf):
        weight[::10, 0] = value
        after = solve([hidden, weight, bias, labels], gradient_sampling=T, seed=0)[1]
        assert error(after, before) < 0.01


def test_a_small_probability_becomes_0_or_the_threshold():
    """With a weight that is the identity, the hidden gradient is the logits' own."""
    classes, t = 512, 2.0**-5
    logits = torch.randn(64, classes, generator=torch.Generator().manual_seed(1)) * 2
    labels = torch.arange(64)
    inputs = [logits, torch.eye(classes), torch.zeros(classes), labels]
    got = solve(inputs, gradient_sampling=t, seed=3, reduction="sum")[1]
    p, is_label = logits.softmax(-1), torch.eye(64, classes, dtype=torch.bool)
    small = (p < t) & ~is_label
    torch.testing.assert_close(got[~small], (p - is_label.float())[~small])
    assert set(got[small].tolist()) == {0, t}
    chances = p[small] / t
    spread = (chances * (1 - chances)).sum().sqrt()
    assert abs((got[small] != 0).sum() - chances.sum()) < 4 * spread


@pytest.mark.parametrize("weighted", [False, True])
def test_smoothing_adds_no_noise(weighted):
    inputs = problem(torch.float64)
    options = {"weight": torch.linspace(0.5, 2, CLASSES).double()} if weighted else {}
    inputs[2][3:] = -60  # three classes, each far above the threshold, have all the probability
    inputs[2][:3] = 0
    inputs[1] *= 0.05
    got = solve(inputs, gradient_sampling=T, label_smoothing=0.3, **options)
    torch.testing.assert_close(got, solve(inputs, label_smoothing=0.3, **options))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_bits_depend_on_the_seed_but_not_on_threads_tiling_or_layout(dtype):
    inputs = problem(dtype)
    # With a lower threshold, AMX would take the exact path in bfloat16.
    options = {"gradient_sampling": 4 * T, "seed": -5, "label_smoothing": 0.1}
    first = solve(inputs, **options)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1 if threads > 1 else 3)
        assert same(solve(inputs, **options), first)
    finally:
        torch.set_num_threads(threads)
    assert same(solve(inputs, scratch_bytes=1, **options), first)
    transposed = [tensor.T.contiguous().T for tensor in inputs[:2]]
    assert same(solve(transposed + inputs[2:], **options), first)
    assert not torch.equal(solve(inputs, **options | {"seed": 5})[1], first[1])
    wide = solve([tensor.double() for tensor in inputs[:3]] + inputs[3:], **options)
    assert max(map(error, first, wide)) < 0.01  # the same draws in every type


def test_ignored_tokens_and_masked_classes_get_exactly_0():
    inputs = problem()
    inputs[0][::7] = math.nan
    inputs[3] = inputs[3].clamp_max(99)
    inputs[2][100:200] = -math.inf
    _, hidden, weight, bias = solve(inputs, gradient_sampling=T)
    assert not hidden[::7].any() and not weight[100:200].any() and not bias[100:200].any()
    assert hidden.isfinite().all() and weight.isfinite().all()
    inputs[3][:] = -100
    assert not any(gradient.any() for gradient in solve(inputs, gradient_sampling=T)[1:])


def test_nan_and_overflow_are_not_sampled_away():
    inputs = problem()
    assert not solve(inputs, torch.tensor(math.inf), gradient_sampling=T)[2].isfinite().any()
    inputs[0][1, 0] = math.nan
    _, hidden, weight, _ = solve(inputs, gradient_sampling=T)
    assert hidden[1].isnan().all() and hidden[2].isfinite().all() and weight.isnan().all()


def test_a_gradient_does_not_depend_on_which_others_are_wanted():
    hidden, weight, bias, labels = problem()
    names = ("input", "linear_weight", "linear_bias")

    def gradients(frozen):
        options = {"gradient_sampling": T, "seed": 1, "label_smoothing": 0.1, "frozen": frozen}
        return oarlock.linear_cross_entropy_grad(
            1.0, hidden, weight, labels, linear_bias=bias, **options
        )

    for i, whole in enumerate(gradients(())):
        assert torch.equal(gradients(names[:i] + names[i + 1 :])[i], whole)


def test_the_exact_path_serves_where_sampling_would_not_pay_or_is_lacking():
    inputs = problem()
    assert same(solve(inputs, gradient_sampling=7.9 / CLASSES), solve(inputs))
    assert not same(solve(inputs, gradient_sampling=8.1 / CLASSES), solve(inputs))
    arguments = (1.0, inputs[0], inputs[1], inputs[3])
    assert same(
        oarlock.linear_cross_entropy_grad(*arguments, gradient_sampling=T, device="reference"),
        oarlock.linear_cross_entropy_grad(*arguments, device="reference"),
    )


def test_the_default_seed_comes_from_pytorchs_generator():
    inputs = problem()
    torch.manual_seed(7)
    first, second = (solve(inputs, gradient_sampling=T) for _ in range(2))
    torch.manual_seed(7)
    solve(inputs)  # draws nothing
    assert same(solve(inputs, gradient_sampling=T), first)
    assert not same(second, first)


def test_a_second_backward_pass_repeats_the_draws():
    hidden, weight, _, labels = problem()
    loss = ok.linear_cross_entropy(hidden.requires_grad_(), weight, labels, gradient_sampling=T)
    assert same(*(torch.autograd.grad(loss, hidden, retain_graph=True) for _ in range(2)))


def test_compiled_code_draws_a_new_seed_for_each_call():
    inputs = problem()
    compiled = torch.compile(ok.linear_cross_entropy, backend="aot_eager")
    for seed in range(3):
        torch.manual_seed(seed)
        got = solve(inputs, function=compiled, gradient_sampling=T)
        torch.manual_seed(seed)
        torch.testing.assert_close(got, solve(inputs, gradient_sampling=T))


def test_the_module_and_a_patched_model_sample():
    import transformers

    import oarlock.transformers

    torch.manual_seed(0)
    hidden, _, _, labels = problem()
    module = ok.LinearCrossEntropyLoss(WIDTH, CLASSES, gradient_sampling=T)
    config = transformers.GPT2Config(vocab_size=CLASSES, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    oarlock.transformers.patch(model, gradient_sampling=T)
    tokens = torch.randint(CLASSES, (2, 9))
    for loss, weight in [
        (lambda: module(hidden, labels), module.linear.weight),
        (lambda: model(tokens, labels=tokens).loss, model.lm_head.weight),
    ]:
        assert torch.equal(loss(), loss())
        assert not same(*(torch.autograd.grad(loss(), weight) for _ in range(2)))
    with pytest.raises(ValueError, match="patch: gradient_sampling: expected None with keep_log"):
        oarlock.transformers.patch(model, keep_logits=True, gradient_sampling=T)
    with pytest.raises(ValueError, match=r"gradient_sampling: expected a number in \(0, 1\]"):
        oarlock.transformers.patch(model, gradient_sampling=2048)


def test_a_graph_refuses_it():
    from oarlock.graph import Graph

    graph = Graph()
    inputs = graph.input("x", [4, 2]), graph.input("w", [9, 2]), graph.input("y", [4], "int64")
    with pytest.raises(ValueError, match="gradient_sampling: expected none in a graph"):
        graph.linear_cross_entropy(*inputs, gradient_sampling=T)


@pytest.mark.parametrize("threshold", [-0.1, 1.5, math.nan, math.inf, 0.0, "half"])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises((ValueError, TypeError), match="linear_cross_entropy: gradient_sampling: "):
        solve(problem(), gradient_sampling=threshold)
