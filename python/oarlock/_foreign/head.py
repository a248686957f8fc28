"""The head, a chunk of tokens at a time. Lowered as a whole, it would hold all its logits at once.

Each chunk runs the op's own lowering, on factors that are widened to float32, so the logits and
every sum have a kernel's precision. Results for each token are joined, and the others are added up.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from oarlock._adapter import Options, Tensor, Tensors, Wanted
from oarlock._core import Extent, Op, Operand
from oarlock._foreign.library import Library, compute_type
from oarlock._lowered import Program, Step, evaluate, lower

_SCRATCH_BYTES = 512 * 2**20
_TOKEN_STEP = 16
_BY_TOKEN = (Extent.FULL, Extent.PER_ROW, Extent.ROW_VECTORS, Extent.ROW_STATS)


def run(
    library: Library, op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
) -> tuple[Any, ...]:
    if isinstance(options.get("seed"), int):  # no rule reads it, and each would be lowered anew
        options = options | {"seed": 0}
    whole = lower(op, library.types_of(inputs), options, wanted, wide)
    primary = whole.steps[op.primary]
    tokens, classes = primary.shape[:-1], whole.steps[op.projection].shape[0]
    compute = compute_type(primary.dtype)
    logits_bytes = classes * (8 if compute == "float64" else 4)
    token_bytes = max(_most_values_at_once(whole, (*tokens, classes)) * logits_bytes, 1)
    budget = options.get("scratch_bytes") or _SCRATCH_BYTES
    size = max(budget // (token_bytes * _TOKEN_STEP), 1) * _TOKEN_STEP
    if math.prod(tokens) <= size:
        return evaluate(whole, library.primitives, inputs)

    results = _Chunks(library, op, inputs, options, compute).run(wanted, size)
    return tuple(
        None if i is None else _as(library, results[operand.name], whole.steps[i])
        for operand, i in zip(op.outputs, whole.results, strict=True)
    )


@lru_cache(maxsize=64)
def _most_values_at_once(program: Program, shape: tuple[int, ...]) -> int:
    """Return how many values of this shape the program holds at its peak."""
    held = most = 0
    for step, freed in zip(program.steps, program.last_uses, strict=True):
        held += step.shape == shape
        most = max(most, held)
        held -= sum(program.steps[i].shape == shape for i in freed)
    return most


def _as(library: Library, result: Tensor, step: Step) -> Tensor:
    if tuple(result.shape) != step.shape:
        result = result.reshape(list(step.shape))
    return library.cast(result, step.dtype)


class _Chunks:
    """One call. Its operands go by their declared names."""

    def __init__(
        self, library: Library, op: Op, inputs: Tensors, options: Options, compute: str
    ) -> None:
        self._library, self._op, self._compute = library, op, compute
        self._options = op.defaults | options
        self._is_reduced = self._options.get("reduction", "none") != "none"
        self._token_rank = len(library.type_of(inputs[op.primary])[1]) - 1
        self._inputs: dict[str, Any] = {
            operand.name: None if tensor is None else self._prepared(tensor, operand)
            for operand, tensor in zip(op.inputs, inputs, strict=True)
        }
        self._tokens: int = self._inputs["input"].shape[0]

    def run(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        """A mean divides by something that depends on every chunk, so that is worked out first."""
        inputs, options = self._inputs, self._options
        if options.get("reduction") != "mean":
            return self._run(wanted, size)
        if "divisor" not in options:
            return self._mean_over_mask(wanted, size)
        if options["divisor"] or inputs["divisor"] is not None:
            return self._run(wanted, size)
        return self._mean_over_labels(wanted, size)

    def _mean_over_labels(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        library, inputs = self._library, self._inputs
        labels, weights = library.cast(inputs["target"], "int64"), inputs["weight"]
        ignored = labels == library.number(labels, self._options["ignore_index"], "int64")
        inputs["divisor"] = count = self._count(ignored.logical_not())
        if weights is None:
            return self._run(wanted, size)
        # A bad label reads class 0 here. Its own chunk makes the loss NaN.
        labels = library.select((labels < 0).logical_or(labels >= weights.shape[0]), 0, labels)
        total = library.select(ignored, 0, library.gather(weights, labels)).sum()
        if self._options["z_loss"] == 0:
            inputs["divisor"] = total
            return self._run(wanted, size)
        # The z-loss is a mean over the kept tokens, and the rest is one over their weights. One
        # divisor serves both once those weights average 1.
        inputs["weight"] = weights * self._quotient(count, total)
        results = self._run(wanted, size)
        if "loss" in results:
            results["loss"] = library.select(library.is_zero(total), math.nan, results["loss"])
        return results

    def _mean_over_mask(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        """For an op that takes no divisor. The chunks make the sum, which is then scaled."""
        library, inputs = self._library, self._inputs
        if inputs["mask"] is None:
            count = library.number(inputs["input"], self._tokens, self._compute)
        else:
            count = self._count(inputs["mask"])
        self._options["reduction"] = "sum"
        if "upstream" in inputs:
            inputs["upstream"] = self._quotient(inputs["upstream"], count)
            return self._run(wanted, size)
        results = self._run(wanted, size)
        factor = self._quotient(library.number(count, 1, self._compute), count)
        for operand in self._op.outputs:
            if operand.gradient_of >= 0 and operand.name in results:
                results[operand.name] *= factor
        if "loss" in results:
            results["loss"] /= count
        return results

    def _run(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        library, op = self._library, self._op
        operands = op.outputs
        sums: dict[str, Tensor] = {}
        parts: dict[str, list[Tensor]] = {}
        for chunk in self._chunks(size):
            program = lower(op, library.types_of(chunk), self._options, wanted)
            primitives = {**library.primitives, "matmul": self._summing_matmul(program, sums)}
            for operand, part in zip(operands, evaluate(program, primitives, chunk), strict=True):
                name = operand.name
                if part is None:
                    continue
                if self._is_by_token(operand):
                    parts.setdefault(name, []).append(part)
                elif name in sums and operand.extent is not Extent.PROJECTION:
                    sums[name] = sums[name] + part
                else:
                    sums[name] = part
        return sums | {
            operand.name: library.concatenate(parts.pop(operand.name), self._token_axis(operand))
            for operand in operands
            if operand.name in parts
        }

    def _chunks(self, size: int) -> Iterator[list[Tensor | None]]:
        operands = self._op.inputs
        for first in range(0, self._tokens, size):
            rows = slice(first, first + size)
            chunk = list(self._inputs.values())
            for i, operand in enumerate(operands):
                if chunk[i] is not None and self._is_by_token(operand):
                    part = chunk[i][:, rows] if self._token_axis(operand) else chunk[i][rows]
                    chunk[i] = self._widened(part)
            yield chunk

    def _summing_matmul(self, program: Program, sums: dict[str, Tensor]) -> Callable[..., Tensor]:
        """The product that is the weight's gradient adds to the earlier chunks' in place.

        Otherwise each chunk would make a second tensor of the weight's size.
        """
        name, library = "grad_linear_weight", self._library
        results = zip(self._op.outputs, program.results, strict=True)
        place = next((i for operand, i in results if operand.name == name), None)

        def matmul(step: Step, left: Tensor, right: Tensor) -> Tensor:
            if place is not None and step is program.steps[place] and name in sums:
                return library.add_product(sums[name], left, right)
            return library.primitives["matmul"](step, left, right)

        assert place is None or program.steps[place].primitive == "matmul"
        return matmul

    def _is_by_token(self, operand: Operand) -> bool:
        is_loss = operand.extent is Extent.LOSS
        return operand.extent in _BY_TOKEN or (is_loss and not self._is_reduced)

    @staticmethod
    def _token_axis(operand: Operand) -> int:
        """Statistics are [2, tokens...]."""
        return int(operand.extent is Extent.ROW_STATS)

    def _prepared(self, tensor: Tensor, operand: Operand) -> Tensor:
        """Give the tokens one axis, and widen once what every chunk reads."""
        if not self._is_by_token(operand):
            return self._widened(tensor)
        shape, first = list(tensor.shape), self._token_axis(operand)
        end = first + self._token_rank
        return tensor.reshape([*shape[:first], math.prod(shape[first:end]), *shape[end:]])

    def _widened(self, tensor: Tensor) -> Tensor:
        is_float = "float" in self._library.type_of(tensor)[0]
        return self._library.cast(tensor, self._compute) if is_float else tensor

    def _count(self, flags: Tensor) -> Tensor:
        return self._library.cast(flags, self._compute).sum()

    def _quotient(self, value: Tensor, divisor: Tensor) -> Tensor:
        """Return 0 for a divisor of 0, since a mean over nothing has no gradient."""
        return self._library.select(self._library.is_zero(divisor), 0, value / divisor)
