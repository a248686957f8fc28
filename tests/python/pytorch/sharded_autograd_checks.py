"""What the sharded head saves for its backward pass, and how that pass may be run."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from head_cases import TOLERANCES, assert_near, small_weights_count
from sharded_support import CLASSES, check, head_tensors, head_with, own, random, splits
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import oarlock.torch as ot


@check
def a_second_backward_pass_repeats_the_first():
    hidden, weight, _, labels = head_tensors(40)
    leaves = [hidden.requires_grad_(), own(weight, splits()[0]).requires_grad_()]
    loss = ot.linear_cross_entropy(*leaves, labels, group=dist.group.WORLD)
    first = torch.autograd.grad(loss, leaves, retain_graph=True)
    assert_close(torch.autograd.grad(loss, leaves, retain_graph=True), first, rtol=0, atol=0)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.autograd.grad(loss, leaves, create_graph=True)
    with (
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(NotImplementedError, match=r"linear_cross_entropy: .* forward mode"),
    ):
        ot.linear_cross_entropy(*leaves, labels, group=dist.group.WORLD)


def large_head(tokens, dtype=torch.float32):
    """Return the loss as a function of this rank's leaves, those, and the gradients' exact values.

    The last rank has so few classes that it keeps its weight's gradient, whatever the others do.
    """
    split = (*[4100] * (dist.get_world_size() - 1), 5)
    whole = [random(*shape, dtype=dtype) / 4 for shape in ((tokens, 32), (sum(split), 32))]
    whole.append(random(sum(split), dtype=dtype))
    labels = torch.randint(sum(split), (tokens,)).index_fill_(0, torch.tensor(1), -100)
    leaves = [t.clone().requires_grad_() for t in (whole[0], *(own(t, split) for t in whole[1:]))]

    def exact(scale, **options):
        wide = [tensor.double().requires_grad_() for tensor in whole]
        of_input, *rest = torch.autograd.grad(scale * head_with(**options)(*wide, labels), wide)
        return [of_input, *(own(gradient, split) for gradient in rest)]

    def loss(*leaves, **options):
        with small_weights_count():
            return head_with(scratch_bytes=1, **options)(*leaves, labels, group=dist.group.WORLD)

    return loss, leaves, exact


@check
def few_tokens_keep_the_logits_gradient():
    for dtype in (torch.float32, torch.bfloat16):
        for scale in (1.0, -0.25):
            function, leaves, exact = large_head(24, dtype)
            loss = function(*leaves)
            saved = [t for t in loss.grad_fn.saved_tensors if t is not None and not t.requires_grad]
            if len(leaves[1]) > 5:
                small = 4 * (23 * 32 + 4100) * (dtype is torch.bfloat16)
                assert sum(t.nbytes for t in saved) <= 24 * 4100 * dtype.itemsize + small
            assert_near(torch.autograd.grad(scale * loss, leaves), exact(scale), TOLERANCES[dtype])


@check
def a_scale_finds_no_trace_of_an_early_gradient():
    for tokens in (8, 40):
        function, leaves, exact = large_head(tokens)
        for divisor, scale in ((1e-40, 0.0), (1e-40, 1e-20), (1e44, 1e30)):
            options = {"divisor": torch.tensor(divisor, dtype=torch.float64)}
            got = torch.autograd.grad(function(*leaves, **options), leaves, torch.tensor(scale))
            assert_near(got, exact(scale, **options), 1e-5)
        of_input = torch.autograd.grad(function(*leaves), leaves, torch.tensor(torch.inf))[0]
        assert not of_input[1].any() and not of_input[0].isfinite().any()


@check
def checkpointing_and_hooks_see_the_early_gradients():
    selective = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    kept = []

    def pack(tensor):
        kept.append((tensor.detach(), tensor.detach().clone()))
        return kept[-1][0]

    def hooked(function, *leaves):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            return function(*leaves)

    ways = [partial(checkpoint, use_reentrant=reentrant) for reentrant in (True, False)]
    ways += [partial(checkpoint, use_reentrant=False, context_fn=selective), hooked]
    for tokens in (8, 40):
        function, leaves, _ = large_head(tokens)
        expected = torch.autograd.grad(0.3 * function(*leaves), leaves)
        for way in ways:
            (0.3 * way(function, *leaves)).backward()
            assert_close([leaf.grad for leaf in leaves], expected, rtol=0, atol=0)
            for leaf in leaves:
                leaf.grad = None
    assert any(not now.requires_grad and now.shape == leaves[0][1:].shape for now, _ in kept)
    assert all(torch.equal(now, before) for now, before in kept)


@check
def inputs_from_inference_mode():
    split, group = splits()[0], dist.group.WORLD
    hidden, weight, bias, labels = head_tensors(6)
    constants = [own(weight, split), own(bias, split), labels, torch.rand(CLASSES)]
    with torch.inference_mode():
        frozen = [tensor.clone() for tensor in constants]
    logits = own(random(6, CLASSES), split, 1)
    calls = [
        (logits, lambda x, w, b, y, c: ot.cross_entropy(x, y, c, group=group)),
        (hidden, lambda x, w, b, y, c: head_with(weight=c)(x, w, b, y, group=group)),
        (hidden, lambda x, w, b, y, c: head_with(ot.token_scores)(x, w, b, y, group=group)[0]),
    ]
    for x, call in calls:
        x.requires_grad_()
        assert_close(
            *[torch.autograd.grad(call(x, *rest).sum(), x) for rest in (frozen, constants)]
        )
