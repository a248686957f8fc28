"""How the ranks work together: collectives, faults, DTensors, subgroups and DDP."""

import copy
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from sharded_support import (
    CLASSES,
    WIDTH,
    check,
    head_tensors,
    head_with,
    labels_for,
    loss_with,
    own,
    random,
    rank,
    splits,
)
from torch.testing import assert_close

import oarlock.torch as ot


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
