"""Runs steps against the clock, and keeps the results up to date in case the machine goes away."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scripts.gpu.resume import Rest
from scripts.shell import ROOT, Command, say

_COMPLAINT = r"FAILED|ERROR|[Ee]rror:|^=+ +(Invalid|Error|Barrier)|^oarlock check:|^bench:"
_COMPLAINTS_SHOWN = 4  # for each command
_OUT_OF_TIME = "out of time"


@dataclass
class Step:
    """Commands that run side by side, and share a verdict."""

    name: str
    commands: Sequence[Command]
    environment: Mapping[str, str] = field(default_factory=dict)
    quoted: str | None = None  # a pattern for the lines of its logs that belong in the summary
    excuse: str | None = None  # what its tool prints on a machine where it cannot work
    rest: Callable[[Command, Sequence[str]], Rest | None] | None = None  # of a failed command
    verdict: str = "not run"
    seconds: float | None = None
    lines: list[str] = field(default_factory=list)


class _Job:
    """One command, which writes straight to its log."""

    def __init__(self, command: Command, environment: Mapping[str, str], log: Path) -> None:
        self.command = command
        self.first_void_line: int | None = None
        self._log = log
        self._process = None
        self.problem: str | None = None
        with log.open("w") as file:
            print("$", shlex.join(map(str, command)), file=file, flush=True)
            try:
                self._process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # so that its children can be ended with it
                )
            except OSError as error:
                print(error, file=file)
                self.problem = f"cannot start {command[0]}"

    def has_just_exited(self) -> bool:
        """True until `end` has been called."""
        return self._process is not None and self._process.poll() is not None

    def is_over(self) -> bool:
        return self._process is None

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def end(self) -> None:
        if self._process is None:
            return
        if self.is_running():
            # ninja gives each compiler a process group of its own, and ends them only if asked.
            os.killpg(self._process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.5)
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self.problem = _OUT_OF_TIME
        elif self._process.returncode != 0:
            self.problem = f"exit status {self._process.returncode}"
        self._process.wait()
        self._process = None

    def output(self) -> list[str]:
        return self._log.read_text(errors="replace").splitlines()[1:][: self.first_void_line]


class Run:
    """Leaves two files in `results`: summary.txt, and the folder `logs` as logs.tar.gz.

    What earlier runs left in those files stays there, and each run has a folder in the archive.
    """

    def __init__(
        self,
        title: str,
        results: Path,
        logs: Path,
        environment: Mapping[str, str],
        started: float,
        deadline: float,
    ) -> None:
        self._title, self._results, self._logs = title, results, logs
        self._environment, self._started, self._deadline = environment, started, deadline
        self._steps: dict[str, Step] = {}
        shutil.rmtree(logs, ignore_errors=True)
        logs.mkdir(parents=True)
        results.mkdir(parents=True, exist_ok=True)
        summary = results / "summary.txt"
        self._earlier_summary = summary.read_text() + "\n" if summary.exists() else ""
        self._earlier_logs = _members(results / "logs.tar.gz")
        self._name = f"run-{1 + sum(member.isdir() for member, _ in self._earlier_logs)}"

    def expect(self, steps: Iterable[Step]) -> None:
        """Lists steps in the summary before they start."""
        self._steps |= {step.name: step for step in steps}

    def stage(self, steps: Sequence[Step], seconds: float | None = None) -> bool:
        """Runs every command, whatever becomes of the others. Returns whether all steps passed."""
        self.expect(steps)
        started = time.monotonic()
        deadline = self._deadline if seconds is None else min(self._deadline, started + seconds)
        if started >= deadline:
            self._save()
            return False
        say(", ".join(step.name for step in steps))
        running: list[tuple[Step, list[_Job]]] = []
        try:
            running.extend((step, self._start(step)) for step in steps)
            self._save()
            while running and time.monotonic() < deadline:
                time.sleep(0.05)
                for step, jobs in [*running]:
                    self._resume(step, jobs)
                    if all(job.is_over() for job in jobs):
                        running.remove((step, jobs))
                        self._conclude(step, jobs, started)
        finally:
            for step, jobs in running:
                self._conclude(step, jobs, started)
        return all(step.verdict == "passed" for step in steps)

    def passed(self) -> bool:
        return all(step.verdict.startswith(("passed", "skipped")) for step in self._steps.values())

    def summary(self) -> str:
        """The verdicts come last, where the end of a long output still has them."""
        lines = []
        for step in self._steps.values():
            lines += [f"== {step.name}", *step.lines, ""] if step.lines else []
        lines.append(f"{self._title}, {time.monotonic() - self._started:.0f} s")
        for step in self._steps.values():
            seconds = "" if step.seconds is None else f"{step.seconds:.0f} s"
            lines.append(f"{step.name:<16}{seconds:>6}  {step.verdict}")
        return "\n".join(lines)

    def _start(self, step: Step) -> list[_Job]:
        step.verdict = "running"
        return [self._job(step, command, i) for i, command in enumerate(step.commands, 1)]

    def _job(self, step: Step, command: Command, number: int) -> _Job:
        environment = {**self._environment, **step.environment}
        return _Job(command, environment, self._logs / f"{step.name}-{number}.log")

    def _resume(self, step: Step, jobs: list[_Job]) -> None:
        """Adds a job for the work that a failed one has left."""
        for job in [job for job in jobs if job.has_just_exited()]:
            job.end()
            if not job.problem or not step.rest or (step.excuse and _matching(step.excuse, job)):
                continue
            if rest := step.rest(job.command, job.output()):
                job.first_void_line = rest.first_void_line
                jobs.append(self._job(step, rest.command, len(jobs) + 1))

    def _conclude(self, step: Step, jobs: Sequence[_Job], started: float) -> None:
        for job in jobs:
            job.end()
        step.seconds = time.monotonic() - started
        failed = [job for job in jobs if job.problem]
        complaints = [
            line for job in failed for line in _matching(_COMPLAINT, job)[:_COMPLAINTS_SHOWN]
        ]
        step.lines = [line for job in jobs if step.quoted for line in _matching(step.quoted, job)]
        step.lines += [line[:300] for line in complaints]
        if not failed:
            step.verdict = "passed"
        elif step.excuse and all(_matching(step.excuse, job) for job in failed):
            step.verdict = f"skipped: {step.excuse}"
        elif not complaints and all(job.problem == _OUT_OF_TIME for job in failed):
            step.verdict = f"UNFINISHED: {_OUT_OF_TIME}; `--step {step.name}` gives it more"
        else:
            reasons = ", ".join(dict.fromkeys(str(job.problem) for job in failed))
            step.verdict = f"FAILED: {len(failed)} of {len(jobs)} commands ({reasons})"
        self._save()

    def _save(self) -> None:
        summary = f"{self._earlier_summary}======== {self._name}\n{self.summary()}\n"
        (self._results / "summary.txt").write_text(summary)
        # The next run reads the archive, so an interruption must not leave half of one.
        draft = self._results / "logs.part"
        with tarfile.open(draft, "w:gz") as archive:
            for member, content in self._earlier_logs:
                archive.addfile(member, io.BytesIO(content))
            archive.add(self._logs, self._name)
        draft.replace(self._results / "logs.tar.gz")


def _members(path: Path) -> list[tuple[tarfile.TarInfo, bytes]]:
    if not path.exists():
        return []
    with tarfile.open(path) as archive:
        files = [(member, archive.extractfile(member)) for member in archive]
        return [(member, file.read() if file else b"") for member, file in files]


def _matching(pattern: str, job: _Job) -> list[str]:
    return [line for line in job.output() if re.search(pattern, line)]
