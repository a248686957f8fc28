"""How Oarlock stands against the fastest peer in a case, which is what the manual shows."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.harness.case import FLOORS, OURS, Case, Result, small_pages

# The columns whose short names a reader of the manual would not know.
_NAMES = {
    "eager": "PyTorch",
    "compiled": "PyTorch, compiled",
    "chunked": "PyTorch, chunked",
    "widened": "PyTorch, on float32 copies",
    "loss_parallel": "PyTorch's `loss_parallel`",
}


@dataclass(frozen=True)
class Standing:
    case: str
    peer: str
    our_seconds: float
    peer_seconds: float
    our_bytes: int | None
    peer_bytes: int | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds

    @property
    def is_slower(self) -> bool:
        """Whether it is so by enough to show in `times`."""
        return round(self.ratio, 2) < 1


def against(column: str, case: Case, result: Result) -> Standing:
    """A column that ran with the default allocator is set against ours from the same process."""
    peer = column.removesuffix(small_pages(""))
    ours = small_pages(OURS) if peer != column and small_pages(OURS) in result.seconds else OURS
    return Standing(
        case.name,
        _NAMES.get(peer, peer),
        result.seconds[ours],
        result.seconds[column],
        result.scratch_bytes.get(OURS),
        result.scratch_bytes.get(peer),
    )


def standings(rows: Iterable[tuple[Case, Result]]) -> list[Standing]:
    """The least favourable comparison of each case that has a peer."""
    found = []
    for case, result in rows:
        others = (OURS, small_pages(OURS), *FLOORS)
        if each := [against(c, case, result) for c in result.seconds if c not in others]:
            found.append(min(each, key=lambda standing: standing.ratio))
    return found


def times(ratio: float) -> str:
    """Two significant digits, which is as many as repeat from run to run."""
    return f"{ratio:.{0 if ratio >= 9.95 else 1 if round(ratio, 2) >= 1 else 2}f}x"
