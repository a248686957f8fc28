"""The collectives, and the exchange that comes before them in every call.

A collective of unequal sizes aborts the process, and a rank that raises alone leaves the others
waiting. So the ranks first swap a record of fixed size. All then know of any fault, and raise.

The record has 56 bytes: an error flag, the token count, the shard's size, the lowest and highest
label, and checksums of the labels and the options.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from oarlock._errors import ArgumentError, RangeError

_TEXT_BYTES = 1024


class _Record(NamedTuple):
    failed: int = 0
    tokens: int = 0
    classes: int = 0
    terms: int = 0  # a checksum
    labels: int = 0  # a checksum
    lowest_label: int = 0
    highest_label: int = -1


@dataclass(frozen=True)
class Shards:
    """Ranks that have agreed on a call."""

    group: dist.ProcessGroup
    sizes: list[int]

    @property
    def total_classes(self) -> int:
        return sum(self.sizes)

    @property
    def own_classes(self) -> slice:
        rank = self.group.rank()
        return slice(sum(self.sizes[:rank]), sum(self.sizes[: rank + 1]))


def gather(group: dist.ProcessGroup, own: Tensor) -> Tensor:
    """Return [ranks, ...]."""
    gathered = own.new_empty((group.size(), *own.shape))
    if own.numel() > 0:
        dist.all_gather(list(gathered.unbind()), own.contiguous(), group=group)
    return gathered


def add_up(group: dist.ProcessGroup, dense: Tensor) -> None:
    if dense.numel() > 0:
        dist.all_reduce(dense, group=group)


@contextmanager
def sharing_failure(group: dist.ProcessGroup, like: object) -> Iterator[None]:
    """For what comes before `agree`. An error here makes that raise on the other ranks."""
    try:
        yield
    except Exception as error:
        device = _device_of(group, like)
        gather(group, torch.tensor(_Record(failed=1), device=device))
        _gather_texts(group, device, str(error))
        raise


def agree(
    op: str,
    group: dist.ProcessGroup,
    rows: torch.Size,
    classes: int,
    target: Tensor,
    terms: dict[str, Any],
) -> Shards:
    """Make the exchange. `terms` is whatever else must be the same on all ranks."""
    device = _device_of(group, target)
    terms = {"call": op, "tokens": list(rows), **terms}
    text = "\n".join(f"{name}\t{_canonical(value)}" for name, value in terms.items())
    record = _Record(0, math.prod(rows), classes, zlib.crc32(text.encode()))
    own = torch.tensor(record, device=device)
    ignore_index = terms["ignore_index"]
    if not target.is_floating_point() and target.numel() > 0:
        own[-3:] = _summary_of_labels(target.flatten().long(), ignore_index)
    records = [_Record(*fields) for fields in gather(group, own).tolist()]

    def first_rank(is_at_fault: Callable[[_Record], object]) -> int | None:
        return next((rank for rank, record in enumerate(records) if is_at_fault(record)), None)

    if (rank := first_rank(lambda r: r.failed)) is not None:
        raise ArgumentError(f"{_gather_texts(group, device, '')[rank]} (on rank {rank})")
    if (rank := first_rank(lambda r: r.tokens != records[0].tokens)) is not None:
        raise ArgumentError(_mismatch(op, "tokens", records[0].tokens, records[rank].tokens, rank))
    if (rank := first_rank(lambda r: r.terms != records[0].terms)) is not None:
        texts = [text.split("\n") for text in _gather_texts(group, device, text)]
        pairs = zip(texts[0], texts[rank], strict=False)
        first, other = next((a.split("\t"), b.split("\t")) for a, b in pairs if a != b)
        raise ArgumentError(_mismatch(op, first[0], first[1], other[1], rank))
    shards = Shards(group, [record.classes for record in records])
    total = shards.total_classes
    if (rank := first_rank(lambda r: r.lowest_label < 0 or r.highest_label >= total)) is not None:
        fault = _gather_texts(group, device, _bad_label(target.long(), ignore_index, total))[rank]
        raise RangeError(
            f"{op}: target: expected a class in [0, {total}) or ignore_index ({ignore_index}), "
            f"got {fault} (on rank {rank})"
        )
    if (rank := first_rank(lambda r: r.labels != records[0].labels)) is not None:
        raise ArgumentError(
            f"{op}: target: expected the same labels on every rank, got others on rank {rank} "
            "than on rank 0"
        )
    return shards


def _canonical(value: object) -> object:
    """0 and 0.0 are the same option."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _summary_of_labels(labels: Tensor, ignore_index: int) -> Tensor:
    ignored = labels == ignore_index
    places = torch.arange(1, 2 * len(labels), 2, device=labels.device)
    mixed = (labels + places) * (labels * 0x9E3779B1 ^ places)  # it may wrap around
    return torch.stack(
        [mixed.sum(), labels.masked_fill(ignored, 0).min(), labels.masked_fill(ignored, -1).max()]
    )


def _bad_label(labels: Tensor, ignore_index: int, classes: int) -> str:
    positions = (((labels < 0) | (labels >= classes)) & (labels != ignore_index)).nonzero()
    if len(positions) == 0:
        return ""
    position = positions[0].tolist()
    return f"{labels[tuple(position)].item()} at position {position}"


def _mismatch(op: str, name: str, first: object, other: object, rank: int) -> str:
    return (
        f"{op}: {name}: expected the same on every rank, got {first} on rank 0 and {other} on "
        f"rank {rank}"
    )


def _gather_texts(group: dist.ProcessGroup, device: torch.device, text: str) -> list[str]:
    data = list(text.encode()[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0"))
    rows = gather(group, torch.tensor(data, dtype=torch.uint8, device=device)).tolist()
    return [bytes(row).rstrip(b"\0").decode(errors="replace") for row in rows]


def _device_of(group: dist.ProcessGroup, like: object) -> torch.device:
    """One that the group can serve, even if the arguments are wrong."""
    if dist.get_backend(group) == "nccl" and not getattr(like, "is_cuda", False):
        return torch.device("cuda")
    return like.device if isinstance(like, Tensor) else torch.device("cpu")
