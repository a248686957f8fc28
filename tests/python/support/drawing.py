"""Arguments for property tests, drawn by Hypothesis, in a form that any framework can take."""

from dataclasses import dataclass

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    """The same examples in every run."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


# Small sizes, and some just past a vector or a tile.
SIZES = [1, 2, 3, 5, 8, 17, 33, 67]


@dataclass
class Array:
    values: np.ndarray  # with the strides to test
    needs_gradient: bool = False


class Draw:
    """Hypothesis picks what shrinks well: shapes, layouts and options. A seed gives the values."""

    def __init__(self, data, dtype=np.float64, empty=True):
        self._draw = data.draw
        self._dtype = dtype
        self._empty = empty
        self.random = np.random.default_rng(self.integer(0, 2**16))

    def integer(self, low, high):
        return self._draw(st.integers(low, high))

    def one_of(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def flag(self):
        return self._draw(st.booleans())

    def maybe(self, make):
        return make() if self.flag() else None

    def eighths(self, low, high):
        """Exact in every float type, as an option and as a value that hits its kink."""
        return self.integer(round(8 * low), round(8 * high)) / 8

    def reduction(self, *others):
        return self.one_of("mean", "sum", "none", *others)

    def shape(self, least=0, most=4):
        rank = self.integer(least, most)
        shape = [self.one_of(*SIZES[: 8 if rank < 3 else 5]) for _ in range(rank)]
        if rank and self._empty and self.integer(0, 15) == 15:
            shape[self.integer(0, rank - 1)] = 0
        return shape

    def classes(self, axis, least=2, most=4):
        """A shape with at least one class on that axis."""
        shape = self.shape(least, most)
        shape[axis] = max(shape[axis], 1)
        return shape

    def axis(self, shape):
        rank = max(len(shape), 1)
        return self.integer(-rank, rank - 1)

    def narrowed(self, shape):
        """A shape that broadcasts to this one."""
        return [self.one_of(size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def reals(self, shape, low=-7.0, high=7.0, gradient=True, kinks=True):
        values = self.random.uniform(low, high, shape)
        if kinks:
            on_grid = np.clip(np.round(2 * values) / 2, low, high)
            values = np.where(self.random.random(shape) < 0.3, on_grid, values)
        return self.array(values, gradient)

    def weights(self, shape, gradient=False):
        return self.reals(shape, 0.25, 2.0, gradient)

    def among(self, choices, shape, gradient=False):
        return self.array(self.random.choice(choices, shape), gradient)

    def labels(self, shape, classes, ignored=None):
        values = self.random.integers(0, classes, shape)
        if ignored is not None:
            values = np.where(self.random.random(shape) < self.one_of(0.3, 0, 1), ignored, values)
        return self.array(values)

    def distributions(self, shape, axis):
        values = self.random.uniform(0.05, 1, shape)
        return self.array(values / values.sum(axis, keepdims=True), True)

    def array(self, values, gradient=False):
        """Put the values in a layout: any order of axes, with gaps, at an offset."""
        values = np.asarray(values)
        dtype = self._dtype if values.dtype.kind == "f" else values.dtype
        if values.size == 0 or values.ndim == 0 or self.flag():
            return Array(values.astype(dtype), gradient)
        order = self._draw(st.permutations(range(values.ndim)))
        steps = [self.one_of(1, 2) for _ in order]
        memory = np.zeros(
            [values.shape[d] * s + 1 for d, s in zip(order, steps, strict=True)], dtype
        )
        view = memory[tuple(slice(1, None, s) for s in steps)].transpose(np.argsort(order))
        view[...] = values
        return Array(view, gradient)

    def upstream(self, shape):
        """A gradient for a result. It may be the one number that follows a sum."""
        if self.flag():
            return np.lib.stride_tricks.as_strided(
                np.full(1, 0.75, self._dtype), shape, [0] * len(shape)
            )
        return self.reals(shape, -1, 1, kinks=False).values


def realize(call, make):
    """Return (arguments, options) with a tensor for each Array, and those that need a gradient."""
    leaves = []

    def convert(value):
        if not isinstance(value, Array):
            return value
        tensor = make(value)
        if value.needs_gradient:
            leaves.append(tensor)
        return tensor

    arguments, options = call
    return [convert(a) for a in arguments], {k: convert(v) for k, v in options.items()}, leaves


def call(*arguments, **options):
    return arguments, options
