"""What the generated functions in oarlock/_ops have in common."""

import numbers
import random
from collections.abc import Collection
from typing import Any, Protocol, TypeAlias

from oarlock import _core
from oarlock._errors import ArgumentError, ArgumentTypeError


class ArrayLike(Protocol):
    """Any DLPack array."""

    def __dlpack__(self) -> Any: ...


# The kind of array depends on the caller's, and their number on the `return_` flags.
Result: TypeAlias = Any
Out: TypeAlias = ArrayLike | None
Name: TypeAlias = str | None  # of a device or a provider
Options: TypeAlias = dict[str, object]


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


def call_for_tuple(
    size: int,
    name: str,
    inputs: tuple[ArrayLike | float | None, ...],
    options: Options,
    out: ArrayLike | None,
    device: str | None,
    provider: str | None,
    also: tuple[bool, ...],
) -> tuple[Result, ...]:
    """As `call`, but the first `size` outputs keep their places, with None if not asked for."""
    outputs = _core.ops[name].run(
        inputs, options, (True, *also), False, out, device, provider, False
    )
    return (*outputs[:size], *[output for output in outputs[size:] if output is not None])


def call_for_gradients(
    name: str,
    inputs: tuple[ArrayLike | float | None, ...],
    options: Options,
    out: ArrayLike | None,
    device: str | None,
    provider: str | None,
    frozen: Collection[str],
) -> tuple[Result, ...]:
    """Return a gradient, or None if frozen, for each differentiable input that was given."""
    op = _core.ops[name]
    declared = op.inputs
    sources = [output.gradient_of for output in op.outputs]
    known = [declared[i].name for i in sources]
    given = [declared[i].name for i in sources if inputs[i] is not None or not declared[i].optional]
    if isinstance(frozen, str) or not isinstance(frozen, Collection):
        raise ArgumentTypeError(f"{name}: frozen: expected a collection of names, got {frozen!r}")
    wanted = tuple(source not in frozen for source in given)
    if not any(wanted) or any(source not in known for source in frozen):
        raise ArgumentError(f"{name}: frozen: expected some of {given} but not all, got {frozen!r}")
    if out is not None and not wanted[0]:
        raise ArgumentError(f"{name}: out: expected None, since {given[0]} is frozen, got an array")
    return op.run(inputs, options, wanted, False, out, device, provider, False)[: len(given)]


def split_number(value: ArrayLike | float | None) -> tuple[ArrayLike | float | None, object]:
    """Return an input and the option of the same name: an array is the one, a number the other."""
    return (None, value) if isinstance(value, numbers.Real) else (value, None)


def split_seed(seed: ArrayLike | int | None) -> tuple[ArrayLike | None, object]:
    """As `split_number`, but a missing seed is drawn."""
    if seed is None:
        return None, random.getrandbits(63)
    return (None, seed) if isinstance(seed, int | numbers.Number) else (seed, 0)


def seed_for(option: object, seed: int | None) -> int:
    """Draw a missing seed, but only if the option that uses it is given."""
    if seed is not None:
        return seed
    return 0 if option is None else random.getrandbits(63)
