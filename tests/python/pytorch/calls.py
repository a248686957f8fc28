"""One call of `oarlock.torch` for each way through it, for the tests of autograd and compiling."""

from functools import partial

import pytest
import torch

import oarlock.torch as ot


def logits(rows, dtype):
    return torch.randn(rows, 5, 3, dtype=dtype, requires_grad=True)


def probabilities(rows, dtype):
    return (0.1 + 0.8 * torch.rand(rows, 5, 3, dtype=dtype)).requires_grad_()


def labels(rows, dtype):
    result = torch.randint(5, (rows, 3))
    result[0, 0] = -100
    return result


def label_lists(rows, dtype):
    return torch.randint(-1, 5, (rows, 5, 3))


def bits(rows, dtype):
    return torch.rand(rows, 5, 3) < 0.5


def bias(rows, dtype):
    return torch.randn(5, 1, dtype=dtype, requires_grad=True)


def weights(size):
    return lambda rows, dtype: 0.5 + torch.rand(size, dtype=dtype)


def element_weights(rows, dtype):
    return 0.5 + torch.rand(rows, 5, 3, dtype=dtype)


def count(rows, dtype):
    return torch.tensor(2 * rows)


def matrix(*shape):
    return lambda rows, dtype: torch.randn(shape, dtype=dtype, requires_grad=True)


def tokens(rows, dtype):
    result = torch.randint(6, (rows, 5))
    result[0, 0] = -100
    return result


def top_two(rows, dtype):
    return torch.randint(6, (rows, 5, 2))


def spellings(rows, dtype):
    return torch.randint(1, 3, (5, 1))


def ctc(function, **options):
    """The rows are the frames. Of five sequences, the first has no label."""

    def call(x, targets):
        counts = torch.arange(5, device=x.device).clamp(max=1)
        return function(x, targets, counts + (x.shape[0] - 1), counts, **options)

    return call


def teacher(*shape):
    return lambda rows, dtype: torch.randn([rows if n < 0 else n for n in shape], dtype=dtype)


def kept(rows, dtype):
    return torch.rand(rows, 5) < 0.7


def head_loss(x, w, y, b, weight, **options):
    return ot.linear_cross_entropy(x, w, y, linear_bias=b, weight=weight, **options, **EXTRAS)


def scores(x, w, y, b):
    logprob, entropy, _ = ot.token_scores(x, w, y, linear_bias=b, logit_scale=0.7, softcap=2.0)
    return logprob, entropy


def from_teacher(x, w, tx, tw, mask):
    return ot.linear_kl_div(x, w, teacher_input=tx, teacher_weight=tw, mask=mask, temperature=2.0)


def statistics(x, w, y, b, listed):
    flags = {"return_entropy": True, "return_mean_logit": True, "return_log_sum_sq_probs": True}
    results = ot.token_statistics(
        x, w, y, linear_bias=b, candidates=listed, support=listed, **flags
    )
    return tuple([result for result in results if result is not None])


def jensen_shannon(x, w, b, tx, tw):
    teacher = {"teacher_input": tx, "teacher_weight": tw, "teacher_softcap": 2.0}
    return ot.linear_kl_div(x, w, linear_bias=b, **teacher, beta=0.3, return_entropy=True)


def from_top_k(x, w, values, indices):
    return ot.linear_kl_div(
        x, w, teacher_logprobs=values, teacher_indices=indices, reduction="none"
    )


# Here `logits` serves as the hidden states.
HEAD = [logits, matrix(6, 3), tokens, matrix(6)]
EXTRAS = {"label_smoothing": 0.1, "logit_scale": 0.7, "softcap": 2.0, "z_loss": 0.1}

