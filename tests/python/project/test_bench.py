"""The benchmark's checks can fail. Nothing here depends on how fast anything is."""

from dataclasses import replace
from functools import partial

import peers
import pytest

torch = pytest.importorskip("torch")

import oarlock.torch as ot  # noqa: E402
from bench.harness import compare, memory, report  # noqa: E402
from bench.harness.case import CHUNKED, COPY, EAGER, OURS, Result, small_pages  # noqa: E402
from bench.harness.runner import Contest, contest_for  # noqa: E402
from bench.suites import SUITES, beside_libraries, beside_trl, head, head_bfloat16, head_few, sweep  # noqa: E402

CASES = {case.name: case for suite in SUITES.values() for case in suite.cases}


def with_our_call(case, wrap):
    def make():
        problem = case.make()
        (call,) = problem.contenders[OURS]()
        return replace(problem, contenders={**problem.contenders, OURS: lambda: [wrap(call)]})

    return replace(case, make=make)


def scale_one_element(factor):
    def wrap(call):
        def spoiled():
            results = call()
            results[-1][7, 7] *= factor
            return results

        return spoiled

    return wrap


@pytest.mark.parametrize("name", ["softmax 256 x 1000", "cross_entropy 256 x 1000"])
def test_one_wrong_element_is_caught(name):
    assert Contest(CASES[name], [OURS]).disagreements() == []
    for factor in (1.1, float("nan")):
        spoiled = with_our_call(CASES[name], scale_one_element(factor))
        (found,) = Contest(spoiled, [OURS]).disagreements()
        assert "element 7007" in found


SMALL_HEADS = [
    *head.suite(32, 16, 100).cases,
    *head.long_suite(32, 16, 100).cases,
    *beside_libraries.suite(32, 16, 100).cases,
    *head_bfloat16.suite(32, 16, 100).cases,
    *head_few.few_tokens(16, 100).cases[::4],
    *head_few.few_classes(64, 16).cases[::3],
]


@peers.needs_linear_cross_entropy
@pytest.mark.parametrize("case", SMALL_HEADS, ids=lambda case: case.name)
def test_each_head_case_checks_the_result_that_it_timed(case):
    def spoil(call):
        return lambda: [1.02 * result for result in call()]

    def disagreements(case):
        contest = contest_for(case, [OURS, EAGER, CHUNKED])
        for entry in contest.entries():
            contest.take_turn(*entry)
        return contest.disagreements()

    assert disagreements(case) == []
    assert disagreements(with_our_call(case, spoil))


@peers.needs_linear_cross_entropy
@pytest.mark.parametrize("case", beside_trl.suite(32, 16, 100).cases[:2], ids=lambda c: c.name)
def test_trls_head_is_checked_and_its_memory_is_the_limit(case):
    pytest.importorskip("trl")

    def disagreements(case):
        return contest_for(case, [OURS, beside_trl.TRL]).disagreements()

    def status(mebibytes):
        memory = {OURS: mebibytes * 2**20, beside_trl.TRL: 2**21}
        return report.status(case, Result({OURS: 1, beside_trl.TRL: 3}, memory))

    assert disagreements(case) == []
    assert disagreements(with_our_call(case, lambda call: lambda: [1.02 * x for x in call()]))
    assert (status(1), status(3)) == ("met", "missed")


def test_a_call_that_leaves_the_last_result_in_place_is_caught():
    def once(call):
        results = call()
        return lambda: results

    assert Contest(with_our_call(CASES["softmax 256 x 1000"], once), [OURS]).disagreements()


def test_ulp_counts_float32_steps():
    exact = torch.tensor([1.0, 0.75, 1e-40], dtype=torch.float64)
    assert compare.worst_ulp(torch.tensor([1 + 3 * 2**-23, 0.75, 0]), exact) == 3
    assert compare.worst_ulp(torch.tensor([1, 0.75 - 5 * 2**-24, 0]), exact) == 5


@pytest.mark.usefixtures("steady_memory")
def test_scratch_counts_a_temporary_and_not_the_result():
    def call():
        temporary = torch.ones(16 * 2**20)
        return [temporary + 1]

    call()
    used = memory.scratch_bytes(call)
    if used is None:
        pytest.skip("this system does not report peak memory")
    assert used / 2**20 == pytest.approx(64, abs=8)


@pytest.mark.usefixtures("steady_memory")
def test_the_heads_scratch_is_capped_and_released():
    x, w, labels = torch.randn(512, 2), torch.randn(50000, 2), torch.randint(50000, (512,))

    def call():  # whose logits would take 98 MiB
        return head.Batch(x, w, labels).train(partial(ot.linear_cross_entropy, scratch_bytes=cap))

    cap = 40 * 2**20
    call()
    used = memory.scratch_bytes(call)
    if used is None:
        pytest.skip("this system does not report peak memory")
    # What an earlier call had kept would not count as a rise.
    assert cap / 2 < used < cap + 4 * 2**20


def test_the_fastest_peer_sets_the_ratio():
    case = CASES["cross_entropy 256 x 1000"]
    assert report.status(case, Result({OURS: 1, EAGER: 2.1, COPY: 0.1})) == "met"
    assert report.status(case, Result({OURS: 1, EAGER: 2.1, small_pages(EAGER): 1.9})) == "missed"
    assert report.status(case, Result({OURS: 1, EAGER: 9}, disagreements=["no"])) == "WRONG"
    assert report.status(case, Result({OURS: 1, EAGER: 9}, disturbed=True)) == "busy"


def test_a_target_must_hold_under_each_allocator():
    case = CASES["cross_entropy 256 x 1000"]

    def status(huge, small):
        columns = (OURS, EAGER, small_pages(OURS), small_pages(EAGER))
        return report.status(case, Result(dict(zip(columns, (*huge, *small), strict=True))))

    assert status((3, 7), (1, 3)) == "met"
    assert status((3, 5), (1, 3)) == status((3, 7), (2, 3)) == "missed"


def test_the_sweep_checks_results_and_allows_the_call_overhead_alone():
    assert sweep.disagreements(sweep.run(1, [(1, 2), (16, 100)])) == []
    ones = torch.ones(9, 2)
    assert sweep.measure(lambda: [ones], lambda: [2 * ones], 1).disagreement
    times = {(1, 2): (5, 2), (4, 2): (14, 10), (16, 2): (26, 20)}
    assert sweep.behind({s: sweep.Cell(*pair, None) for s, pair in times.items()}) == [(16, 2)]
