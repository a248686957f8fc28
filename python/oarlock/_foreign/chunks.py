"""An op a chunk of rows at a time, where its lowering as a whole would need too much memory.

Each chunk runs the op's own lowering, on inputs that are widened to float32, so every sum has a
kernel's precision. Results for each row are joined, and the others are added up.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from oarlock._adapter import Options, Tensor, Tensors, Wanted
from oarlock._core import Extent, Op, Operand
from oarlock._foreign.library import Library, compute_type
from oarlock._lowered import Primitives, Program, Step, evaluate, lower

SCRATCH_BYTES = 512 * 2**20
_BY_ROW = (Extent.FULL, Extent.PER_ROW, Extent.ROW_VECTORS, Extent.ROW_STATS)


@lru_cache(maxsize=64)
def peak_bytes(program: Program, shape: tuple[int, ...], dtype: str) -> int:
    """Return the most memory that the program's values of this shape take at once."""
    held = most = 0
    for step, freed in zip(program.steps, program.last_uses, strict=True):
        held += step.shape == shape
        most = max(most, held)
        held -= sum(program.steps[i].shape == shape for i in freed)
    return most * math.prod(shape) * (8 if dtype == "float64" else 4)


class Chunks:
    """One call, whose rows lie along the last axis. Its operands go by their declared names."""

    def __init__(self, library: Library, op: Op, inputs: Tensors, options: Options) -> None:
        dtype, shape = library.type_of(inputs[op.primary])
        self._library, self._op, self._compute = library, op, compute_type(dtype)
        self._options = op.defaults | options
        self._is_reduced = self._options.get("reduction", "none") != "none"
        self._rows, self._row_rank = math.prod(shape[:-1]), len(shape) - 1
        self._inputs: dict[str, Any] = {
            operand.name: None if tensor is None else self._prepared(tensor, operand)
            for operand, tensor in zip(op.inputs, inputs, strict=True)
        }

    def run(self, whole: Program, wanted: Wanted, size: int) -> tuple[Any, ...]:
        """Return the results of `whole`, which is the call's lowering, from `size` rows at once."""
        is_mean = self._options.get("reduction") == "mean"
        results = self._mean(wanted, size) if is_mean else self._run(wanted, size)
        return tuple(
            None if i is None else self._as(results[operand.name], whole.steps[i])
            for operand, i in zip(self._op.outputs, whole.results, strict=True)
        )

    def _mean(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        """The chunks make the sum, which is then divided by the number of rows in any mask."""
        library, inputs = self._library, self._inputs
        if inputs.get("mask") is None:
            primary = inputs[self._op.inputs[self._op.primary].name]
            count = library.number(primary, self._rows, self._compute)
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
            primitives = self._primitives(program, sums)
            for operand, part in zip(operands, evaluate(program, primitives, chunk), strict=True):
                name = operand.name
                if part is None:
                    continue
                if self._is_by_row(operand):
                    parts.setdefault(name, []).append(part)
                elif name in sums and operand.extent is not Extent.PROJECTION:
                    sums[name] = sums[name] + part
                else:
                    sums[name] = part
        return sums | {
            operand.name: library.concatenate(parts.pop(operand.name), self._row_axis(operand))
            for operand in operands
            if operand.name in parts
        }

    def _primitives(self, program: Program, sums: dict[str, Tensor]) -> Primitives:
        """An op with a projection must have these add its gradient to the one in `sums`."""
        return self._library.primitives

    def _chunks(self, size: int) -> Iterator[list[Tensor | None]]:
        operands = self._op.inputs
        for first in range(0, self._rows, size):
            rows = slice(first, first + size)
            chunk = list(self._inputs.values())
            for i, operand in enumerate(operands):
                if chunk[i] is not None and self._is_by_row(operand) and chunk[i].ndim > 0:
                    part = chunk[i][:, rows] if self._row_axis(operand) else chunk[i][rows]
                    chunk[i] = self._widened(part)
            yield chunk

    def _is_by_row(self, operand: Operand) -> bool:
        is_loss = operand.extent is Extent.LOSS
        return operand.extent in _BY_ROW or (is_loss and not self._is_reduced)

    @staticmethod
    def _row_axis(operand: Operand) -> int:
        """Statistics are [2, rows...]."""
        return int(operand.extent is Extent.ROW_STATS)

    def _prepared(self, tensor: Tensor, operand: Operand) -> Tensor:
        """Give the rows one axis, and widen once what every chunk reads."""
        if not self._is_by_row(operand) or tensor.ndim == 0:
            return self._widened(tensor)
        shape, first = list(tensor.shape), self._row_axis(operand)
        end = first + self._row_rank
        return tensor.reshape([*shape[:first], math.prod(shape[first:end]), *shape[end:]])

    def _as(self, result: Tensor, step: Step) -> Tensor:
        if tuple(result.shape) != step.shape:
            result = result.reshape(list(step.shape))
        return self._library.cast(result, step.dtype)

    def _widened(self, tensor: Tensor) -> Tensor:
        is_float = "float" in self._library.type_of(tensor)[0]
        return self._library.cast(tensor, self._compute) if is_float else tensor

    def _count(self, flags: Tensor) -> Tensor:
        return self._library.cast(flags, self._compute).sum()

    def _quotient(self, value: Tensor, divisor: Tensor) -> Tensor:
        """Return 0 for a divisor of 0, since a mean over nothing has no gradient."""
        return self._library.select(self._library.is_zero(divisor), 0, value / divisor)
