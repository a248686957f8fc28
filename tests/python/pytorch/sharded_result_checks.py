"""Sharded ops give the results and gradients of one process on the whole."""

import pytest
import torch
import torch.distributed as dist
from sharded_support import (
    CLASSES,
    HEAD_DIMS,
    OPTIONS,
    WIDTH,
    check,
    compare,
    head_tensors,
    head_with,
    labels_for,
    loss_with,
    own,
    random,
    resolved,
    splits,
)
from torch.testing import assert_close

import oarlock.torch as ot


@check
def cross_entropy_with_every_option():
    for split in splits():
        for options in OPTIONS:
            tensors = [random(4, CLASSES, 3), labels_for(4, 3)]
            compare(loss_with(**resolved(options)), tensors, (1, None), split)
        compare(loss_with(), [random(CLASSES), torch.tensor(20)], (0, None), split)
        labels = torch.tensor([7, 255, 22], dtype=torch.uint8)
        compare(loss_with(ignore_index=255), [random(3, CLASSES), labels], (1, None), split)


@check
def soft_targets_and_the_softmax():
    for split in splits():
        for options in OPTIONS[:4]:
            soft = [random(4, CLASSES, 3), random(4, CLASSES, 3).abs()]
            compare(loss_with(**resolved(options)), soft, (1, 1), split)
            both = loss_with(**resolved(options), return_softmax=True)
            compare(both, [random(9, CLASSES), labels_for(9)], (1, None), split, (None, 1))


@check
def the_head_with_every_option():
    for split in splits():
        for options in OPTIONS:
            head = head_with(**resolved(options), scratch_bytes=1)  # in three chunks
            compare(head, head_tensors(3, 19), HEAD_DIMS, split)
        compare(head_with(), [*head_tensors()[:3], torch.tensor(20)], HEAD_DIMS, split)
        soft = [*head_tensors(6)[:3], random(6, CLASSES).abs()]
        compare(head_with(label_smoothing=0.1), soft, (None, 0, 0, 1), split)
        cube = [random(4, WIDTH), random(CLASSES, 2, WIDTH), random(CLASSES, 2), labels_for(4, 2)]
        compare(head_with(), cube, HEAD_DIMS, split)


@check
def a_z_loss_under_weights_that_add_up_to_zero():
    options = {"weight": torch.zeros(CLASSES, dtype=torch.float64), "z_loss": 0.1}
    compare(loss_with(**options), [random(9, CLASSES), labels_for(9)], (1, None), splits()[0])
    compare(head_with(**options), head_tensors(9), HEAD_DIMS, splits()[0])


@check
def a_learned_scale():
    for function in (ot.linear_cross_entropy, ot.token_scores):

        def head(x, w, b, y, scale, function=function, **group):
            return function(x, w, y, linear_bias=b, logit_scale=scale, softcap=9.0, **group)

        for split in splits():
            compare(head, [*head_tensors(9)[:4], random()], (None, 0, 0, None, None), split)


@check
def token_scores():
    for split in splits():
        for options in ({}, {"logit_scale": 0.6, "softcap": 3.0, "scratch_bytes": 1}):
            compare(head_with(ot.token_scores, **options), head_tensors(2, 21), HEAD_DIMS, split)
        hidden, weight, bias, labels = head_tensors(6)
        bias[:] = 0
        bias[[1, 17, 22]] = 5  # a tie across shards
        hidden[:3] = 0
        hidden[5, 0], labels[5] = torch.nan, 2
        compare(head_with(ot.token_scores), [hidden, weight, bias, labels], HEAD_DIMS, split)
        x, w, y = random(6, WIDTH).bfloat16(), random(CLASSES, WIDTH).bfloat16(), labels_for(6)
        scores = ot.token_scores(x, own(w, split), y, group=dist.group.WORLD)
        assert_close(scores, ot.token_scores(x.float(), w.float(), y))


@check
def gradients_of_loss_and_softmax_are_rounded_once():
    x, y, flow = random(6, CLASSES).bfloat16(), labels_for(6), random(6, CLASSES).bfloat16()
    split, gradients = splits()[0], []
    for dtype in (torch.bfloat16, torch.float32):
        shard = own(x, split, 1).to(dtype).requires_grad_()
        results = ot.cross_entropy(shard, y, return_softmax=True, group=dist.group.WORLD)
        gradients += torch.autograd.grad(results, shard, [None, own(flow, split, 1).to(dtype)])
    assert torch.equal(gradients[0], gradients[1].bfloat16())


@check
def narrow_and_mixed_types():
    split = splits()[0]
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        compare(loss_with(), [random(9, CLASSES, dtype=dtype), labels_for(9)], (1, None), split)
        compare(head_with(), head_tensors(40, dtype=dtype), HEAD_DIMS, split)
    hidden, *rest = head_tensors(40, dtype=torch.float32)
    compare(head_with(), [hidden.bfloat16(), *rest], HEAD_DIMS, split)
    with torch.autocast("cpu"):
        logits = random(9, CLASSES, dtype=torch.bfloat16)
        compare(loss_with(), [logits, labels_for(9)], (1, None), split)


@check
def hard_rows_keep_their_precision():
    for split in splits():
        logits = torch.zeros(7, CLASSES)
        logits[0, 20] = 25  # confident
        logits[1] = 3e7
        logits[2, 20] = -200
        logits[3, :16] = -torch.inf  # whole shards are masked
        logits[4], logits[5, 2], logits[6] = -torch.inf, torch.inf, torch.nan
        labels = torch.tensor([20, 20, 20, 20, 20, 20, -100])
        compare(loss_with(reduction="none"), [logits, labels], (1, None), split, rtol=1e-5, atol=0)
        for tokens in (0, 3):  # a mean over nothing
            ignored = torch.full((tokens,), -100)
            compare(loss_with(), [random(tokens, CLASSES), ignored], (1, None), split)
            compare(head_with(), [*head_tensors(tokens)[:3], ignored], HEAD_DIMS, split)


@check
def smoothing_across_shards():
    logits = own(torch.tensor([[0.0, 1, 2, 3]]), (2, 2, 0)[: dist.get_world_size()], 1)
    loss = ot.cross_entropy(logits, torch.tensor([3]), label_smoothing=0.1, group=dist.group.WORLD)
    assert loss.item() == pytest.approx(0.590190, rel=1e-5)


@check
def a_lazy_negation_is_read_as_its_values():
    split, labels, group = splits()[0], labels_for(6), dist.group.WORLD
    logits, hidden, weight = random(6, CLASSES), random(6, WIDTH), random(CLASSES, WIDTH)
    shard = torch._neg_view(own(logits, split, 1)).requires_grad_()
    whole = (-logits).requires_grad_()
    losses = ot.cross_entropy(shard, labels, group=group), ot.cross_entropy(whole, labels)
    torch.autograd.backward(losses)
    assert_close(*losses)
    assert_close(shard.grad, own(whole.grad, split, 1))
    assert_close(
        ot.linear_cross_entropy(hidden, torch._neg_view(own(weight, split)), labels, group=group),
        ot.linear_cross_entropy(hidden, -weight, labels),
    )
