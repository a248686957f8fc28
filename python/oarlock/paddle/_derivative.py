"""Gradients that can be differentiated again, for a backward pass with `create_graph=True`.

A kernel still makes the gradient's value. It then goes on the tape as the result of the gradient
op's lowering, whose derivatives are made of Paddle's own ops, to any order.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import compress

from paddle import Tensor

from oarlock._derivatives import pull_back
from oarlock._lowered import Program, Step, Type, evaluate
from oarlock.paddle._conventions import FLOAT_TYPES, without_amp
from oarlock.paddle._primitives import PRIMITIVES, types_of
from oarlock.paddle._saved import Tensors, has_hooks, save
from oarlock.paddle._tape import Recorder, Reviver, record


def record_program(
    name: str, program: Program, arguments: Tensors, results: Sequence[Tensor]
) -> list[Tensor]:
    """Return views of what the program gives for these arguments, which depend on them."""
    needed = tuple(
        t is not None and not t.stop_gradient and t.dtype in FLOAT_TYPES for t in arguments
    )
    if not any(needed):
        return list(results)
    hooked = has_hooks()
    saved = save(name, arguments, hooked)

    def backward(upstreams: Sequence[Tensor | None]) -> tuple[list[Tensor], Recorder]:
        values = saved.unpack()
        derivative = _pulled_back(program, types_of(upstreams), needed)
        with without_amp():
            gradients = list(evaluate(derivative, PRIMITIVES, (*values, *upstreams)))
        return gradients, partial(recorded, derivative, values, gradients)

    def recorded(
        derivative: Program,
        values: Tensors,
        gradients: list[Tensor],
        revive: Reviver,
        upstreams: Sequence[Tensor | None],
    ) -> list[Tensor]:
        live = list(values)
        for place, i in enumerate(compress(range(len(needed)), needed)):
            live[i] = revive(place, values[i])
        return record_program(name, derivative, (*live, *upstreams), gradients)

    return record(list(compress(arguments, needed)), results, backward, hooked)


@lru_cache(maxsize=512)
def _pulled_back(
    program: Program, upstreams: tuple[Type | None, ...], needed: tuple[bool, ...]
) -> Program:
    """As `pull_back`, without the results that are not needed."""
    derivative = pull_back(program, upstreams, needed)
    return Program(derivative.steps, list(compress(derivative.results, needed)))


@lru_cache(maxsize=512)
def fitted(program: Program, results: tuple[int, ...], types: tuple[Type, ...]) -> Program:
    """Return a program for these steps, each summed and cast to a type as an input's gradient."""
    steps = list(program.steps)

    def append(primitive: str, x: int, dtype: str, shape: tuple[int, ...], *integers: int) -> int:
        steps.append(Step(primitive, (x,), dtype, shape, integers))
        return len(steps) - 1

    def fit(x: int, dtype: str, shape: tuple[int, ...]) -> int:
        own = steps[x].shape
        if own != shape:
            wide = "float64" if steps[x].dtype == "float64" else "float32"
            padded = (1,) * (len(own) - len(shape)) + shape
            if axes := [d for d, size in enumerate(own) if size != padded[d]]:
                x = append("sum", append("cast", x, wide, own), wide, padded, *axes)
            x = append("reshape", x, steps[x].dtype, shape, *shape)
        return x if steps[x].dtype == dtype else append("cast", x, dtype, shape)

    last_steps = [fit(x, *type) for x, type in zip(results, types, strict=True)]
    return Program(steps, last_steps)
