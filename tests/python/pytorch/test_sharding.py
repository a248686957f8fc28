"""The sharded loss and head, on ranks that torchrun starts. sharded_*_checks.py have the checks."""

import functools
import json
import tempfile
from pathlib import Path

import pytest
import sharded_checks
import torch

from bench.harness import runner, torchrun
from bench.harness.case import Faster
from bench.suites import sharding
from oarlock.torch._sharded import layer

ON_TWO = list(sharded_checks.CHECKS)
# Each rank takes seconds to import Transformers.
CHECKS = {2: ON_TWO, 3: [name for name in ON_TWO if "ddp" not in name]}


@functools.cache
def outcomes(ranks):
    with tempfile.TemporaryDirectory() as name:
        torchrun.launch(ranks, Path(name), sharded_checks.__file__, *CHECKS[ranks], timeout=900)
        return [json.loads((Path(name) / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.parametrize(
    ("ranks", "name"),
    [(ranks, name) for ranks in CHECKS for name in [*CHECKS[ranks], "a_dead_rank_is_an_error"]],
)
def test_on_ranks(ranks, name):
    failures = [outcome.get(name, "an earlier check failed") for outcome in outcomes(ranks)]
    assert not any(failures), "\n".join(failures)


@pytest.mark.kernels
@pytest.mark.parametrize("multiply", [layer.multiply, layer.multiply_with_torch])
@pytest.mark.parametrize("sizes", [(7, 1030, 520), (50, 3, 1), (3, 0, 4), (0, 3, 4), (3, 4, 0)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_layers_product(multiply, sizes, dtype):
    m, k, n = sizes
    left, right = torch.randn(k, m).to(dtype).T, torch.randn(n, k).to(dtype).T
    result = torch.full((m, n + 2), torch.nan)
    expected = (left.double() @ right.double()).float()
    for times in (1, 2):
        multiply(left, right, result[:, :n], add=times > 1)
        torch.testing.assert_close(result[:, :n], times * expected, rtol=1e-5, atol=1e-4)
    assert result[:, n:].isnan().all()


@pytest.mark.kernels
@pytest.mark.parametrize("multiply", [layer.multiply, layer.multiply_with_torch])
@pytest.mark.parametrize("sizes", [(1030, 7, 520), (3, 1030, 2), (1030, 0, 4)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_is_rounded_once_into_any_result(multiply, sizes, transposed):
    m, k, n = sizes
    left, right = torch.randint(9, (m, k)).float(), torch.randint(9, (k, n)).float()
    result = torch.empty((n, m) if transposed else (m, n), dtype=torch.bfloat16)
    result = result.T if transposed else result
    multiply(left, right, result, add=False)
    assert torch.equal(result, (left @ right).bfloat16())


def test_a_chunk_stays_within_scratch_bytes():
    for count in (2048, 100_000):
        hidden, labels = torch.zeros(()).expand(count, 768), torch.zeros(count, dtype=torch.long)
        tokens = layer.Tokens(hidden, labels, -100, 25129, 2**25)
        assert 2**24 < 4 * (tokens.chunk_size * (25129 + 768) + 1024 * 512) <= 2**25


@pytest.mark.full
@pytest.mark.parametrize("width", [0, 8])
def test_the_benchmark_runs_and_agrees(width):
    case = sharding.case_of("small", sharding.Job(40, width, 101, 2), Faster(1, [sharding.ALONE]))
    contest = runner.contest_for(case, sharding.SUITE.columns)
    assert all(contest.take_turn(*entry) > 0 for entry in contest.entries())
    assert contest.disagreements() == []
