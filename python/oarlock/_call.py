"""What the typed functions have in common."""

import numbers
from typing import Any, Literal, Protocol, TypeAlias

from oarlock import _core


class ArrayLike(Protocol):
    """Any DLPack array."""

    def __dlpack__(self) -> Any: ...


# The kind of array depends on the caller's, and their number on the `return_` flags.
Result: TypeAlias = Any
Out: TypeAlias = ArrayLike | None
Name: TypeAlias = str | None  # of a device or a provider
Options: TypeAlias = dict[str, object]
Reduction: TypeAlias = Literal["none", "sum", "mean"]


def call(
    name: str,
    inputs: tuple[ArrayLike | float | None, ...],
    options: Options,
    out: ArrayLike | None,
    device: str | None,
    provider: str | None,
    also: tuple[bool, ...] = (),
) -> Result:
    """Return the op's first output, or a tuple if `also` asks for any of the next."""
    op = _core.ops[name]
    outputs = op.run(inputs, options, (True, *also), False, out, device, provider, False)
    return tuple(output for output in outputs if output is not None) if any(also) else outputs[0]


def split_divisor(divisor: ArrayLike | float | None) -> tuple[ArrayLike | float | None, object]:
    """Return the `divisor` input and option: an array is the first, and a number the second."""
    return (None, divisor) if isinstance(divisor, numbers.Real) else (divisor, None)