# The function, and a maker for each of its arguments.
CALLS = {
    "relu": (ot.relu, [logits]),
    "relu in place": (lambda x: ot.relu(2 * x, inplace=True), [logits]),
    "tanh": (ot.tanh, [logits]),
    "sigmoid": (ot.sigmoid, [logits]),
    "silu": (ot.silu, [logits]),
    "silu in place": (lambda x: ot.silu((2 * x)[1:], inplace=True), [logits]),
    "gelu": (partial(ot.gelu, approximate="tanh"), [logits]),
    "hardswish in place": (lambda x: ot.hardswish(2 * x, inplace=True), [logits]),
    "hardtanh": (partial(ot.hardtanh, min_val=-torch.inf), [logits]),
    "softshrink": (ot.softshrink, [logits]),
    "prelu": (lambda x, w: ot.prelu(x, w.to(x.dtype)), [logits, matrix(5)]),
    "glu": (lambda x: ot.glu(x[:, 1:], 1), [logits]),
    "swiglu": (lambda up, gate: ot.swiglu(gate, up), [logits, bias]),
    "geglu": (ot.geglu, [logits, bias]),
    "softmin": (lambda x: ot.softmin(x, 1), [logits]),
    "softmax": (lambda x, mask: ot.softmax(x, 1, scale=0.5, mask=mask), [logits, bias]),
    "boolean mask": (
        lambda x, mask: ot.softmax(x, -1, mask=mask, masked_rows="zero"),
        [logits, bits],
    ),
    "log_softmax": (lambda x: ot.log_softmax(x.transpose(0, 2), 1), [logits]),
    "logsumexp": (lambda x: ot.logsumexp(x, 1), [logits]),
    "logsumexp of two": (lambda x: ot.logsumexp(x, (2, 0), True), [logits]),
    "labels": (partial(ot.cross_entropy, **EXTRAS), [logits, labels, weights(5)]),
    "soft targets": (
        partial(ot.cross_entropy, reduction="none", **EXTRAS),
        [logits, probabilities, weights(5)],
    ),
    "divisor": (lambda x, y, n: ot.cross_entropy(x, y, divisor=n), [logits, labels, count]),
    "return_softmax": (partial(ot.cross_entropy, return_softmax=True, **EXTRAS), [logits, labels]),
    "bce": (ot.binary_cross_entropy, [probabilities, probabilities, weights(3)]),
    "bce with logits": (
        lambda x, y, w: ot.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=w),
        [logits, probabilities, weights(3)],
    ),
    "hinge": (ot.hinge_loss, [logits, bits]),
    "mse": (lambda x, y, w: ot.mse_loss(x, y, weight=w), [logits, logits, element_weights]),
    "margin ranking": (ot.margin_ranking_loss, [logits, logits, probabilities]),
    "kl_div": (partial(ot.kl_div, reduction="batchmean"), [logits, probabilities]),
    "gaussian": (
        lambda x, y, var: ot.gaussian_nll_loss(x, y[0], var[..., 0], reduction="none"),
        [logits, logits, probabilities],
    ),
    "focal": (ot.sigmoid_focal_loss, [logits, bits]),
    "nll": (ot.nll_loss, [logits, labels, weights(5)]),
    "multi margin": (lambda x, y: ot.multi_margin_loss(x[..., 0], y[:, 1], p=2), [logits, labels]),
    "multilabel": (ot.multilabel_soft_margin_loss, [logits, probabilities, weights(3)]),
    "ctc": (ctc(ot.ctc_loss, reduction="none"), [logits, spellings]),
    "ctc with logits": (ctc(ot.ctc_loss_with_logits), [logits, spellings]),
    "cosine": (
        lambda x, other, y: ot.cosine_embedding_loss(
            x[:, 0], other[:1, 0], 2 * y[:, 0, 0] - 1, -0.5
        ),
        [logits, logits, bits],
    ),
    "triplet": (partial(ot.triplet_margin_loss, swap=True), [logits, logits, logits]),
    "triplet of cubes": (
        lambda a, p, n: ot.triplet_margin_loss(a, p, n, p=3, reduction="none"),
        [logits, logits, logits],
    ),
    "multilabel margin": (
        lambda x, y: ot.multilabel_margin_loss(x[..., 0], y[..., 0]),
        [logits, label_lists],
    ),
    "head": (head_loss, [*HEAD, weights(6)]),
    "head per token": (partial(head_loss, reduction="none"), [*HEAD, weights(6)]),
    "token_scores": (scores, HEAD),
    "teacher": (from_teacher, [*HEAD[:2], teacher(-1, 5, 2), teacher(6, 2), kept]),
    "token_statistics": (statistics, [*HEAD, top_two]),
    "jensen-shannon": (jensen_shannon, [*HEAD[:2], HEAD[3], teacher(-1, 5, 2), teacher(6, 2)]),
    "top-k teacher": (from_top_k, [*HEAD[:2], teacher(-1, 5, 2), top_two]),
}

each_call = pytest.mark.parametrize("name", CALLS)


def arguments(name, dtype=torch.float64, rows=4):
    return [make(rows, dtype) for make in CALLS[name][1]]


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def results_and_gradients(function, inputs):
    """With an upstream gradient that differs from element to element."""
    results = as_list(function(*inputs))
    steps = [torch.arange(1, r.numel() + 1, dtype=torch.float64, device=r.device) for r in results]
    upstreams = [s.cos().view(r.shape).to(r.dtype) for s, r in zip(steps, results, strict=True)]
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    return [*results, *torch.autograd.grad(results, leaves, upstreams)]
