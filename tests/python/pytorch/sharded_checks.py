"""What each rank of test_sharding.py runs. A check compares with one process on the whole."""

import copy
import json
import os
import sys
import time
import traceback
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from head_cases import TOLERANCES, assert_near, small_weights_count
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import oarlock.torch as ot

CLASSES, WIDTH = 23, 5
# Uneven, and with an empty shard first, last and in the middle.
SPLITS = {2: [(16, 7), (0, 23)], 3: [(3, 11, 9), (22, 0, 1), (9, 14, 0)]}
OPTIONS = [
    {},
    {"reduction": "sum", "label_smoothing": 0.2, "z_loss": 0.01},
    {"reduction": "none", "logit_scale": 0.7, "softcap": 2.0, "weight": True},
    {"weight": True, "label_smoothing": 0.1},
    {"weight": True, "z_loss": 0.1},
    {"divisor": 3.5},
    {"divisor": torch.tensor(4)},
]
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def rank():
    return dist.get_rank()


def splits():
    return SPLITS[dist.get_world_size()]


def own(tensor, split, dim=0):
    return tensor.split(split, dim)[rank()]


def random(*shape, dtype=torch.float64):
    return (2 * torch.randn(shape)).to(dtype)


def labels_for(*shape):
    labels = torch.randint(CLASSES, shape)
    return labels.masked_fill(torch.rand(shape) < 0.25, -100)


def resolved(options, dtype=torch.float64):
    return options | ({"weight": torch.rand(CLASSES).to(dtype)} if "weight" in options else {})


def assert_same_bits(tensor):
    bits = tensor.detach().reshape(-1).contiguous().view(torch.uint8)
    others = [torch.empty_like(bits) for _ in range(dist.get_world_size())]
    dist.all_gather(others, bits)
    assert all(torch.equal(bits, other) for other in others)


def compare(function, tensors, dims, split, result_dims=(), **tolerance):
    """`dims` has the dimension on which each tensor is split, or None, and so has `result_dims`."""

    def part(tensor, dim):
        return tensor if dim is None else own(tensor, split, dim)

    def leaf(tensor):
        return tensor.detach().requires_grad_(tensor.is_floating_point())

    def listed(results):
        return list(results) if isinstance(results, tuple) else [results]

    whole = [leaf(tensor) for tensor in tensors]
    parts = [leaf(part(tensor, dim)) for tensor, dim in zip(tensors, dims, strict=True)]
    expected, got = listed(function(*whole)), listed(function(*parts, group=dist.group.WORLD))
    result_dims = result_dims or [None] * len(got)
    upstreams = [random(*result.shape, dtype=result.dtype) for result in expected]
    live = [i for i, result in enumerate(expected) if result.requires_grad]
    torch.autograd.backward([expected[i] for i in live], [upstreams[i] for i in live])
    torch.autograd.backward(
        [got[i] for i in live], [part(upstreams[i], result_dims[i]) for i in live]
    )
    pairs = list(zip(got, expected, result_dims, strict=True))
    pairs += [
        (a.grad, b.grad, d) for a, b, d in zip(parts, whole, dims, strict=True) if b.requires_grad
    ]
    for mine, _, dim in pairs:
        if dim is None:
            assert_same_bits(mine)
    if expected[0].dtype == torch.float64:
        tolerance = {"rtol": 1e-11, "atol": 1e-13} | tolerance
    for mine, theirs, dim in pairs:
        assert_close(mine, part(theirs, dim), equal_nan=True, **tolerance)


def loss_with(**options):
    return lambda *tensors, **group: ot.cross_entropy(*tensors, **options, **group)


def head_with(function=ot.linear_cross_entropy, **options):
    return lambda h, w, b, y, **group: function(h, w, y, linear_bias=b, **options, **group)


def head_tensors(*tokens, dtype=torch.float64):
    floats = [
        random(*shape, dtype=dtype) for shape in ((*tokens, WIDTH), (CLASSES, WIDTH), (CLASSES,))
    ]
    return [*floats, labels_for(*tokens)]


HEAD_DIMS = (None, 0, 0, None)


