"""`./dev gpu` and its benchmark, as far as they go without a GPU."""

import sys
from dataclasses import replace

import pytest
import torch

from bench.gpu import cases, runner
from bench.harness.case import COMPILED, EAGER, OURS
from scripts import gpu

CASES = [(suite, case) for suite in cases.suites(cases.TINY) for case in suite.cases]


def python(program):
    return [sys.executable, "-S", "-c", program]


def test_each_step_is_reported_whatever_the_others_do(tmp_path):
    steps = [
        gpu.Step("mixed", "mixed.log", [python("raise SystemExit(3)"), python("print('on')")]),
        gpu.Step("absent", "absent.log", [["oarlock-no-such-program"]]),
        gpu.Step("fine", "fine.log", [python("import os; print(os.environ['A'])")], {"A": "set"}),
    ]
    assert not gpu._run(steps, tmp_path, jobs=1)
    assert [step.verdict for step in steps] == [
        "FAILED: 1 of 2 commands (exit status 3)",
        "FAILED: 1 of 1 commands (cannot start oarlock-no-such-program)",
        "passed",
    ]
    assert "\non\n" in (tmp_path / "mixed.log").read_text()
    assert "\nset\n" in (tmp_path / "fine.log").read_text()


def test_a_step_that_hangs_is_ended_with_its_children(tmp_path):
    step = gpu.Step("hangs", "log", [["sh", "-c", "sleep 600 & sleep 600"], ["true"]])
    assert not gpu._run([step], tmp_path, jobs=1, seconds=0.3)
    assert step.verdict == "FAILED: 2 of 2 commands (out of time)"


@pytest.mark.parametrize(("suite", "case"), CASES, ids=[case.name for _, case in CASES])
def test_each_benchmark_case_runs_and_notices_a_wrong_result(suite, case, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    result = runner.run_case(suite, case, "cpu")
    assert not result.disagreements
    assert {OURS, EAGER, COMPILED, *case.speed.than} <= set(result.seconds)

    def spoiled():
        problem = case.make()
        (call,) = problem.contenders[OURS]()
        ours = {OURS: lambda: [lambda: [1.05 * tensor for tensor in call()]]}
        return replace(problem, contenders=problem.contenders | ours)

    assert runner.run_case(suite, replace(case, make=spoiled), "cpu").disagreements
