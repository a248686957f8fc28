"""TRL's two chunked heads, on Oarlock's ops. Each function takes the arguments of TRL's own."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

import oarlock.torch
from oarlock.torch._conventions import HALF_TYPES, is_dtensor
from oarlock.transformers._formula import Formula, can_be_fused, is_positive


class UnfitError(Exception):
    """Our ops cannot take this call, and TRL's head has to."""


def log_probs(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    temperature: float,
    chunk_size: int,
    final_logit_softcapping: float | None,
    logit_scale: float,
    outputs: tuple[str, ...],
    support_ids: Tensor | None,
    score_ids: Tensor | None,
) -> tuple[Tensor | None, ...]:
    """As `ChunkedLogProbFunction.apply`."""
    cap = final_logit_softcapping
    _check_fit(hidden, weight, bias, temperature, logit_scale, cap)
    found = oarlock.torch.token_statistics(
        hidden,
        weight,
        targets,
        linear_bias=bias,
        candidates=score_ids,
        support=support_ids,
        return_entropy="entropy" in outputs,
        return_argmax="is_top1" in outputs,
        return_mean_logit="mean_logits" in outputs,
        return_log_sum_sq_probs="log_sum_sq_probs" in outputs,
        # TRL divides by the temperature after the cap, which divides the cap too.
        logit_scale=logit_scale / temperature,
        softcap=None if cap is None else cap / temperature,
    )
    scores = found.candidate_logprobs
    if scores is not None and support_ids is not None:
        # TRL's score outside the support is finite, and its loss multiplies that by 0.
        scores = scores.masked_fill(scores.isneginf(), 0)
    return (
        found.logprob.float(),
        None if found.entropy is None else found.entropy.float(),
        # TRL gives these two no gradient, and DPO weights its loss with the first.
        None if found.log_sum_sq_probs is None else found.log_sum_sq_probs.detach().float(),
        None if found.mean_logit is None else found.mean_logit.detach().float(),
        None if found.argmax is None else found.argmax == targets,
        None if scores is None else scores.float(),
    )


def divergence(
    student_hidden_states: Tensor,
    teacher_hidden_states: Tensor,
    student_lm_head_weight: Tensor,
    teacher_lm_head_weight: Tensor,
    completion_mask: Tensor,
    beta: float,
    num_items_in_batch: Tensor | int | None = None,
    student_lm_head_bias: Tensor | None = None,
    teacher_lm_head_bias: Tensor | None = None,
    student_logit_scale: float = 1.0,
    teacher_logit_scale: float = 1.0,
    student_final_logit_softcapping: float | None = None,
    teacher_final_logit_softcapping: float | None = None,
    temperature: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `_chunked_divergence_loss`: the loss, the sum of the student's entropy, and the count."""
    student = _gathered(student_hidden_states, student_lm_head_weight, student_lm_head_bias)
    teacher = _gathered(teacher_hidden_states, teacher_lm_head_weight, teacher_lm_head_bias)
    _check_fit(*student, temperature, student_logit_scale, student_final_logit_softcapping)
    _check_fit(*teacher, temperature, teacher_logit_scale, teacher_final_logit_softcapping)
    mask = completion_mask != 0
    with _float32_loss(*student[:2], *teacher[:2]):
        total, entropy = oarlock.torch.linear_kl_div(
            student[0],
            student[1],
            linear_bias=student[2],
            logit_scale=student_logit_scale,
            softcap=student_final_logit_softcapping,
            teacher_input=teacher[0],
            teacher_weight=teacher[1],
            teacher_bias=teacher[2],
            teacher_logit_scale=teacher_logit_scale,
            teacher_softcap=teacher_final_logit_softcapping,
            mask=mask,
            beta=beta,
            temperature=temperature,
            reduction="sum",
            return_entropy=True,
        )
    count = mask.sum()
    divisor = count.clamp(min=1) if num_items_in_batch is None else num_items_in_batch
    loss = total.float() / torch.as_tensor(divisor).to(total.device)
    return loss, entropy.detach().float().sum(), count


def _gathered(hidden: Tensor, weight: Any, bias: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    """Outside its own forward pass, an FSDP model has only a shard of its master weights."""
    if not is_dtensor(weight):
        return hidden, weight, bias
    bias = None if bias is None else bias.full_tensor()
    return hidden, weight.full_tensor().to(hidden.dtype), bias


def _float32_loss(first: Tensor, *others: Tensor) -> AbstractContextManager[Any]:
    """The loss of 16-bit factors has their type, except under autocast."""
    device = first.device.type
    is_narrow = first.dtype in HALF_TYPES and all(other.dtype == first.dtype for other in others)
    if is_narrow and not torch.is_autocast_enabled(device):
        return torch.autocast(device, first.dtype)
    return nullcontext()


def _check_fit(hidden: Tensor, weight: Tensor, bias: Tensor | None, *factors: float | None) -> None:
    if hasattr(weight, "ds_status"):
        raise UnfitError("ZeRO-3 frees the output layer's weight before the backward pass")
    if not can_be_fused(Formula(hidden, weight, bias)):
        raise UnfitError("the output layer is not made of ordinary tensors")
    for factor in factors:
        if factor is not None and not is_positive(factor):
            raise UnfitError(f"a temperature, a logit scale or a soft cap is {factor}")
