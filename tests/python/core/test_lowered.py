"""The programs of `oarlock._lowered`, which the front ends run as their frameworks' own ops."""

import weakref

import pytest
import torch
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock import _core
from oarlock._lowered import OPEN, evaluate, lower
from oarlock.torch._primitives import PRIMITIVES, run_lowered, run_program

OPS = _core.ops
MATRIX = ("float32", (3, 4))


def test_a_program_is_made_once():
    first, again, other = (
        lower(OPS["elu"], [MATRIX], {"alpha": alpha}, (True,)) for alpha in (2.0, 2.0, 3.0)
    )
    assert first is again
    assert first is not other


def test_open_sizes_may_differ_from_each_other():
    types = [("float32", (OPEN, 3, OPEN, OPEN, OPEN, OPEN)), ("int64", (OPEN,) * 5), None, None]
    program = lower(OPS["cross_entropy"], types, {"axis": 1, "label_smoothing": 0.1}, (True,))
    for rows in [(2, 1, 4, 3, 2), (1, 5, 2, 2, 3)]:
        x, labels = torch.randn(rows[0], 3, *rows[1:]), torch.randint(3, rows)
        loss, *others = run_program(program, (x, labels, None, None))
        assert_close(loss, ot.cross_entropy(x, labels, label_smoothing=0.1))
        assert others == [None] * 3


@pytest.mark.parametrize("wide", [False, True])
def test_16_bit_inputs_are_computed_in_float32(wide):
    x = torch.randn(3, 40).bfloat16()
    (y,) = run_lowered(OPS["log_softmax"], (x,), {"axis": 1}, (True,), wide)
    assert_close(y, x.float().log_softmax(1).to(torch.float32 if wide else x.dtype))


def test_a_value_is_dropped_after_its_last_use():
    alive, counts = weakref.WeakSet(), []

    def counting(function):
        def call(*arguments):
            result = function(*arguments)
            alive.update([result] if result.dim() > 0 else [])
            counts.append(len(alive))
            return result

        return call

    table = {name: counting(function) for name, function in PRIMITIVES.items()}
    evaluate(lower(OPS["gelu"], [MATRIX], {}, (True,)), table, [torch.randn(3, 4)])
    assert len(counts) > 60
    assert max(counts) <= 8


def test_results_have_memory_of_their_own():
    y = torch.rand(3, 4).softmax(1)
    first, second = run_lowered(OPS["softmax_grad"], (y.cos(), y), {}, (True, True), False)
    assert_close(first, second)
    assert first.data_ptr() != second.data_ptr()


def test_a_bad_call_gets_the_error_of_a_real_one():
    x = torch.randn(3, 4)
    for target, options in [
        (torch.arange(2), {}),
        (torch.ones(3, dtype=torch.bool), {}),
        (torch.arange(3), {"axis": 2}),
        (torch.arange(3), {"reduction": ["mean"]}),
    ]:
        call = (OPS["cross_entropy"], (x, target, None, None), options, (True,), False)
        with pytest.raises((ValueError, TypeError)) as real:
            ot._direct.run_directly(*call)
        with pytest.raises(real.type) as lowered:
            run_lowered(*call)
        assert str(lowered.value) == str(real.value)
