"""Cross-entropy of logits of which each rank has some classes."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import is_autocast
from oarlock.torch._direct import Options
from oarlock.torch._operands import widened
from oarlock.torch._saved import saveable
from oarlock.torch._shardable import CROSS_ENTROPY
from oarlock.torch._sharded.group import agree, gather, sharing_failure
from oarlock.torch._sharded.rows import (
    LOG_SUM,
    MAX,
    Reduction,
    Rows,
    check_shape,
    refuse_second_derivative,
    stand_in,
    terms_of,
)


def cross_entropy(
    op: str, inputs: tuple[Any, ...], options: Options, return_softmax: bool, group: ProcessGroup
) -> tuple[Tensor, Tensor | None]:
    logits, target, weight, divisor = inputs
    axis = options["axis"]
    with sharing_failure(group, logits):
        CROSS_ENTROPY.check_types(inputs)
        if logits.dim() == 0:
            raise ArgumentError(f"{op}: input: expected a dimension of classes, got shape []")
        shape = logits.shape[:axis] + logits.shape[axis + 1 :]
        soft = target.is_floating_point()
        check_shape(op, "target", target, logits.shape if soft else shape, logits)
        no_rows = (stand_in(logits, 0, 1), stand_in(target, 0, 1) if soft else stand_in(target, 0))
        dtype = CROSS_ENTROPY.loss(
            (*no_rows, stand_in(weight, 1), divisor), options | {"axis": 1}, is_autocast(logits)
        ).dtype
    terms = terms_of(options, input=logits, target=target, weight=weight)
    shards = agree(
        op, group, shape, logits.shape[axis], target, terms | {"return_softmax": return_softmax}
    )
    rows = Rows(op, shards, weight, options)
    reduction = Reduction(shape, target, weight, divisor, options, dtype)
    reduction.scale_weights(rows)
    # With the softmax there are two gradients, which must add up before they are rounded.
    source = widened(logits) if return_softmax else logits
    loss, stats = _CrossEntropy.apply(source, target, rows, reduction, options)
    if not return_softmax:
        return loss, None
    softmax = _Softmax.apply(_transformed(source, options), stats, axis, group)
    return loss, softmax.to(logits.dtype)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, rows: Rows, reduction: Reduction, options: Options
    ) -> tuple[Tensor, Tensor]:
        stats, losses = rows.merge(rows.measure(logits, target), target)
        ctx.save_for_backward(*saveable((logits, target)), stats, rows.weight)
        ctx.mark_non_differentiable(stats)
        ctx.call = (rows, reduction, options)
        return reduction.result(losses), stats

    @staticmethod
    def backward(ctx: Any, given: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("cross_entropy")
        logits, target, stats, weight = ctx.saved_tensors
        rows, reduction, options = ctx.call
        upstream = reduction.upstream(given, stats.dtype)
        of_logits = of_target = None
        if ctx.needs_input_grad[0]:
            of_logits = rows.differentiate(upstream, logits, target, stats)
        if ctx.needs_input_grad[1]:
            axis = options["axis"]
            factor = upstream.unsqueeze(axis) * (options["label_smoothing"] - 1)
            if weight is not None:
                factor = factor * weight.reshape(-1, *[1] * (logits.dim() - axis - 1))
            log_p = _log_probabilities(_transformed(logits, options), stats, axis)
            of_target = (factor * log_p).masked_fill_((factor == 0) & log_p.isinf(), 0)
        return of_logits, of_target, None, None, None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, stats: Tensor, axis: int, group: ProcessGroup) -> Tensor:
        p = _log_probabilities(z, stats, axis).exp_()
        ctx.save_for_backward(p)
        ctx.call = (axis, group)
        return p

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("cross_entropy")
        (p,), (axis, group) = ctx.saved_tensors, ctx.call
        flow = (p * upstream).masked_fill_((p == 0) & upstream.isinf(), 0)
        mean = gather(group, flow.sum(axis, keepdim=True)).sum(0)
        return flow.addcmul_(p, mean, value=-1), None, None, None


def _transformed(logits: Tensor, options: Options) -> Tensor:
    x = logits.to(torch.promote_types(logits.dtype, torch.float32))
    scale, cap = options["logit_scale"], options["softcap"]
    if scale == 1 and not cap:
        return x
    z = cap * torch.tanh(x * (scale / cap)) if cap else x * scale
    return torch.where(x.isinf(), x, z)


def _log_probabilities(z: Tensor, stats: Tensor, axis: int) -> Tensor:
    return (z - stats[MAX].unsqueeze(axis)).sub_(stats[LOG_SUM].unsqueeze(axis))
