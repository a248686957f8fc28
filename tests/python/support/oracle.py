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


def _logits(input, weight, bias, scale, cap):
    """A bias of -inf masks its class, whatever the scale and the cap."""
    masked = torch.tensor(False) if bias is None else bias.isneginf()
    z = scale * F.linear(input, weight, None if bias is None else bias.masked_fill(masked, 0))
    return (z if cap is None else cap * torch.tanh(z / cap)).masked_fill(masked, -torch.inf)


def _expectation(log_p, values):
    masked = log_p.isneginf()
    return (log_p.exp() * values.masked_fill(masked, 0)).sum(-1)


def token_statistics(
    input,
    linear_weight,
    target,
    linear_bias=None,
    candidates=None,
    support=None,
    ignore_index=-100,
    logit_scale=1.0,
    softcap=None,
):
    """Return every result, by name."""
    z = _logits(input, linear_weight, linear_bias, logit_scale, softcap)
    kept, log_p = target != ignore_index, z.log_softmax(-1)
    label, normalised = (target * kept).long().unsqueeze(-1), log_p
    if support is not None:
        listed = torch.cat([label, support.long()], -1).unsqueeze(-1) == torch.arange(z.shape[-1])
        normalised = z.masked_fill(~listed.any(-2), -torch.inf).log_softmax(-1)
    results = {
        "logprob": normalised.gather(-1, label).squeeze(-1),
        "entropy": -_expectation(log_p, log_p),
        "mean_logit": z.mean(-1),
        "log_sum_sq_probs": (2 * log_p).logsumexp(-1),
    }
    results = {name: value.where(kept, 0) for name, value in results.items()}
    if candidates is not None:
        picked = normalised.gather(-1, candidates.long().clamp(0))
        results["candidate_logprobs"] = picked.where(kept.unsqueeze(-1) & (candidates >= 0), 0)
    return results | {"argmax": z.argmax(-1).where(kept, -1)}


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
    beta=0.0,
    linear_bias=None,
    logit_scale=1.0,
    softcap=None,
    teacher_bias=None,
    teacher_logit_scale=1.0,
    teacher_softcap=None,
    return_entropy=False,
):
    def kl(log_a, log_b):
        return _expectation(log_a, log_a - log_b)

    z = _logits(input, linear_weight, linear_bias, logit_scale, softcap)
    log_p = (z / temperature).log_softmax(-1)
    if teacher_indices is None:
        teacher = (teacher_input, teacher_weight, teacher_bias)
        teacher_logprobs = _logits(*teacher, teacher_logit_scale, teacher_softcap)
    log_q = (teacher_logprobs.detach() / temperature).log_softmax(-1)
    if teacher_indices is not None and beta != 0:
        log_q = torch.zeros_like(z).scatter_add(-1, teacher_indices.long(), log_q.exp()).log()
    if beta == 0:
        entries = log_p if teacher_indices is None else log_p.gather(-1, teacher_indices.long())
        losses = kl(log_q, entries)
    elif beta == 1:
        losses = kl(log_p, log_q)
    else:
        mixture = beta * log_q.exp() + (1 - beta) * log_p.exp()
        log_m = mixture.masked_fill(mixture == 0, 1).log()
        losses = beta * kl(log_q, log_m) + (1 - beta) * kl(log_p, log_m)
    kept = torch.ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask
    losses = losses.where(kept, 0)
    loss = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / kept.sum()}[reduction]
    return (loss, -_expectation(log_p, log_p).where(kept, 0)) if return_entropy else loss
