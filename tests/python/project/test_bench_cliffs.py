"""The search for cliffs covers what it says, and its check of results can fail."""

import itertools
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")

import oarlock.torch as ot  # noqa: E402
from bench.cliffs import cases, command  # noqa: E402
from bench.cliffs.layouts import LAYOUTS  # noqa: E402
from bench.cliffs.measure import Times, Trial  # noqa: E402
from bench.cliffs.ops import OPS  # noqa: E402


def test_every_function_that_pytorch_has_is_there():
    shared = {name.rstrip("_") for name in ot.__all__ if hasattr(torch.nn.functional, name)}
    assert shared - set(OPS) <= {"ctc_loss", "gumbel_softmax", "linear_cross_entropy"}


def test_the_smallest_draw_meets_every_pair():
    factors = [["relu", "glu", "nll_loss"], cases.DTYPES, list(LAYOUTS), cases.SHAPES, cases.PASSES]

    def pairs(chosen):
        return {pair for case in chosen for pair in itertools.combinations(case, 2)}

    few, every = (cases.choose(factors, count, seed=0) for count in (0, 10**6))
    assert pairs(few) == pairs(every)
    assert len(few) < len(every) / 8


def test_layouts_keep_the_shape_and_differ_in_their_strides():
    shape, flat = (2, 3, 4, 5), torch.empty(240)
    views = [(layout.first(flat, shape), layout.others(flat, shape)) for layout in LAYOUTS.values()]
    assert {view.shape for pair in views for view in pair} == {shape}
    assert len({(first.stride(), other.stride()) for first, other in views}) == len(LAYOUTS)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_wrong_gradient_is_caught(dtype, monkeypatch):
    def steeper(x):
        return ot.relu(x) + 0.2 * (x - x.detach())

    case = cases.Case("relu", dtype, "sliced", "6x50", "summed")
    assert Trial(case).disagreement() is None
    monkeypatch.setitem(OPS, "relu", replace(OPS["relu"], ours=steeper))
    assert "result 1" in Trial(case).disagreement()


def test_the_summary_counts_slow_cases():
    results = {
        cases.Case(op, "float32", "sliced", "6x50", "forward"): Times(1, theirs)
        for op, theirs in [("relu", 0.5), ("elu", 0.95), ("tanh", 2), ("mish", 3)]
    }
    cells = [cell.strip() for cell in command.summary(results).splitlines()[2].split("|")]
    assert cells[1:-1] == ["all", "4", "2 (50.0%)", "1 (25.0%)", "0.50", "1.48"]
