"""Where the oldest supported PyTorch cannot serve as the peer that the newest is."""

import differences
import pytest
import torch
import torch.nn.functional as F

HAS_LINEAR_CROSS_ENTROPY = hasattr(F, "linear_cross_entropy")
needs_linear_cross_entropy = pytest.mark.skipif(
    not HAS_LINEAR_CROSS_ENTROPY, reason="this PyTorch has no linear_cross_entropy to compare with"
)


def cases(names):
    """Return these names of functions or modules as parameters, to skip one that PyTorch lacks."""
    lacking = ("linear_cross_entropy", "LinearCrossEntropyLoss")
    return [
        pytest.param(name, marks=[needs_linear_cross_entropy] if name in lacking else [])
        for name in names
    ]


def _reduced(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


def _margin_ranking_loss(input1, input2, target, margin=0, reduction="mean"):
    return _reduced(F.relu(margin - target * (input1 - input2)), reduction)


def _hinge_embedding_loss(input, target, margin=1.0, reduction="mean"):
    losses = F.relu(margin - input).where(target != 1, 0) + input.where(target != -1, 0)
    return _reduced(losses, reduction)


_WITH_RELU = {
    "margin_ranking_loss": _margin_ranking_loss,
    "hinge_embedding_loss": _hinge_embedding_loss,
}


def with_flat_corner(name, function):
    """Return PyTorch's function, or its formula if this release has a slope at the margin."""
    if name not in _WITH_RELU:
        return function
    corner = torch.zeros((), requires_grad=True)
    if torch.autograd.grad(corner.clamp_min(0), corner)[0] == 0:
        return function
    differences.listed(
        "Gradient of `margin_ranking_loss` and `hinge_embedding_loss` exactly at the margin",
        "PyTorch",
    )
    return _WITH_RELU[name]
