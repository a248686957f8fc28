"""A faster form of a program, for the usual case in which every value is finite.

A framework's comparisons and selects take many times as long as its arithmetic on a CPU. So here a
condition is a mask of 0.0 and 1.0, a select is arithmetic on that mask, and "times" is the plain
product. Each value is then either what the original program computes, or NaN. The caller looks for
NaN in the results, and runs the original if there is any.

The new primitives are "less_mask" and "equal_mask", "lerp" of (no, yes, mask), and "add_product",
which is a + b * c.
"""

import math
from collections import Counter

import numpy as np

from oarlock._lowered import Program, Step

_COMPUTED = {"float32", "float64"}
_COMPARISONS = {"less", "equal", "less_mask", "equal_mask"}
# With a NaN anywhere in an input, these have one in their result, unless that is empty.
_KEEP_NAN = {
    *("add", "subtract", "multiply", "divide", "exp", "log", "tanh", "erf", "lerp", "cast"),
    *("sum", "max", "matmul", "transpose", "reshape", "unsqueeze", "expand", "concat"),
}


def optimistic(program: Program) -> Program | None:
    """Return the faster form, or None if the program is sure to meet infinities or is empty.

    It has further results after the program's own: the values whose NaN would otherwise be lost.
    """
    program = _without_nan_tests(program)
    steps = program.steps
    branches = [steps[i] for step in steps if step.primitive == "select" for i in step.inputs]
    if any(math.isinf(step.value) for step in branches) or any(0 in s.shape for s in steps):
        return None

    rewriter = _Rewriter()
    numbers: list[int] = []
    for step in steps:
        numbers.append(rewriter.add(step._replace(inputs=tuple(numbers[i] for i in step.inputs))))
    results = [None if i is None else numbers[i] for i in program.results]
    tested = [numbers[step.inputs[1]] for step in steps if step.primitive == "unless_nan"]
    return _with_products_fused(_with_checks(rewriter.steps, results, tested))


def _without_nan_tests(program: Program) -> Program:
    """A select on x == x becomes "unless_nan" of its first branch and x, which drops the other."""
    steps = list(program.steps)
    for i, step in enumerate(steps):
        if step.primitive != "select":
            continue
        condition, yes, no = step.inputs
        test = steps[condition]
        if test.primitive == "equal" and (x := test.inputs[0]) == test.inputs[1]:
            always_fails = math.isnan(steps[x].value)
            inputs = (no, no) if always_fails else (yes, x)
            steps[i] = step._replace(primitive="unless_nan", inputs=inputs)
    return Program(steps, program.results)


def _with_checks(steps: list[Step], results: list[int | None], tested: list[int]) -> Program:
    """Add a result for each value that is tested or compared, unless its NaN reaches another."""
    program = Program(steps, [*results, *tested])
    own = program.results[: len(results)]
    suspects = set(program.results[len(results) :])
    seen = set(own)
    checks = []
    for i, step in reversed(list(enumerate(program.steps))):
        if not step.dtype.startswith(("float", "bfloat")):
            suspects.update(step.inputs if step.primitive in {"cast", *_COMPARISONS} else ())
            continue
        if i in suspects and i not in seen and step.primitive != "constant":
            checks.append(i)
            seen.add(i)
        if step.primitive in _COMPARISONS:
            suspects.update(step.inputs)
        elif i in seen and step.primitive in _KEEP_NAN:
            seen.update(step.inputs)
    return Program(program.steps, [*own, *checks])


def _with_products_fused(program: Program) -> Program:
    """Only products that are exact are fused with a sum, so that no rounding changes."""
    steps = list(program.steps)
    readers = Counter([*program.results, *(i for step in steps for i in step.inputs)])

    def is_exact_factor(step: Step) -> bool:
        if step.primitive == "subtract":  # the opposite of a mask
            one, mask = (steps[i] for i in step.inputs)
            return one.value == 1 and mask.primitive.endswith("_mask")
        return step.primitive.endswith("_mask") or step.value in (-1, 2, -2)

    for i, step in enumerate(steps):
        for a, b in (step.inputs, step.inputs[::-1]) if step.primitive == "add" else ():
            factors = steps[b].inputs if steps[b].primitive == "multiply" else ()
            if readers[b] == 1 and any(is_exact_factor(steps[j]) for j in factors):
                steps[i] = step._replace(primitive="add_product", inputs=(a, *factors))
    return Program(steps, program.results)


class _Rewriter:
    """Collects the new steps, and makes each only once. Values are the numbers of steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._known: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        match step.primitive:
            case "times" | "multiply":
                value = self._multiply(*step.inputs)
            case "unless_nan":
                value = step.inputs[0]
            case "select" if step.dtype in _COMPUTED:
                value = self._select(step)
            case "cast" if step.dtype in _COMPUTED and self.steps[step.inputs[0]].dtype == "bool":
                value = self._mask(step.inputs[0], step.dtype)
            case _:
                return self._append(step)
        if self.steps[value].shape == step.shape:
            return value
        return self._append(Step("expand", (value,), step.dtype, step.shape))

    def _select(self, step: Step) -> int:
        condition, yes, no = step.inputs
        if math.isnan(self.steps[yes].value + self.steps[no].value):
            return self._append(step)  # it marks bad input, and a mask would spread the mark
        mask = self._mask(condition, step.dtype)
        if self._is_number(no, 0):
            return self._multiply(yes, mask)
        one = self._append(Step("constant", (), step.dtype, (), (), 1))
        rest = self._multiply(no, self._pointwise("subtract", one, mask))
        if self._is_number(yes, 0):
            return rest
        if self.steps[yes].shape == self.steps[no].shape == ():  # lerp has no vector loop for this
            return self._pointwise("add", self._multiply(yes, mask), rest)
        return self._pointwise("lerp", no, yes, mask)

    def _mask(self, condition: int, dtype: str) -> int:
        test = self.steps[condition]
        if test.primitive in _COMPARISONS and self.steps[test.inputs[0]].dtype == dtype:
            return self._append(test._replace(primitive=f"{test.primitive}_mask", dtype=dtype))
        return self._append(Step("cast", (condition,), dtype, test.shape))

    def _multiply(self, a: int, b: int) -> int:
        if self._is_number(a, 1):
            return b
        return a if self._is_number(b, 1) else self._pointwise("multiply", *sorted((a, b)))

    def _is_number(self, x: int, value: float) -> bool:
        step = self.steps[x]
        return step.primitive == "constant" and step.value == value

    def _pointwise(self, primitive: str, *inputs: int) -> int:
        shape = np.broadcast_shapes(*[self.steps[i].shape for i in inputs])
        return self._append(Step(primitive, inputs, self.steps[inputs[0]].dtype, shape))

    def _append(self, step: Step) -> int:
        if step.primitive == "parameter" or step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]
