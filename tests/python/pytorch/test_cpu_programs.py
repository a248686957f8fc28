"""The faster way to run a derivative on the CPU gives what the program as written gives."""

import pytest
import torch
from calls import CALLS, arguments, as_list, each_call
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock._lowered import Program, Step
from oarlock.torch import _cpu_programs, _derivatives
from oarlock.torch._primitives import run_program


@pytest.fixture
def outcomes(monkeypatch):
    """Checks each run against the program as written, and lists whether it gave results."""
    found = []

    def checked(program, given):
        before = [None if tensor is None else tensor.clone() for tensor in given]
        results = _cpu_programs.run_on_cpu(program, given)
        assert_close(list(given), before, rtol=0, atol=0, equal_nan=True)
        if results is not None:
            assert_close(results, run_program(program, given), rtol=1e-13, atol=1e-14)
        found.append(results is not None)
        return results

    monkeypatch.setattr(_derivatives, "run_on_cpu", checked)
    return found


def differentiate(function, inputs, order=3):
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    results = as_list(function(*inputs))
    for _ in range(order):
        total = sum(result.sin().sum() for result in results)
        results = torch.autograd.grad(total, leaves, create_graph=True)
    return results


@each_call
def test_every_op(name, outcomes):
    differentiate(CALLS[name][0], arguments(name, rows=2), order=2)
    assert outcomes


@pytest.mark.parametrize("function", [ot.gelu, ot.silu, ot.tanh, ot.elu, ot.leaky_relu])
@pytest.mark.parametrize("shape", [(7, 9), (1, 61), (2, 3, 2, 3, 2)], ids=str)
def test_finite_values_take_it_in_blocks(function, shape, outcomes, monkeypatch):
    monkeypatch.setattr(_cpu_programs, "_BLOCK_ELEMENTS_PER_THREAD", 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    x = torch.randn(shape, dtype=torch.float64).transpose(0, 1)
    differentiate(function, [x.requires_grad_()])
    assert set(outcomes) == {True}


def test_an_infinity_in_the_last_block_needs_the_program_as_written(outcomes, monkeypatch):
    monkeypatch.setattr(_cpu_programs, "_BLOCK_ELEMENTS_PER_THREAD", 1)
    x = torch.tensor([*[1.0] * 299, -torch.inf], dtype=torch.float64, requires_grad=True)
    (second,) = differentiate(ot.silu, [x], order=2)
    assert outcomes == [False]
    assert second[-1] == 0


def test_a_nan_that_a_comparison_hides_is_found():
    """0 times infinity is 0, which is below 1. The plain product is NaN, which is not."""
    vector = ("float32", (1,))
    steps = [
        Step("parameter", (), *vector),
        Step("parameter", (), *vector),
        Step("times", (0, 1), *vector),
        Step("constant", (), "float32", (), (), 1),
        Step("less", (2, 3), "bool", (1,)),
        Step("cast", (4,), *vector),
    ]
    program, zero = Program(steps, [5]), torch.zeros(1)
    assert _cpu_programs.run_on_cpu(program, (zero, zero + 5))[0] == 1
    assert _cpu_programs.run_on_cpu(program, (zero, zero + torch.inf)) is None


def test_a_result_is_the_callers_to_change():
    x = torch.randn(3, requires_grad=True)
    for _ in range(2):
        (first,) = torch.autograd.grad(ot.leaky_relu(x).sum(), x, create_graph=True)
        (second,) = torch.autograd.grad(first.sum(), x)
        assert not second.any()
        second += 1
