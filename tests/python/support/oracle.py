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
    z_losses = z_loss * rows**2 * kept
    if reduction == "mean":
        total = kept.sum() if soft or weight is None else weight[target[kept].long()].sum()
        divisors = (total, kept.sum()) if divisor is None else (divisor, divisor)
        loss = losses.sum() / divisors[0] + z_losses.sum() / divisors[1]
    else:
        loss = losses + z_losses if reduction == "none" else (losses + z_losses).sum()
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


def linear_cross_entropy(input, linear_weight, target, linear_bias=None, **options):
    return cross_entropy(F.linear(input, linear_weight, linear_bias), target, **options)[0]


def token_scores(
    input, linear_weight, target, linear_bias=None, ignore_index=-100, logit_scale=1.0, softcap=None
):
    z = logit_scale * F.linear(input, linear_weight, linear_bias)
    if softcap is not None:
        z = softcap * torch.tanh(z / softcap)
    kept, log_p = target != ignore_index, z.log_softmax(-1)
    logprob = log_p.gather(-1, (target * kept).long().unsqueeze(-1)).squeeze(-1)
    return logprob * kept, -(log_p.exp() * log_p).sum(-1) * kept, z.argmax(-1).where(kept, -1)


def linear_kl_div(
    input,
    linear_weight,
    teacher_input=None,
    teacher_weight=None,
    teacher_logprobs=None,
    teacher_indices=None,
    mask=None,
    temperature=1.0,
    reduction="mean",
):
    log_p = (F.linear(input, linear_weight) / temperature).log_softmax(-1)
    if teacher_indices is None:
        teacher_logprobs = F.linear(teacher_input, teacher_weight)
    else:
        log_p = log_p.gather(-1, teacher_indices.long())
    q = (teacher_logprobs.detach() / temperature).softmax(-1)
    kept = torch.ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask
    losses = F.kl_div(log_p, q, reduction="none").sum(-1) * kept
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / kept.sum()}[reduction]
