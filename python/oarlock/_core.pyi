"""The extension. The declarations mirror src/ops/op.h, which explains them."""

import enum
from typing import Any

version: str
max_threads: int
ops: dict[str, Op]

class Extent(enum.Enum):
    FULL = ...
    BROADCAST = ...
    PER_ROW = ...
    PER_CLASS = ...
    ROW_STATS = ...
    SCALAR = ...
    LOSS = ...
    TARGET = ...

class TypeRule(enum.Enum):
    FLOAT = ...
    SAME = ...
    SAME_OR_F32 = ...
    LOSS = ...
    COMPUTE = ...
    FLOAT_OR_BOOL = ...
    FLOAT_OR_INT = ...
    ANY = ...
    OF_TARGET = ...

class OptionKind(enum.Enum):
    INTEGER = ...
    FLAG = ...
    CHOICE = ...
    REAL = ...
    OPTIONAL_REAL = ...

class LinkKind(enum.Enum):
    UPSTREAM = ...
    SAVED = ...
    GRADIENT = ...

class Operand:
    name: str
    extent: Extent
    type: TypeRule
    optional: bool

class Option:
    name: str
    kind: OptionKind

class Link:
    kind: LinkKind
    forward_operand: int

class Op:
    name: str
    inputs: list[Operand]
    outputs: list[Operand]
    primary: int
    options: list[Option]
    defaults: dict[str, Any]
    gradient: str  # empty if there is none
    links: list[Link]  # one for each operand of the gradient op
    def run(
        self,
        inputs: tuple[object, ...],
        options: dict[str, Any],
        wanted: tuple[bool, ...],
        wide: bool,
        out: object,
        device: str | None,
        provider: str | None,
        vetted: bool,
    ) -> tuple[Any, ...]:
        """Return every declared output, with None for those that are not `wanted`.

        `inputs` has None for an absent one. Options left out of the dict have their defaults, and
        outputs beyond the end of `wanted` are not wanted. The first output goes into `out`; if that
        is None it is allocated, and `wide` then makes it float32 in place of a 16-bit type.
        `vetted` says that the caller has done the work of each input's `Framework.check_input`.
        """

class Device:
    name: str
    description: str
    unavailable: str  # why it cannot run, if so
    providers: list[str]  # the default first
    def dtypes(self, op: Op, /) -> list[str]: ...

class Report:
    op: str
    dtype: str
    supported: bool
    cases: int
    worst: float  # the largest error over its bound
    failures: list[str]

def check(device: str, provider: str, op: str, /) -> list[Report]: ...
def devices() -> list[Device]: ...
def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def relabel_as_bfloat16(capsule: object, /) -> None: ...
