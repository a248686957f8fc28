"""`oarlock info` and `oarlock check`."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import oarlock
from oarlock import _core
from oarlock._command import main

PROVIDERS = _core.devices()[0].providers


def run(*arguments, **environment):
    command = [sys.executable, "-m", "oarlock", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def test_info():
    result = run("info", OARLOCK_CPU_ISA="baseline", OARLOCK_NUM_THREADS="3")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"Oarlock {oarlock.__version__}\nThreads: 3 ")
    (line,) = re.findall(r"instruction set: baseline.*", result.stdout)
    assert all(provider in line for provider in PROVIDERS)
    for op in _core.ops:
        assert re.search(rf"^{op}( +f64 f32 f16 bf16){{2}}( |$)", result.stdout, re.MULTILINE)


@pytest.mark.parametrize("kernel", ["fma", "emulated"])
def test_info_names_the_product_kernel(kernel):
    assert f"\n  bfloat16 products: {kernel}" in run("info", OARLOCK_CPU_MATMUL=kernel).stdout


def test_bad_environment():
    result = run("check", OARLOCK_CPU_MATMUL="tiles")
    assert result.returncode == 2
    assert re.fullmatch(r"oarlock check: .*OARLOCK_CPU_MATMUL.*emulated.*tiles.*\n", result.stderr)
    result = run("info", OARLOCK_NUM_THREADS="many")
    assert result.returncode == 2
    assert re.fullmatch(r"oarlock info: .*OARLOCK_NUM_THREADS.*many.*\n", result.stderr)
    result = run("check", OARLOCK_CPU_ISA="mmx")
    assert result.returncode == 2
    assert re.fullmatch(r"oarlock check: .*OARLOCK_CPU_ISA.*mmx.*\n", result.stderr)


@pytest.mark.parametrize("provider", [None, "baseline"])
def test_check(capsys, provider):
    assert main(["check", "--op", "relu", *(["--provider", provider] if provider else [])]) == 0
    output = capsys.readouterr().out
    checked = re.findall(r"^cpu, (\w+)\n  relu +ok +f64 f32 f16 bf16", output, re.MULTILINE)
    assert checked == ([provider] if provider else PROVIDERS)
    assert re.search(r"\nPassed [1-9][\d,]* cases\n$", output)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"failures": ["y[3] is off"] * 7}, ["float32: y[3] is off", "and 2 more", "FAILED: tanh"]),
        ({"supported": False, "cases": 0}, ["no kernel", "FAILED"]),
    ],
)
def test_check_fails(monkeypatch, capsys, report, expected):
    passing = {"op": "tanh", "dtype": "float32", "supported": True, "cases": 9, "failures": []}
    reports = [SimpleNamespace(**passing | report, worst=2.0, declined=0, has_full_bounds=True)]
    monkeypatch.setattr(_core, "check", lambda *_: reports)
    assert main(["check", "--op", "tanh"]) == 1
    output = capsys.readouterr().out
    assert all(text in output for text in expected)


def test_check_says_where_it_cannot_check_the_full_float64_bounds(monkeypatch, capsys):
    passing = {"op": "tanh", "dtype": "float64", "supported": True, "cases": 9, "failures": []}
    reports = [SimpleNamespace(**passing, worst=0.0, declined=0, has_full_bounds=False)]
    monkeypatch.setattr(_core, "check", lambda *_: reports)
    assert main(["check", "--op", "tanh"]) == 0
    assert re.search(r"(?s)f64\* .*\n\* The full float64 bounds cannot", capsys.readouterr().out)


@pytest.mark.parametrize("flag", ["--device", "--provider", "--op"])
@pytest.mark.parametrize("name", ["nonesuch", ""])
def test_unknown_name(capsys, flag, name):
    assert main(["check", flag, name]) == 2
    output = capsys.readouterr()
    assert output.out == ""
    assert re.fullmatch(rf"oarlock check: {flag}: expected one of .*; got '{name}'\n", output.err)


def test_check_takes_several_ops_and_a_sample_of_their_cases(capsys):
    def counts(*flags):
        assert main(["check", "--device=reference", "--op=relu", "--op=hardtanh", *flags]) == 0
        found = re.findall(r"(\w+) +ok .*? ([\d,]+) cases", capsys.readouterr().out)
        return {op: int(count.replace(",", "")) for op, count in found}

    few, more = counts("--one-in=100"), counts("--one-in=25")
    assert list(few) == ["relu", "hardtanh"]
    assert 0 < 3 * few["relu"] < more["relu"]
    assert main(["check", "--one-in=0"]) == 2
    assert capsys.readouterr().err == "oarlock check: --one-in: expected 1 to 100, got 0\n"
