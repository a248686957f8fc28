"""Bad input to the head gets an error that names the op and the argument."""

import re

import pytest
import torch

import oarlock
import oarlock.torch as ot

X, W, LABELS = torch.ones(4, 3), torch.ones(5, 3), torch.tensor([0, 1, 2, 3])
SOFT, TOP, INDICES = torch.ones(4, 5), torch.zeros(4, 2), torch.arange(8).view(4, 2) % 5
GOOD = {
    "linear_cross_entropy": {"target": LABELS},
    "token_scores": {"target": LABELS},
    "token_statistics": {"target": LABELS},
    "linear_kl_div": {"teacher_logprobs": TOP, "teacher_indices": INDICES},
}
OF_ALL = [
    ({"input": [1.0]}, TypeError, "input: expected"),
    ({"input": X.long()}, TypeError, "input: expected"),
    ({"input": X[0, 0]}, ValueError, "input: expected"),
    ({"linear_weight": None}, TypeError, "linear_weight: expected"),
    ({"linear_weight": W.T}, ValueError, "linear_weight: expected shape"),
    ({"linear_weight": W[0]}, ValueError, "linear_weight: expected shape"),
]
OF_SCRATCH = [
    ({"scratch_bytes": -1}, ValueError, "scratch_bytes: expected 0 or more, got -1"),
    ({"scratch_bytes": 1e6}, TypeError, "scratch_bytes: expected an integer, got float"),
]
OF_LOGITS = [
    ({"linear_bias": X[0]}, ValueError, "linear_bias: expected shape [5]"),
    ({"softcap": -1}, ValueError, "softcap: expected"),
]
OF_LABELS = [
    ({"target": LABELS[:3]}, ValueError, "target: expected shape [4]"),
    ({"target": LABELS + 2}, IndexError, "target: expected a class in [0, 5)"),
]
OF_LOSS = [
    ({"weight": X[0]}, ValueError, "weight: expected shape [5]"),
    ({"reduction": "max"}, ValueError, "reduction: expected"),
    ({"reduction": "sum", "divisor": 2}, ValueError, "divisor: expected"),
]
OF_TEACHER = [
    ({"teacher_indices": None}, ValueError, "teacher_indices: expected a tensor"),
    ({"teacher_input": X, "teacher_weight": W}, ValueError, "teacher: expected"),
    ({"teacher_indices": INDICES + 1}, IndexError, "teacher_indices: expected a class in [0, 5)"),
    ({"mask": LABELS}, TypeError, "mask: expected bool"),
    ({"temperature": 0}, ValueError, "temperature: expected"),
    ({"beta": 1.5}, ValueError, "beta: expected"),
    ({"teacher_bias": W[:, 0]}, ValueError, "teacher_bias: expected teacher_input and"),
    ({"teacher_softcap": 2}, ValueError, "teacher_softcap: expected teacher_input and"),
    ({"teacher_logit_scale": 2}, ValueError, "teacher_logit_scale: expected teacher_input and"),
    ({"logit_scale": 1e30, "temperature": 1e-30}, ValueError, "logit_scale: expected a ratio"),
]
OF_LISTS = [
    ({"candidates": INDICES[:3]}, ValueError, "candidates: expected shape [4, any]"),
    ({"candidates": INDICES - 2}, IndexError, "candidates: expected a class in [0, 5) or -1"),
    ({"support": INDICES + 1}, IndexError, "support: expected a class in [0, 5) or -1, got 5"),
    ({"support": TOP}, TypeError, "support: expected int64"),
]
BAD = {
    "linear_cross_entropy": OF_ALL + OF_SCRATCH + OF_LOGITS + OF_LABELS + OF_LOSS,
    "token_scores": OF_ALL + OF_SCRATCH + OF_LOGITS + OF_LABELS,
    "token_statistics": OF_ALL + OF_SCRATCH + OF_LOGITS + OF_LABELS + OF_LISTS,
    "linear_kl_div": OF_ALL + OF_SCRATCH + OF_LOGITS + OF_TEACHER,
}


@pytest.mark.parametrize("route", ["arrays", "torch", "autograd"])
@pytest.mark.parametrize(
    ("op", "bad", "error", "message"), [(op, *case) for op in BAD for case in BAD[op]]
)
def test_bad_argument(route, op, bad, error, message):
    x, w = (tensor.clone().requires_grad_(route == "autograd") for tensor in (X, W))
    function = getattr(oarlock if route == "arrays" else ot, op)
    with pytest.raises(error, match=re.escape(f"{op}: {message}")):
        function(**{"input": x, "linear_weight": w, **GOOD[op], **bad})


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        *OF_ALL,
        *OF_LOGITS,
        *OF_LOSS,
        ({"target": SOFT.T}, ValueError, "target: expected shape [4, 5] for logits of"),
        ({"ignore_index": -100}, ValueError, "ignore_index: expected None"),
    ],
)
def test_bad_argument_with_soft_targets(bad, error, message):
    with pytest.raises(error, match=re.escape(f"linear_cross_entropy: {message}")):
        ot.linear_cross_entropy(**{"input": X, "linear_weight": W, "target": SOFT, **bad})


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"frozen": "input"}, TypeError, "frozen: expected a collection of names"),
        ({"frozen": ["weight"]}, ValueError, "frozen: expected some of"),
        ({"frozen": ["input", "linear_weight"]}, ValueError, "frozen: expected some of"),
        ({"frozen": ["input"], "out": X.clone()}, ValueError, "out: expected None"),
        ({"out": X}, ValueError, "grad_input: expected memory of its own"),
    ],
)
def test_bad_choice_of_gradients(bad, error, message):
    with pytest.raises(error, match=re.escape(f"linear_cross_entropy_grad: {message}")):
        oarlock.linear_cross_entropy_grad(1.0, X, W, LABELS, **bad)


def test_class_weights_that_require_grad_are_refused():
    with pytest.raises(ValueError, match=r"linear_cross_entropy: weight: .*requires grad"):
        ot.linear_cross_entropy(X, W, LABELS, weight=torch.ones(5, requires_grad=True))
