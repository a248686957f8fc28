"""One call of an op as a program of primitives, which any framework's own ops can run.

src/graph/lowering has the rule of each op, and its primitives.h says what each primitive computes.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from oarlock import _core

OPEN = -1  # a size that is not known until the program runs
Type = tuple[str, tuple[int, ...]]  # a dtype's name, and the sizes

# A framework's function for each primitive. It takes the step, then the values of its inputs.
# "constant" takes one of the program's arguments in their place, to know the device. "copy" returns
# a dense tensor with memory of its own.
Primitives = Mapping[str, Callable[..., Any]]

# A framework may give these the memory of their input.
VIEWS = {"parameter", "transpose", "reshape", "unsqueeze", "broadcast", "expand", "half"}


class Step(NamedTuple):
    primitive: str
    inputs: tuple[int, ...]  # earlier steps
    dtype: str
    shape: tuple[int, ...]
    integers: tuple[int, ...] = ()
    value: float = 0  # of every element of a constant


ABSENT = Step("parameter", (), "", ())


class Program:
    """The steps start with a parameter for each argument. A result is a step's number, or None."""

    def __init__(self, steps: Sequence[Step], results: Sequence[int | None]) -> None:
        """Put the parameters first, and drop any other step that no result needs."""
        parameters = [i for i, step in enumerate(steps) if step.primitive == "parameter"]
        needed = {i for i in results if i is not None}
        for i in reversed(range(len(steps))):
            if i in needed:
                needed.update(steps[i].inputs)
        kept = [*parameters, *sorted(needed.difference(parameters))]
        numbers = {old: new for new, old in enumerate(kept)}
        self.steps = tuple(
            steps[old]._replace(inputs=tuple(numbers[i] for i in steps[old].inputs)) for old in kept
        )
        self.results = tuple(None if old is None else numbers[old] for old in results)
        self.parameter_count = len(parameters)

        last_readers = {i: reader for reader, step in enumerate(self.steps) for i in step.inputs}
        # For each step, the values that nothing reads after it.
        self.last_uses: list[list[int]] = [[] for _ in self.steps]
        for i, reader in last_readers.items():
            if i not in self.results:
                self.last_uses[reader].append(i)


def lower(
    op: _core.Op,
    types: Sequence[Type | None],
    options: Mapping[str, Any],
    wanted: tuple[bool, ...],
    wide: bool = False,
) -> Program:
    """Return the program for these arguments of `Op.run`, having checked all but their values.

    It has a parameter for each declared input, and a result for each declared output.
    """
    call = (op, tuple(types), wanted, wide)
    if all(isinstance(value, int | float | str | None) for value in options.values()):
        return _lower_once(*call, **options)
    return _lower(*call, **options)  # which reports an option of the wrong type


def _lower(
    op: _core.Op,
    types: tuple[Type | None, ...],
    wanted: tuple[bool, ...],
    wide: bool,
    /,
    **options: Any,
) -> Program:
    inputs = [None if given is None else (given[0], list(given[1])) for given in types]
    wanted += (False,) * (len(op.outputs) - len(wanted))
    outputs = op.describe_outputs(inputs, options, wanted, wide, False)
    dtypes = [None if output is None else output[0] for output in outputs]
    lowered, results = _core.lower_op(op, inputs, options, dtypes)

    # The extension leaves out absent operands, which get their places back here.
    present = [i for i, given in enumerate(types) if given is not None]
    computed = lowered[len(present) :]
    numbers = [*present, *range(len(types), len(types) + len(computed))]
    steps = [ABSENT if given is None else Step("parameter", (), *given) for given in types]
    steps += [
        Step(primitive, tuple(numbers[i] for i in read), dtype, tuple(shape), tuple(axes), value)
        for primitive, read, dtype, shape, axes, value in computed
    ]
    remaining = iter(results)
    return Program(steps, [None if dtype is None else numbers[next(remaining)] for dtype in dtypes])


_lower_once = lru_cache(maxsize=512, typed=True)(_lower)


def evaluate(program: Program, primitives: Primitives, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Run a program. No result shares memory with an argument or with another result."""
    like = next(argument for argument in arguments if argument is not None)
    values = dict(enumerate(arguments))
    for i in range(program.parameter_count, len(program.steps)):
        step = program.steps[i]
        values[i] = primitives[step.primitive](step, *([values[j] for j in step.inputs] or [like]))
        for j in program.last_uses[i]:
            del values[j]

    def result(place: int, i: int) -> Any:
        step = program.steps[i]
        is_shared = step.primitive in VIEWS or i in program.results[:place]
        return primitives["copy"](step, values[i]) if is_shared else values[i]

    return tuple(None if i is None else result(place, i) for place, i in enumerate(program.results))
