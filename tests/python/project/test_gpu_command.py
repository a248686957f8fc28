"""`./dev gpu` and its benchmark, as far as they go without a GPU."""

import math
import os
import sys
import tarfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from bench.gpu import __main__ as benchmark
from bench.gpu import cases, runner
from bench.harness.case import COMPILED, EAGER, OURS, Result
from oarlock import _core
from scripts.gpu import plan, resume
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
        assert archive.extractfile("run-1/mixed-2.log").read().endswith(b"\non\n")


def test_the_summary_is_written_as_the_steps_go(tmp_path):
    path = tmp_path / "results" / "summary.txt"
    wait = f"until grep -q 'second.*running' {path}; do sleep 0.01; done; cat {path}"
    second = Step("second", [["sh", "-c", wait]], quoted="^(first|second|third)")
    run = new_run(tmp_path)
    assert run.stage([Step("first", [["true"]])])
    run.expect([second, Step("third", [["true"]])])
    assert run.stage([second])
    assert [line[24:] for line in second.lines] == ["passed", "running", "not run"]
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


def test_a_later_run_keeps_the_earlier_results(tmp_path):
    for word in ("one", "two", "three"):
        assert new_run(tmp_path).stage([Step("step", [["echo", word]], quoted=".")])
    lines = (tmp_path / "results" / "summary.txt").read_text().splitlines()
    assert [line for line in lines if line.isalpha()] == ["one", "two", "three"]
    with tarfile.open(tmp_path / "results" / "logs.tar.gz") as archive:
        logs = [archive.extractfile(f"run-{i}/step-1.log").read() for i in (1, 2, 3)]
    assert [log.split()[-1] for log in logs] == [b"one", b"two", b"three"]


# The real command, on a device where relu ruins the context, silu crashes and elu is inexact.
FAULTY_CHECK = """
import os, sys, types
from oarlock import _command, _core
ruined = False
def check(device, provider, op, one_in):
    global ruined
    ruined |= op == "relu"
    if op == "silu" and not ruined:
        os._exit(139)
    failures = ["wrong"] if ruined or op == "elu" else []
    fields = dict(op=op, dtype="float32", supported=True, cases=1, worst=0, declined=0)
    fields["has_full_bounds"] = True
    return [types.SimpleNamespace(failures=failures, **fields)]
_core.check, _command._load_amx_kernel = check, lambda: None
sys.exit(_command.main())
"""


def test_the_check_goes_on_after_a_fault_and_blames_only_the_faulty(tmp_path):
    ops = [f"--op={op}" for op in ("elu", "tanh", "relu", "gelu", "silu", "mish")]
    command = [sys.executable, "-c", FAULTY_CHECK, "check", "--device=reference", *ops]
    step = Step("check", [command], quoted=" ok ", rest=resume.of_check)
    new_run(tmp_path).stage([step])
    assert step.verdict == "FAILED: 2 of 3 commands (exit status 1, exit status 139)"
    assert [" ".join(line.split()[:2]) for line in step.lines] == [
        *("tanh ok", "gelu ok", "mish ok"),
        *("elu FAILED", "relu FAILED"),
    ]
    assert resume.of_check(command, ["oarlock check: cuda is unavailable"]) is None


FAULTY_TORCH = """
class cuda:
    ruined = False
    def is_available():
        return True
    def synchronize():
        if cuda.ruined:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""
FAULTY_TESTS = """
import pytest
from torch import cuda
@pytest.mark.parametrize("name", ["unwanted", "a", "fault1", "b", "fault2", "c", "d"])
def test(name):
    cuda.synchronize()
    print("\\nran", name)
    cuda.ruined = name.startswith("fault")
"""


def test_the_tests_go_on_after_a_fault(tmp_path):
    (tmp_path / "torch.py").write_text(FAULTY_TORCH)
    (tmp_path / "test_it.py").write_text(FAULTY_TESTS)
    command = [*plan.PYTEST, *plan.PYTEST_PLUGIN, "-s", tmp_path / "test_it.py", "-knot unwanted"]
    environment = {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    step = Step("tests", [command], environment, quoted="^ran", rest=resume.as_asked)
    new_run(tmp_path).stage([step])
    assert step.verdict == "FAILED: 2 of 3 commands (exit status 1)"
    assert [line[4:] for line in step.lines[:6]] == ["a", "fault1", "b", "fault2", "c", "d"]
    assert "DEVICE ERROR in test[fault1]" in step.lines[6]


@pytest.fixture
def started(monkeypatch):
    """The names of the benchmark's cases as they start. The third fails."""
    names = []

    def run_case(suite, case, device):
        names.append(case.name)
        if case is CASES[2][1]:
            raise RuntimeError("broken")
        return Result({OURS: 1.0})

    monkeypatch.setattr(runner, "run_case", run_case)
    return names


@pytest.mark.parametrize("is_lost", [False, True])
def test_the_benchmark_goes_on_after_a_fault(is_lost, started, monkeypatch, capsys):
    monkeypatch.setattr(runner, "is_lost", lambda device: is_lost)
    assert benchmark.run(CASES, "cpu", 0, math.inf) == [f"{CASES[2][1].name}: broken"]
    output = capsys.readouterr().out
    assert CASES[1][1].name in output
    rest = resume.as_asked(["bench", "--skip=0"], output.splitlines())
    assert (rest and rest.command) == (["bench", "--skip=3"] if is_lost else None)
    if is_lost:
        assert not benchmark.run(CASES, "cpu", 3, math.inf)
    assert started == [case.name for _, case in CASES]


def test_the_benchmark_names_the_cases_that_it_had_no_time_for(started, capsys):
    assert not benchmark.run(CASES, "cpu", 0, until=0)
    left = capsys.readouterr().out.split("No time was left for: ")[1].strip().split("; ")
    assert (started, left) == ([CASES[0][1].name], [case.name for _, case in CASES[1:]])


def test_the_usual_run_ends_with_a_benchmark_that_knows_the_deadline():
    *earlier, last = plan.chosen(plan.stages(plan.GPU, [], deadline=1000), None)
    assert [step.name for step in earlier[-1].steps + last.steps] == ["memcheck", "benchmark"]
    assert f"--until={1000 - plan.LAST_CASE}" in last.steps[0].commands[0]
    assert sum(len(s.cases) for s in cases.suites(cases.FULL) if COMPILED in s.columns) == 4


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
    assert {OURS, EAGER, *case.speed.than} <= set(result.seconds)
    assert (COMPILED in result.seconds) == (COMPILED in suite.columns)
    assert (OURS in result.scratch_bytes) == case.name.startswith("head")

    def spoiled():
        problem = case.make()
        (call,) = problem.contenders[OURS]()
        ours = {OURS: lambda: [lambda: [1.05 * tensor for tensor in call()]]}
        return replace(problem, contenders=problem.contenders | ours)

    assert runner.run_case(suite, replace(case, make=spoiled), "cpu").disagreements
