"""Each op in plain PyTorch, with the signature of the `oarlock` function."""

import torch
import torch.nn.functional as F

relu, tanh, sigmoid, silu, gelu = F.relu, torch.tanh, torch.sigmoid, F.silu, F.gelu


def softmax(x, axis=-1, scale=1.0, mask=None):
    x = scale * x
    if mask is not None:
        x = x.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else x + mask
    return x.softmax(axis)


def log_softmax(x, axis=-1):
    return x.log_softmax(axis)


def logsumexp(x, axis=-1, keepdims=False):
    return x.logsumexp(axis, keepdims)


def cross_entropy(
    logits,
    target,
    weight=None,
    axis=-1,
    ignore_index=-100,
    reduction="mean",
    label_smoothing=0.0,
    logit_scale=1.0,
    softcap=None,
    z_loss=0.0,
    divisor=None,
):
    """Return the loss and the softmax."""
    z = logit_scale * logits
    if softcap is not None:
        z = softcap * torch.tanh(z / softcap)
    soft = target.is_floating_point()
    rows = z.logsumexp(axis)
    flat = z.movedim(axis, -1).reshape(-1, z.shape[axis])
    flat_target = target.movedim(axis, -1).reshape(flat.shape) if soft else target.long().flatten()
    losses = F.cross_entropy(
        flat, flat_target, weight, None, ignore_index, None, "none", label_smoothing
    ).reshape(rows.shape)
    kept = torch.ones_like(rows, dtype=torch.bool) if soft else target != ignore_index
    losses = losses + z_loss * rows**2 * kept
    if divisor is None:
        divisor = kept.sum() if soft or weight is None else weight[target[kept].long()].sum()
    loss = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / divisor}[reduction]
    return loss, z.softmax(axis)


def binary_cross_entropy(x, target, weight=None, reduction="mean"):
    return F.binary_cross_entropy(x, target, weight, reduction=reduction)


def binary_cross_entropy_with_logits(
    x, target, weight=None, pos_weight=None, reduction="mean", ignore_value=None
):
    kept = target != (torch.nan if ignore_value is None else ignore_value)
    losses = kept * F.binary_cross_entropy_with_logits(
        x, target, weight, reduction="none", pos_weight=pos_weight
    )
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / kept.sum()}[reduction]


def hinge_loss(x, target, reduction="mean"):
    losses = F.relu(1 - (2 * target.to(x.dtype) - 1) * x)
    return {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[reduction]
