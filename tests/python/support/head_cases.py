"""Losses of the head on each of its routes, for the tests of saved state in both frameworks."""

from unittest import mock

import pytest
import torch

from oarlock import _few_tokens

CLASSES, WIDTH = 4100, 32
TOKENS = {"few tokens": (2, 10), "many tokens": (2, 20)}
KINDS = ["labels", "teacher", "top k"]
TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-5, torch.bfloat16: 2**-6}

each_route = pytest.mark.parametrize("tokens", TOKENS.values(), ids=TOKENS)
each_kind = pytest.mark.parametrize("kind", KINDS)


def small_weights_count():
    """Has these cases keep the logits' gradient, which takes a larger weight outside the tests."""
    return mock.patch.object(_few_tokens, "LEAST_BYTES", 2 * CLASSES * WIDTH)


def head_case(kind, tokens, dtype=torch.float32):
    """Return a function's name and its tensors by keyword. A quarter of the tokens are ignored."""

    def random(*shape, scale=1.0):
        return (scale * torch.randn(shape)).to(dtype)

    kept = (torch.arange(torch.Size(tokens).numel()) % 4 != 1).view(tokens)
    tensors = {
        "input": random(*tokens, WIDTH).requires_grad_(),
        "linear_weight": random(CLASSES, WIDTH, scale=0.3).requires_grad_(),
    }
    if kind == "labels":
        target = torch.randint(CLASSES, tokens).masked_fill(~kept, -100)
        tensors |= {"target": target, "linear_bias": random(CLASSES).requires_grad_()}
        return "linear_cross_entropy", tensors
    if kind == "teacher":
        tensors |= {"teacher_input": random(*tokens, 3), "teacher_weight": random(CLASSES, 3)}
    else:
        indices = torch.randint(CLASSES, (*tokens, 4))
        indices[..., 3] = indices[..., 0]
        tensors |= {"teacher_logprobs": random(*tokens, 4), "teacher_indices": indices}
    return "linear_kl_div", tensors | {"mask": kept}


def trained(tensors):
    return [tensor for tensor in tensors.values() if tensor.requires_grad]


def in_float64(tensors):
    return {
        name: t.detach().double().requires_grad_(t.requires_grad) if t.is_floating_point() else t
        for name, t in tensors.items()
    }


def assert_near(got, expected, tolerance):
    """Relative to the largest element of each tensor."""
    for a, b in zip(got, expected, strict=True):
        floor = tolerance * b.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=floor, equal_nan=True)
