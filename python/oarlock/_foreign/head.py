"""The head, a chunk of tokens at a time. Lowered whole, it would hold all its logits at once."""

import math
from typing import Any

from oarlock._adapter import Options, Tensor, Tensors, Wanted
from oarlock._core import Op
from oarlock._foreign import chunks
from oarlock._foreign.library import Library
from oarlock._lowered import Primitives, Program, Step, evaluate, lower

_TOKEN_STEP = 16


def run(
    library: Library, op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
) -> tuple[Any, ...]:
    if isinstance(options.get("seed"), int):  # no rule reads it, and each would be lowered anew
        options = options | {"seed": 0}
    whole = lower(op, library.types_of(inputs), options, wanted, wide)
    primary = whole.steps[op.primary]
    tokens, classes = primary.shape[:-1], whole.steps[op.projection].shape[0]
    logits_bytes = max(chunks.peak_bytes(whole, (*tokens, classes), primary.dtype), 1)
    budget = options.get("scratch_bytes") or chunks.SCRATCH_BYTES
    size = max(math.prod(tokens) * budget // (logits_bytes * _TOKEN_STEP), 1) * _TOKEN_STEP
    if math.prod(tokens) <= size:
        return evaluate(whole, library.primitives, inputs)
    return _HeadChunks(library, op, inputs, options).run(whole, wanted, size)


class _HeadChunks(chunks.Chunks):
    def _mean(self, wanted: Wanted, size: int) -> dict[str, Tensor]:
        """A mean divides by something that depends on every chunk, so that is worked out first."""
        if "divisor" not in self._options:
            return super()._mean(wanted, size)
        if self._options["divisor"] or self._inputs["divisor"] is not None:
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

    def _primitives(self, program: Program, sums: dict[str, Tensor]) -> Primitives:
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
        return {**library.primitives, "matmul": matmul}
