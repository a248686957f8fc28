"""What a run of the benchmarks writes into the manual. The times here are made up."""

import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

from bench import page
from bench.cliffs.cases import Case
from bench.cliffs.measure import Times
from bench.harness import report
from bench.harness.case import COMPILED, COPY, EAGER, OURS, Result, small_pages
from bench.harness.standing import standings, times
from bench.suites import SUITES

ROOT = Path(__file__).parents[3]
CASE = SUITES["losses"].cases[0]


def test_the_fastest_peer_counts_and_a_floor_is_no_peer():
    (row,) = standings([(CASE, Result({OURS: 2, EAGER: 9, COMPILED: 5, COPY: 1}))])
    assert (row.peer, row.ratio) == ("PyTorch, compiled", 2.5)
    assert standings([(CASE, Result({OURS: 2, COPY: 1}))]) == []


def test_the_less_favourable_allocator_counts():
    seconds = {OURS: 2, EAGER: 6, small_pages(OURS): 4, small_pages(EAGER): 8}
    assert [row.ratio for row in standings([(CASE, Result(seconds))])] == [2]


def test_a_loss_of_a_hundredth_or_more_shows():
    assert [times(ratio) for ratio in (0.96, 0.999, 1.04, 9.96)] == ["0.96x", "1.0x", "1.0x", "10x"]


def test_every_suite_that_has_a_peer_is_shown():
    assert set(SUITES) - set(page.SHOWN) == {"head-long", "opencl"}


def test_a_run_replaces_every_recorded_part(tmp_path):
    (tmp_path / "docs").mkdir()
    files = [
        shutil.copy(ROOT / name, tmp_path / name) for name in ("README.md", "docs/performance.md")
    ]

    def result(suite):
        seconds = dict.fromkeys(suite.columns, 3.0) | {OURS: 1.0}
        return Result(seconds, dict.fromkeys(suite.columns, 2**20))

    rows = {
        name: [(case, result(SUITES[name])) for case in cases]
        for name, cases in page.shown_cases().items()
    }
    rows["small"][0][1].seconds[OURS] = 6.0
    cliffs = {Case(*["relu"] * len(Case._fields)): Times(ours=4.0, theirs=3.0)}
    for file in files:
        Path(file).write_text(Path(file).read_text().replace(report.END, f"stale\n{report.END}"))
    page.write(page.Run(["A machine"], rows, "A table", cliffs), tmp_path)

    readme, performance = (Path(file).read_text() for file in files)
    assert f"The weakest case: {SUITES['small'].cases[0].name}" in readme
    assert "A peer is faster in 1 of" in performance and "The worst is 0.75x" in performance
    for text in (readme, performance):
        assert "0.50x" in text
        assert not any(word in text for word in ("stale", "Target", "missed"))
    charts = {path.name for path in (tmp_path / "docs" / "charts").iterdir()}
    assert charts == {f"{part}.svg" for part in page.CHARTS}
