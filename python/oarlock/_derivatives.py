"""The derivatives of a lowered program, which are programs again and so have derivatives too.

A framework's own autograd cannot be left to differentiate the steps. A rule computes both branches
of a select, and the unused one may hold infinities. Its derivative is then 0 times infinity, which
is NaN. Here the chain rule multiplies with the primitive "times", in which 0 wins.

Every size must be known. That allows a second new primitive, "expand", which broadcasts to the
step's own shape.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from oarlock._lowered import ABSENT, Program, Step, Type

Types = tuple[Type | None, ...]
Flags = tuple[bool, ...]

_FLOATS = {"float64", "float32", "float16", "bfloat16"}


@lru_cache(maxsize=512)
def pull_back(program: Program, upstreams: Types, needed: Flags) -> Program:
    """Return the program that gives the gradient of each parameter that is `needed`.

    It takes the same arguments, and then an upstream gradient or None for each result.
    """
    builder = _Builder(program)
    gradients = builder.gradients(upstreams, needed)
    return Program(builder.steps, gradients)


@lru_cache(maxsize=512)
def transposed(program: Program, upstreams: Types, linear: Flags) -> Program:
    """As `pull_back`, for the parameters in which the program is `linear`.

    Their gradients do not depend on their values, so the new program neither takes them nor has
    results for the others. This turns a program that makes gradients into one that makes tangents.
    """
    builder = _Builder(program)
    needed = tuple(is_linear and program.steps[i] != ABSENT for i, is_linear in enumerate(linear))
    gradients = builder.gradients(upstreams, needed)
    places = [i for i, is_linear in enumerate(linear) if is_linear]
    for i in places:
        builder.steps[i] = builder.steps[i]._replace(primitive="constant", value=1)
    return Program(builder.steps, [gradients[i] for i in places])


def push_forward(program: Program, tangents: Types) -> Program:
    """Return the program that gives the tangent of each result.

    It takes the same arguments, and then a tangent or None for each of them.
    """
    results = [ABSENT if i is None else program.steps[i] for i in program.results]
    upstreams = tuple(None if step == ABSENT else (step.dtype, step.shape) for step in results)
    backward = pull_back(program, upstreams, tuple(given is not None for given in tangents))
    return transposed(backward, tangents, (False,) * len(tangents) + (True,) * len(results))


class _Builder:
    """Appends the steps of a backward pass to a program's. Values are the numbers of steps."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.steps = list(program.steps)
        self._known = {step: i for i, step in enumerate(self.steps) if step.inputs}

    def gradients(self, upstreams: Types, needed: Flags) -> list[int | None]:
        program = self._program
        active = {i for i, is_needed in enumerate(needed) if is_needed}
        for i, step in enumerate(program.steps):
            if any(step.inputs[place] in active for place in self._differentiable(step)):
                active.add(i)

        totals: dict[int, int] = {}

        def accumulate(i: int, term: int) -> None:
            totals[i] = self._pointwise("add", totals[i], term) if i in totals else term

        for result, given in zip(program.results, upstreams, strict=True):
            self.steps.append(ABSENT if given is None else Step("parameter", (), *given))
            if given is not None and result is not None and result in active:
                model = self.steps[result]
                upstream = self._cast(len(self.steps) - 1, model.dtype)
                accumulate(result, self._expand(upstream, model.shape))
        for i in reversed(range(len(program.steps))):
            step = program.steps[i]
            for place in self._differentiable(step) if i in totals else ():
                if (input := step.inputs[place]) in active:
                    term = self._chain(i, place, totals[i])
                    accumulate(input, self._sum_to(term, self.steps[input].shape))
        return [
            (totals[i] if i in totals else self._zeros_like(i)) if is_needed else None
            for i, is_needed in enumerate(needed)
        ]

    def _differentiable(self, step: Step) -> Sequence[int]:
        """Return the places of the inputs that a step passes a gradient to."""
        if step.dtype not in _FLOATS:
            return ()
        match step.primitive:
            case "select":
                return (1,) if self._tests_for_nan(step) else (1, 2)
            case "broadcast" | "gather":
                return (0,)
            case "scatter":
                return (0, 2)
        return range(len(step.inputs))

    def _tests_for_nan(self, select: Step) -> bool:
        """A select on x == x only repairs or marks a value. The function is its first branch."""
        condition = self.steps[select.inputs[0]]
        return condition.primitive == "equal" and condition.inputs[0] == condition.inputs[1]

    def _chain(self, result: int, place: int, upstream: int) -> int:
        """Return one input's part of a step's gradient, before any sum over broadcast axes."""
        step = self.steps[result]
        x = step.inputs[place]
        shape = self.steps[x].shape
        pointwise, times = self._pointwise, self._times

        def number(value: float) -> int:
            return self._constant(value, step.dtype)

        match step.primitive:
            case "add" | "broadcast" | "expand":
                return upstream
            case "cast":
                return self._cast(upstream, self.steps[x].dtype)
            case "subtract":
                return upstream if place == 0 else times(upstream, number(-1))
            case "multiply" | "times":
                return times(upstream, step.inputs[1 - place])
            case "divide":
                quotient = times(upstream, pointwise("divide", number(1), step.inputs[1]))
                return quotient if place == 0 else times(times(quotient, result), number(-1))
            case "exp":
                return times(upstream, result)
            case "log":
                return times(upstream, pointwise("divide", number(1), x))
            case "tanh":
                square = pointwise("multiply", result, result)
                return times(upstream, pointwise("subtract", number(1), square))
            case "erf":
                bell = pointwise("exp", times(pointwise("multiply", x, x), number(-1)))
                return times(upstream, times(bell, number(2 / math.sqrt(math.pi))))
            case "select":
                if self._tests_for_nan(step):
                    return upstream
                branches = (upstream, number(0)) if place == 1 else (number(0), upstream)
                return pointwise("select", step.inputs[0], *branches)
            case "sum":
                kept = tuple(1 if d in step.integers else size for d, size in enumerate(shape))
                return self._expand(self._reshape(upstream, kept), shape)
            case "max":  # ties share it
                is_max = pointwise("equal", x, result)
                ties = self._sum_to(self._cast(is_max, step.dtype), step.shape)
                share = times(upstream, pointwise("divide", number(1), ties))
                return pointwise("select", is_max, share, number(0))
            case "matmul":
                a, b = step.inputs
                if place == 0:
                    return self._add("matmul", (upstream, self._transpose(b)), shape)
                rows = self._transpose(self._as_matrix(a))
                return self._add("matmul", (rows, self._as_matrix(upstream)), shape)
            case "transpose":
                return self._transpose(upstream)
            case "reshape" | "unsqueeze":
                return self._reshape(upstream, shape)
            case "gather":
                terms = (step.inputs[1], upstream)
                if len(shape) == 1:
                    terms = (self._flat(step.inputs[1]), self._flat(upstream))
                return self._add("scatter", (self._zeros_like(x), *terms), shape, step.integers)
            case "scatter":
                if place == 0:
                    return upstream
                return self._add("gather", (upstream, step.inputs[1]), shape, step.integers)
            case "half":
                axis, which = step.integers
                zeros = self._zeros_like(result)
                halves = (upstream, zeros) if which == 0 else (zeros, upstream)
                return self._add("concat", halves, shape, (axis,))
            case "concat":
                (axis,) = step.integers
                start = place * self.steps[step.inputs[0]].shape[axis]
                return self._slice(upstream, axis, start, x)
        raise NotImplementedError(f"the primitive {step.primitive} has no derivative")

    def _append(self, step: Step) -> int:
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def _add(
        self,
        primitive: str,
        inputs: tuple[int, ...],
        shape: tuple[int, ...],
        integers: tuple[int, ...] = (),
    ) -> int:
        """Append a step that has the dtype of its first input."""
        return self._append(Step(primitive, inputs, self.steps[inputs[0]].dtype, shape, integers))

    def _pointwise(self, primitive: str, *inputs: int) -> int:
        dtype = "bool" if primitive == "equal" else self.steps[inputs[-1]].dtype
        shape = np.broadcast_shapes(*[self.steps[i].shape for i in inputs])
        return self._append(Step(primitive, inputs, dtype, shape))

    def _times(self, a: int, b: int) -> int:
        """A finite constant other than 0 allows the plain product, which is faster."""
        step = self.steps[b]
        is_plain = step.primitive == "constant" and 0 < abs(step.value) < math.inf
        return self._pointwise("multiply" if is_plain else "times", a, b)

    def _constant(self, value: float, dtype: str) -> int:
        return self._append(Step("constant", (), dtype, (), (), value))

    def _zeros_like(self, x: int) -> int:
        return self._expand(self._constant(0, self.steps[x].dtype), self.steps[x].shape)

    def _cast(self, x: int, dtype: str) -> int:
        step = self.steps[x]
        return x if step.dtype == dtype else self._append(Step("cast", (x,), dtype, step.shape))

    def _expand(self, x: int, shape: tuple[int, ...]) -> int:
        return x if self.steps[x].shape == shape else self._add("expand", (x,), shape)

    def _reshape(self, x: int, shape: tuple[int, ...]) -> int:
        return x if self.steps[x].shape == shape else self._add("reshape", (x,), shape, shape)

    def _flat(self, x: int) -> int:
        return self._reshape(x, (math.prod(self.steps[x].shape),))

    def _as_matrix(self, x: int) -> int:
        *rows, columns = self.steps[x].shape
        return self._reshape(x, (math.prod(rows), columns))

    def _transpose(self, x: int) -> int:
        return self._add("transpose", (x,), self.steps[x].shape[::-1])

    def _sum_to(self, x: int, shape: tuple[int, ...]) -> int:
        """Undo a broadcast from `shape`."""
        own = self.steps[x].shape
        padded = (1,) * (len(own) - len(shape)) + shape
        axes = tuple(d for d, size in enumerate(own) if size != padded[d])
        return self._reshape(self._add("sum", (x,), padded, axes) if axes else x, shape)

    def _slice(self, x: int, axis: int, start: int, like: int) -> int:
        """Return the part of x that starts at this place on the axis, in the shape of `like`."""
        shape = self.steps[like].shape
        steps = self._append(Step("indices", (like,), "int64", (shape[axis],), (axis,)))
        places = self._pointwise("add", steps, self._constant(start, "int64"))
        column = self._reshape(places, (shape[axis], *[1] * (len(shape) - axis - 1)))
        return self._add("gather", (x, self._expand(column, shape)), shape, (axis,))
