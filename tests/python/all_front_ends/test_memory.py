"""Running out of memory is an error and no more, and calls leave nothing behind."""

import contextlib
import ctypes
import functools
import gc
import mmap
import resource
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import oarlock
import oarlock.graph
import oarlock.torch as O

TOO_MANY = 2**56  # elements, for any address space
LOGITS, LABELS, LOSS = np.float32([[0, 1, 2]]), np.array([2]), 0.407606


def mapped_and_resident_bytes():
    pages = Path("/proc/self/statm").read_text().split()
    return [int(count) * resource.getpagesize() for count in pages[:2]]


def too_large():
    return np.broadcast_to(np.float32(1), TOO_MANY)


def too_large_to_pack():
    """Its five dimensions do not merge, so a call needs a workspace to pack it into."""
    return np.lib.stride_tricks.as_strided(np.zeros(5 * 2**11, np.float32), [2**11] * 5, [4] * 5)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (MemoryError, lambda: oarlock.relu(too_large())),
        (MemoryError, lambda: oarlock.relu(memoryview(too_large()))),
        (MemoryError, lambda: oarlock.mse_loss(too_large_to_pack(), too_large_to_pack())),
        (MemoryError, lambda: oarlock.relu(paddle.ones([1]).as_strided([TOO_MANY], [0]))),
        (RuntimeError, lambda: oarlock.relu(torch.ones(1).expand(TOO_MANY))),
        (RuntimeError, lambda: O.gelu(torch.ones(1, requires_grad=True).expand(TOO_MANY))),
    ],
    ids=["numpy", "buffer", "workspace", "paddle", "torch", "autograd"],
)
def test_too_large_for_any_machine(error, call):
    with pytest.raises(error, match=r"(?i)alloc|out of memory"):
        call()
    assert np.isclose(oarlock.cross_entropy(LOGITS, LABELS), LOSS)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_no_room_for_the_heads_workspace(convert):
    """It is larger than any block that malloc could have kept."""
    hidden, weight = np.ones((4096, 1), np.float32), np.zeros((2**17, 1), np.float32)
    hidden, weight, labels = map(convert, (hidden, weight, np.zeros(4096, np.int64)))
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident_bytes()[0] + 2**26, limits[1]))
    try:
        with pytest.raises(MemoryError, match="linear_cross_entropy_grad: out of memory"):
            oarlock.linear_cross_entropy_grad(1, hidden, weight, labels, scratch_bytes=2**32)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert np.isclose(
        float(oarlock.linear_cross_entropy(hidden[:2], weight[:4], labels[:2])), np.log(4)
    )


@pytest.mark.usefixtures("steady_memory")
@pytest.mark.parametrize("checkpointed", [False, True])
def test_pending_losses_of_few_tokens_hold_no_gradient_of_the_weight(checkpointed):
    weight = torch.zeros(2**13, 2**11, requires_grad=True)  # 64 MiB
    hidden, labels = torch.ones(8, 2**11), torch.arange(8)
    loss = functools.partial(O.linear_cross_entropy, hidden, weight, labels)
    if checkpointed:
        loss = functools.partial(checkpoint, loss, use_reentrant=False)
    pending = [loss()]
    before = mapped_and_resident_bytes()[1]
    pending += [loss() for _ in range(4)]
    assert mapped_and_resident_bytes()[1] - before < weight.nbytes / 8


# Each of these makes a call, and then lists the objects whose references must not pile up.


def arrays():
    x, out = LOGITS.copy(), LOGITS.copy()

    def call():
        oarlock.cross_entropy(x, LABELS, reduction="sum", return_stats=True)
        oarlock.softmax(x, out=out)
        oarlock.relu(oarlock.relu(memoryview(x)))

    return call, [x, out, LABELS, x.dtype]


def failing_arrays():
    x, labels = LOGITS.copy(), np.array([3])
    mistakes = [((x, labels), {}), ((x, x.T), {}), (("x", labels), {}), ((x, LABELS), {"axis": x})]

    def call():
        arguments, options = mistakes[0]
        mistakes.append(mistakes.pop(0))
        with contextlib.suppress(ValueError, TypeError):
            oarlock.cross_entropy(*arguments, **options)
            pytest.fail("no error")

    return call, [x, labels, oarlock._errors.RangeError, oarlock._errors.ArgumentError]


def autograd():
    x, labels = torch.tensor(LOGITS, requires_grad=True), torch.tensor(LABELS)

    def call():
        O.cross_entropy(O.gelu(x), labels).backward()

    return call, [x, labels]


def autograd_of_the_head():
    x, weight = torch.ones(1, 2, requires_grad=True), torch.ones(3, 2, requires_grad=True)
    labels = torch.tensor(LABELS)
    return lambda: O.linear_cross_entropy(x, weight, labels).backward(), [x, weight, labels]


def failing_autograd():
    x, labels = torch.tensor(LOGITS, requires_grad=True), torch.tensor([3])

    def call():
        with contextlib.suppress(IndexError):
            O.cross_entropy(x, labels)
            pytest.fail("no error")

    return call, [x, labels]


def graph():
    built = oarlock.graph.Graph()
    built.output("y", built.softmax(built.input("x", [None, 3])))
    program, x = built.compile(), LOGITS.copy()
    return lambda: program.run({"x": x}), [x]


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


MALLINFO = ctypes.CDLL(None).mallinfo2
MALLINFO.restype = MallocInfo


def bytes_from_malloc():
    """A small leak would fill the heap's free space long before it showed as resident."""
    counts = MALLINFO().counts
    return counts[4] + counts[7]  # hblkhd and uordblks


def what_grows(call, objects, calls):
    def after(count):
        for _ in range(count):
            call()
        gc.collect()  # which also empties Python's free lists
        holders = [item._use_count() for item in objects if isinstance(item, torch.Tensor)]
        return {
            "references": np.array([*map(sys.getrefcount, objects), *holders]),
            "objects": sys.getallocatedblocks(),
            "malloc": bytes_from_malloc(),
            "resident": mapped_and_resident_bytes()[1],
        }

    # Allocators count the blocks in their caches as used.
    slack = {"references": 0, "objects": 200, "malloc": 2**18, "resident": 2**21}
    before, later = after(100), after(calls)
    changes = {name: later[name] - before[name] for name in slack}
    changes["references"] = abs(changes["references"]).max()  # a lost one is a fault too
    return {name: change for name, change in changes.items() if change > slack[name]}


@pytest.mark.usefixtures("steady_memory")
@pytest.mark.parametrize("calls", [1000, pytest.param(10**6, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "case", [arrays, failing_arrays, autograd, autograd_of_the_head, failing_autograd, graph]
)
def test_no_growth(case, calls):
    assert what_grows(*case(), calls) == {}


def touched_page():
    page = mmap.mmap(-1, mmap.PAGESIZE)
    page[0] = 1
    return page


@pytest.mark.usefixtures("steady_memory")
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("references", lambda: LOGITS),
        ("objects", object),
        ("malloc", lambda: bytearray(600)),
        ("resident", touched_page),
    ],
)
def test_a_leak_is_noticed(name, make):
    kept = []
    assert name in what_grows(lambda: kept.append(make()), [LOGITS], 1000)