@contextmanager
def counting():
    """Gives the number of elements that this rank puts into each collective."""
    calls = []
    gather, reduce = dist.all_gather, dist.all_reduce

    def all_gather(parts, tensor, **options):
        calls.append(("gather", tensor.numel()))
        return gather(parts, tensor, **options)

    def all_reduce(tensor, **options):
        calls.append(("reduce", tensor.numel()))
        return reduce(tensor, **options)

    with mock.patch.multiple(dist, all_gather=all_gather, all_reduce=all_reduce):
        yield calls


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


@check
def the_collectives_are_few_and_small():
    exchange, split, group = ("gather", 7), splits()[0], dist.group.WORLD
    logits, labels = own(random(40, CLASSES), split, 1).requires_grad_(), torch.arange(40) % CLASSES
    with counting() as calls:
        ot.cross_entropy(logits, labels, label_smoothing=0.1, group=group).backward()
    assert calls == [exchange, ("gather", 4 * 40)]

    head = (random(40, WIDTH).requires_grad_(), own(random(CLASSES, WIDTH), split), labels)
    with counting() as calls:
        ot.linear_cross_entropy(*head, scratch_bytes=1, group=group).backward()
    chunks = [("gather", 4 * tokens) for tokens in (16, 16, 8)]
    assert calls == [exchange, *chunks, ("reduce", 40 * WIDTH)]
    with counting() as calls:
        ot.token_scores(*head, scratch_bytes=1, group=group).entropy.sum().backward()
    assert calls == [exchange, ("gather", 7 * 40), ("reduce", 40 * WIDTH)]


@check
def a_fault_on_one_rank_raises_on_all():
    last, split, group = dist.get_world_size() - 1, splits()[0], dist.group.WORLD
    logits, weight = own(random(4, CLASSES), split, 1), own(random(CLASSES, WIDTH), split)
    hidden, labels = random(4, WIDTH), torch.tensor([0, 5, 22, -100])
    calls = [
        lambda n=4, y=labels, **options: ot.cross_entropy(logits[:n], y, group=group, **options),
        lambda n=4, y=labels, **o: ot.linear_cross_entropy(hidden[:n], weight, y, group=group, **o),
        lambda n=4, y=labels, **o: ot.token_scores(hidden[:n], weight, y, group=group, **o),
    ]
    faults = [
        ({"y": labels + 1}, IndexError, rf"\[0, 23\).*got 23 at position \[2\] \(on rank {last}\)"),
        ({"y": labels - 1}, IndexError, r"got -1 at position \[0\]"),
        ({"n": 3, "y": labels[:3]}, ValueError, f"tokens: .* 4 on rank 0 and 3 on rank {last}"),
        ({"y": labels.flip(0)}, ValueError, "target: expected the same labels"),
        ({"y": labels[:3]}, ValueError, r"target: expected shape \[4\]"),
        ({"y": None}, (TypeError, ValueError), "target: expected a Tensor"),
        ({"softcap": -1.0}, ValueError, "softcap: expected"),
        ({"logit_scale": 2.5}, ValueError, f"logit_scale: .* 1 on rank 0 and 2.5 on rank {last}"),
    ]
    for call in calls:
        for fault, kind, message in faults:
            with pytest.raises(kind, match=message):
                call(**(fault if rank() == last else {}))
        call()  # the group is still in step
    with pytest.raises(ValueError, match=r"weight: expected shape \[23\]"):
        calls[0](weight=torch.ones(5))
    with pytest.raises(TypeError, match="group: expected a ProcessGroup"):
        ot.cross_entropy(logits, labels, group=[0, 1])


