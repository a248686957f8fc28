"""`./dev gpu` and its benchmark, as far as they go without a GPU."""

import os
import sys
import tarfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bench.gpu import cases, runner
from bench.harness.case import COMPILED, EAGER, OURS
from oarlock import _core
from scripts.gpu import plan
from scripts.gpu.runner import Run, Step

CASES = [(suite, case) for suite in cases.suites(cases.TINY) for case in suite.cases]


def python(program):
    return [sys.executable, "-S", "-c", program]


def new_run(folder, seconds=600):
    now = time.monotonic()
    return Run("A card", folder / "results", folder / "logs", os.environ, now, now + seconds)


def test_each_step_is_reported_whatever_the_others_do(tmp_path):
    complains = python("print('softmax FAILED'); raise SystemExit(3)")
    steps = [
        Step("mixed", [complains, python("print('on')")]),
        Step("absent", [["oarlock-no-such-program"]]),
        Step("fine", [python("import os; print(os.environ['A'])")], {"A": "set"}, quoted="^set"),
    ]
    run = new_run(tmp_path)
    assert not run.stage(steps)
    assert not run.passed()
    assert [step.verdict for step in steps] == [
        "FAILED: 1 of 2 commands (exit status 3)",
        "FAILED: 1 of 1 commands (cannot start oarlock-no-such-program)",
        "passed",
    ]
    results = tmp_path / "results"
    assert sorted(path.name for path in results.iterdir()) == ["logs.tar.gz", "summary.txt"]
    assert {"softmax FAILED", "set"} <= set((results / "summary.txt").read_text().splitlines())
    with tarfile.open(results / "logs.tar.gz") as archive:
        assert archive.extractfile("logs/mixed-2.log").read().endswith(b"\non\n")


def test_the_summary_is_written_as_the_steps_go(tmp_path):
    path = tmp_path / "results" / "summary.txt"
    wait = f"until grep -q 'second.*running' {path}; do sleep 0.01; done; cat {path}"
    second = Step("second", [["sh", "-c", wait]], quoted="^(first|second|third)")
    run = new_run(tmp_path)
    assert run.stage([Step("first", [["true"]])])
    run.expect([second, Step("third", [["true"]])])
    assert run.stage([second])
    assert [line[20:] for line in second.lines] == ["passed", "running", "not run"]
    assert not run.passed()


def test_a_step_that_hangs_is_ended_with_its_children(tmp_path):
    note = tmp_path / "pid"
    step = Step("hangs", [["sh", "-c", f"sleep 600 & echo $! > {note}; wait"], ["true"]])
    late = Step("late", [["true"]])
    run = new_run(tmp_path, seconds=0.5)
    assert not run.stage([step])
    assert not run.stage([late])
    assert (step.verdict.split(";")[0], late.verdict) == ("UNFINISHED: out of time", "not run")
    with suppress(FileNotFoundError, ProcessLookupError):
        assert "zombie" in Path("/proc", note.read_text().strip(), "status").read_text()


def test_a_tool_that_cannot_work_here_is_no_failure(tmp_path):
    def passes(message):
        run, fails = new_run(tmp_path), python(f"raise SystemExit({message!r})")
        run.stage([Step("tool", [fails], excuse="Device not supported")])
        return run.passed()

    assert passes("Error: Device not supported")
    assert not passes("Error: Invalid write")


def test_a_few_processes_check_every_op():
    ops = [*_core.ops, "newcomer"]
    steps = {step.name: step for stage in plan.stages(plan.GPU, ops) for step in stage.steps}
    for name in ("check", "memcheck", "racecheck", "synccheck", "full-check"):
        words = [word for command in steps[name].commands for word in command]
        assert sorted(word[5:] for word in words if word.startswith("--op=")) == sorted(ops)
        assert len(steps[name].commands) <= 4


def test_named_steps_run_alone_with_all_the_time():
    stages = plan.chosen(plan.stages(plan.GPU, []), ["full-check", "cudnn"])
    assert [([s.name for s in stage.steps], stage.share) for stage in stages] == [
        (["cudnn"], 1),
        (["full-check"], 1),
    ]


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
