"""`top_k` and `sample`, which have no lowering, on the framework's sort."""

import math

from oarlock._adapter import Options, Tensor, Tensors
from oarlock._foreign import noise
from oarlock._foreign.library import Library, compute_type


def top_k(library: Library, inputs: Tensors, options: Options) -> tuple[Tensor, Tensor]:
    """A framework's own top-k may break ties in any way, so this takes a stable sort."""
    rows = _Rows(library, inputs[0], options["axis"])
    x = rows.values
    # A radix sort would tell -0 from 0, and put a NaN whose sign is set last.
    keys = library.select(x != x, math.nan, library.select(library.is_zero(x), 0, x))
    indices = library.sort(keys, True)[1][:, : options["k"]]
    values = library.cast(library.gather(x, indices), rows.dtype)
    return rows.restored(values), rows.restored(indices)


def sample(library: Library, inputs: Tensors, options: Options) -> tuple[Tensor]:
    """The Gumbel-max draw of src/formulas/decoding. A row with NaN, or only -inf, gives -1.

    With the seed None, the noise comes from the framework's generator.
    """
    rows = _Rows(library, inputs[0], options["axis"])
    x = rows.values
    highest = library.max(x)
    if options["temperature"] == 0:
        winners = library.argmax(x)
    else:
        classes, ratios = _filtered(library, x, highest, options)
        if options["seed"] is None:
            gumbel = noise.from_generator(library, ratios)
        else:
            gumbel = noise.from_seed(library, ratios, classes, options["seed"], inputs[1])
        winners = library.argmax(ratios + gumbel)
        winners = winners if classes.ndim == 1 else library.gather(classes, winners)
    has_nan = library.max(library.cast(x != x, "float32")) > 0
    winners = library.select(has_nan.logical_or(highest == -math.inf), -1, winners)
    return (winners.reshape(rows.other_sizes),)


def _filtered(
    library: Library, x: Tensor, highest: Tensor, options: Options
) -> tuple[Tensor, Tensor]:
    """Return the classes, and the log of each one's probability over the likeliest one's.

    That is -inf for a class that a filter drops. `top_k` and `top_p` need the classes sorted.
    """
    count, top_k, top_p, min_p = x.shape[1], options["top_k"], options["top_p"], options["min_p"]
    cuts_k = top_k is not None and top_k < count
    cuts_p = top_p is not None and top_p < 1
    if cuts_k or cuts_p:
        x, classes = library.sort(library.select(library.is_zero(x), 0, x), False)
    else:
        classes = library.arange(x, count)
    ratios = _log_ratios(library, x, highest, options["temperature"])
    if cuts_k:
        ratios = library.select(x < x[:, count - top_k : count - top_k + 1], -math.inf, ratios)
    if cuts_p:
        # From the least likely class upwards, so that the small terms are not rounded away.
        mass = ratios.exp().cumsum(-1)
        is_tail = mass <= mass[:, count - 1 :] * (1 - top_p)
        is_not_best = library.arange(x, count) < count - 1
        ratios = library.select(is_tail.logical_and(is_not_best), -math.inf, ratios)
    if min_p:
        ratios = library.select(ratios < math.log(min_p), -math.inf, ratios)
    return classes, ratios


def _log_ratios(library: Library, x: Tensor, highest: Tensor, temperature: float) -> Tensor:
    """As `Tempering`. Halving both terms keeps their difference from overflowing."""
    dtype = library.type_of(x)[0]
    least = 2.0**-1022 if dtype == "float64" else 2.0**-126
    gaps = x * 0.5 - highest * 0.5
    ratios = gaps * library.number(x, 2 / max(temperature, least), dtype)
    ratios = library.select(gaps == -math.inf, -math.inf, ratios)
    return library.select(library.equal(x, highest), 0, ratios)


class _Rows:
    """A tensor as a matrix of float32 or float64, with a row for each line along an axis."""

    def __init__(self, library: Library, x: Tensor, axis: int) -> None:
        self._library = library
        self.dtype, shape = library.type_of(x)
        self._rank = len(shape)
        self._axis = axis % max(self._rank, 1)
        others = [d for d in range(self._rank) if d != self._axis]
        self.other_sizes = [shape[d] for d in others]
        if others:
            x = library.permute(x, [*others, self._axis])
        matrix = x.reshape([math.prod(self.other_sizes), shape[self._axis] if shape else 1])
        self.values = library.cast(matrix, compute_type(self.dtype))

    def restored(self, matrix: Tensor) -> Tensor:
        if self._rank == 0:
            return matrix.reshape([])
        order = list(range(self._rank - 1))
        order.insert(self._axis, self._rank - 1)
        return self._library.permute(matrix.reshape([*self.other_sizes, matrix.shape[1]]), order)
