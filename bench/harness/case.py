"""What a suite declares: cases, who runs them, and what they must reach."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor

# Columns of the tables.
OURS = "Oarlock"
EAGER = "eager"
COMPILED = "compiled"
ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"
COPY = "copy"
BYTES = "bytes"
CHUNKED = "chunked"
WIDENED = "widened"
PRODUCTS = "products"
FULL = "full f32"
ALONE = "one thread"
STOCK = "the stock model"
# These are no peers: they do only a part of the work, or are Oarlock on another problem.
FLOORS = (COPY, BYTES, PRODUCTS, FULL, ALONE)

# Does the work once and returns its results. A floor, such as the copy, returns none.
Call = Callable[[], Sequence[Tensor]]


def small_pages(column: str) -> str:
    """The same contender in a process with PyTorch's default allocator."""
    return f"{column}*"


@dataclass(frozen=True)
class Tolerance:
    """Elements agree within `relative` of their own size plus `of_largest` of the largest's."""

    relative: float
    of_largest: float
    absolute: float = 0  # allowed on top of both


@dataclass(frozen=True)
class Problem:
    """A case's data, bound to the code that runs on it."""

    # For each column, a function that makes one or more calls that do the work. The fastest counts.
    contenders: Mapping[str, Callable[[], Sequence[Call]]]
    # Drops or overwrites the last results, so that a call that does nothing cannot pass.
    reset: Callable[[], object] = lambda: None
    # The first result in float64, for cases with a target in ULP.
    exact: Callable[[], Tensor] | None = None
    # Stands in for eager PyTorch's results, where that would take too long on the same data.
    expected: Call | None = None
    # Memory that Oarlock holds from one call to the next. It counts towards a long call's peak.
    kept_bytes: int = 0


@dataclass
class Result:
    seconds: dict[str, float] = field(default_factory=dict)
    scratch_bytes: dict[str, int] = field(default_factory=dict)
    ulp: float | None = None
    disturbed: bool = False  # other programs used cores that the contenders needed
    disagreements: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Verdict:
    measured: str
    target: str
    met: bool


class Target(Protocol):
    def judge(self, result: Result) -> Verdict | None:
        """None if this run did not measure what the target is about."""


@dataclass(frozen=True)
class Faster:
    """The best time of the columns `than`, over ours, is at least `times`.

    Where both sides ran under two allocators, it must be so under each.
    """

    times: float
    than: Sequence[str]

    def ratio(self, result: Result) -> float | None:
        def over_ours(ours: str, columns: Sequence[str]) -> list[float]:
            times = [result.seconds[column] for column in columns if column in result.seconds]
            return [min(times) / result.seconds[ours]] if times else []

        starred = [small_pages(column) for column in self.than]
        ours_starred = small_pages(OURS) if small_pages(OURS) in result.seconds else OURS
        return min(over_ours(OURS, self.than) + over_ours(ours_starred, starred), default=None)

    def judge(self, result: Result) -> Verdict | None:
        ratio = self.ratio(result)
        if ratio is None:
            return None
        of = f" {self.than[0]}" if len(self.than) == 1 else ""
        return Verdict(f"{ratio:.2f}x{of}", f"{self.times:.3g}x", ratio >= self.times)


@dataclass(frozen=True)
class FasterOrNearFloor(Faster):
    """As `Faster`, or else our time is at most `slack` times that of moving the bytes alone."""

    slack: float = 1.15

    def judge(self, result: Result) -> Verdict | None:
        faster = super().judge(result)
        if faster is None or BYTES not in result.seconds:
            return faster
        fraction = result.seconds[OURS] / result.seconds[BYTES]
        return Verdict(
            f"{faster.measured}, {fraction:.2f} of {BYTES}",
            f"{faster.target} or {self.slack:g}",
            faster.met or fraction <= self.slack,
        )


@dataclass(frozen=True)
class WithinUlp:
    limit: float

    def judge(self, result: Result) -> Verdict | None:
        if result.ulp is None:
            return None
        return Verdict(f"{result.ulp:.1f} ULP", f"{self.limit:g} ULP", result.ulp <= self.limit)


@dataclass(frozen=True)
class WithinScratch:
    """Peak memory beyond inputs and results. A case with this target has its memory measured."""

    mebibytes: float

    def judge(self, result: Result) -> Verdict | None:
        if OURS not in result.scratch_bytes:
            return None
        used = result.scratch_bytes[OURS] / 2**20
        return Verdict(f"{used:.1f} MiB", f"{self.mebibytes:g} MiB", used <= self.mebibytes)


@dataclass(frozen=True)
class NoMoreScratch:
    """Than this column takes. For cases with `long_rounds`, which always measure memory."""

    than: str

    def judge(self, result: Result) -> Verdict | None:
        if self.than not in result.scratch_bytes:
            return None
        return WithinScratch(round(result.scratch_bytes[self.than] / 2**20, 1)).judge(result)


@dataclass(frozen=True)
class Case:
    name: str
    # Runs after the generator has been seeded, so every process gets the same data.
    make: Callable[[], Problem]
    speed: Faster
    tolerance: Tolerance
    other_targets: Sequence[Target] = ()
    # For a peer that is known to round more coarsely than the rest.
    coarse_peers: Mapping[str, Tolerance] = field(default_factory=dict)
    # For calls that take seconds: the number of rounds, in each of which a contender runs only
    # once.
    long_rounds: int | None = None
    # Columns that take part in the first round only.
    once: Collection[str] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    columns: Sequence[str]
    cases: Sequence[Case]
    # Columns whose calls allocate their results, and so are timed with both allocators.
    allocating: Sequence[str] = ()
    device: str = "cpu"  # the suite is left out where this is unavailable
    package: str | None = None  # or where this is not installed
    note: Callable[[], str] | None = None  # a line below the table