@check
def dtensors():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    ranks = dist.get_world_size()
    mesh, plane = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (1, ranks))

    def agrees(function, tensors, placements, mesh=mesh):
        whole = [t.clone().requires_grad_(t.is_floating_point()) for t in tensors]
        spread = [
            (t if p is None else distribute_tensor(t, mesh, p))
            .clone()
            .requires_grad_(t.is_floating_point())
            for t, p in zip(tensors, placements, strict=True)
        ]
        expected, got = function(*whole), function(*spread)
        assert all(placement.is_replicate() for placement in got.placements)
        assert_close(got.to_local(), expected)
        expected.backward()
        got.backward()
        for mine, theirs, placement in zip(spread, whole, placements, strict=True):
            if theirs.requires_grad:
                assert_close(mine.grad.full_tensor() if placement else mine.grad, theirs.grad)

    logits, labels = random(6, CLASSES), labels_for(6)
    agrees(loss_with(label_smoothing=0.1), [logits, labels], [[Shard(1)], None])
    agrees(loss_with(), [logits, labels], [[Replicate(), Shard(1)], [Replicate()] * 2], plane)
    agrees(loss_with(), [logits, logits.softmax(1)], [[Shard(1)], [Replicate()]])
    agrees(head_with(), head_tensors(6), [None, [Shard(0)], [Shard(0)], None])
    scores = head_with(ot.token_scores)
    by_token = [[Shard(0)], [Shard(0)], [Replicate()], None]
    agrees(lambda *tensors: scores(*tensors).entropy.sum(), head_tensors(6), by_token)
    sharded = distribute_tensor(logits, mesh, [Shard(1)])
    _, softmax = ot.cross_entropy(sharded, labels, return_softmax=True)
    assert_close(softmax.full_tensor(), logits.softmax(1))
    with pytest.raises(ValueError, match=r"input: expected Shard\(dim=1\)"):
        ot.cross_entropy(distribute_tensor(logits, mesh, [Shard(0)]), labels)
    with pytest.raises(ValueError, match="group: expected None"):
        ot.cross_entropy(sharded, labels, group=dist.group.WORLD)


@check
def a_subgroup_and_compiled_code():
    pair = dist.new_group([0, dist.get_world_size() - 1])
    logits, labels = random(6, CLASSES), labels_for(6)
    if rank() in (0, dist.get_world_size() - 1):
        loss = torch.compile(lambda x: ot.cross_entropy(2 * x, labels, group=pair), backend="eager")
        assert_close(loss(logits.split(16, 1)[pair.rank()]), ot.cross_entropy(2 * logits, labels))


@check
def a_patched_model_trains_under_ddp():
    import language_models

    from oarlock.transformers import patch

    for family in ("gpt2", "phi"):  # with tied weights, and with a bias
        alone = language_models.tiny(family)
        parallel = torch.nn.parallel.DistributedDataParallel(patch(copy.deepcopy(alone)))
        tokens = torch.randint(language_models.VOCABULARY, (dist.get_world_size(), 2, 9))
        histories = []
        for model, batch in ((alone, tokens.flatten(0, 1)), (parallel, tokens[rank()])):
            optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
            for _ in range(4):
                output = model(input_ids=batch, labels=batch)
                optimizer.zero_grad()
                output.loss.backward()
                optimizer.step()
                losses.append(output.loss.detach())
            histories.append(torch.stack(losses))
        assert output.logits is None
        dist.all_reduce(histories[1])
        assert histories[0][-1] < 0.9 * histories[0][0]
        assert_close(histories[1] / dist.get_world_size(), histories[0], rtol=1e-4, atol=0)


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


@check
def a_silent_rank_ends_in_the_time_out():
    if hasattr(dist.ProcessGroup, "set_timeout"):
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.3))
    else:  # PyTorch 2.8 has one limit, which must leave the ranks time to connect
        dist.barrier()
        group = dist.new_group(timeout=timedelta(seconds=5))
    if rank() == 0:
        with pytest.raises(RuntimeError, match="Timed out"):
            ot.cross_entropy(random(2, 3), torch.tensor([0, 1]), group=group)
    dist.barrier()


def a_dead_rank_is_an_error(report):
    """It comes last, and has the dying rank write its report first."""
    dist.barrier()
    if rank() == 0:
        report()
        time.sleep(0.2)
        os._exit(0)  # torchrun would end the others for any other status
    with pytest.raises(RuntimeError, match=r"closed by peer|reset by peer|Timed out"):
        ot.cross_entropy(random(2, 3), torch.tensor([0, 1]), group=dist.group.WORLD)


def main(names):
    from bench.harness import torchrun

    folder = torchrun.join(timeout=120)
    path, outcomes = folder / f"{rank()}.json", {}

    def report():
        path.write_text(json.dumps(outcomes))

    for name in [*names, "a_dead_rank_is_an_error"]:
        torch.manual_seed(0)
        outcomes[name] = ""
        try:
            CHECKS[name]() if name in CHECKS else a_dead_rank_is_an_error(report)
        except BaseException:
            outcomes[name] = traceback.format_exc()
            break  # the ranks may be out of step
    report()
    os._exit(0)  # the group is broken by now


if __name__ == "__main__":
    main(sys.argv[1:])
