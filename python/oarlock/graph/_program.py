"""Runs a compiled graph."""

import functools
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from oarlock import _frameworks
from oarlock._core import Program as Compiled
from oarlock._errors import ArgumentError, ArgumentTypeError, RangeError
from oarlock._runtime.call import ArrayLike, Result

_framework_of: Callable[[type], _frameworks.Framework] = functools.cache(_frameworks.framework_of)


class Program:
    """A compiled graph. Printing it shows the fused and pruned graph. Calls run one at a time.

    Buffers are planned once, and shared by values whose lifetimes do not overlap. On the cpu, a run
    allocates only if it needs more than any before it. To run in parallel, compile one program for
    each thread.
    """

    __module__ = "oarlock.graph"

    _core: Compiled
    _inputs: dict[str, str]  # their dtypes
    _outputs: dict[str, int]

    def __init__(self) -> None:
        raise TypeError("a Program is made by Graph.compile, not by calling the class")

    @staticmethod
    def _of(compiled: Compiled) -> "Program":
        program = Program.__new__(Program)
        graph = compiled.graph
        program._core = compiled
        program._inputs = {name: graph.type(value)[0] for name, value in graph.inputs.items()}
        program._outputs = graph.outputs
        return program

    def run(
        self, inputs: Mapping[str, ArrayLike | float], out: Mapping[str, ArrayLike] | None = None
    ) -> dict[str, Result]:
        """Return every output by name, as the first input's kind of array.

        Args:
            inputs: host arrays of the declared dtypes. A number will do for a scalar.
            out: arrays to write some or all of the outputs into. The rest are allocated. An output
                may not overlap an input.
        """
        out = {} if out is None else out
        _check_names("inputs", inputs, self._inputs)
        _check_names("out", out, self._outputs)
        arrays = [_array_for(name, dtype, inputs) for name, dtype in self._inputs.items()]
        like = next((a for a in arrays if not isinstance(a, np.generic)), np.float32())
        framework = _framework_of(type(like))

        def allocate(dtype: str, shape: tuple[int, ...]) -> Any:
            lacks_it = dtype == "bfloat16" and framework.library == "numpy"
            maker = _framework_of(object) if lacks_it else framework
            return maker.allocate(like, dtype, shape, None)

        results: list[Any] = [out.get(name) for name in self._outputs]
        self._core.run(arrays, results, allocate)
        for given in out.values():
            if given is not None and (mark_written := _framework_of(type(given)).mark_written):
                mark_written(given)
        return dict(zip(self._outputs, results, strict=True))

    def __str__(self) -> str:
        return self._core.graph.text()


def _check_names(argument: str, given: Mapping[str, object], known: Collection[str]) -> None:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(f"run: {argument}: expected a dict, got {type(given).__name__}")
    for name in given:
        if name not in known:
            raise ArgumentError(f"run: {argument}: expected names from {list(known)}, got {name!r}")


def _array_for(name: str, dtype: str, inputs: Mapping[str, Any]) -> Any:
    given = inputs.get(name)
    if given is None:
        raise ArgumentError(f"run: {name}: expected an array for this input, got none")
    kind = numbers.Real if dtype.startswith("float") else numbers.Integral
    if dtype != "bfloat16" and isinstance(given, kind):
        return as_scalar(f"run: {name}", given, dtype)
    return given


def as_scalar(argument: str, number: Any, dtype: str) -> Any:
    """Convert a number to a NumPy scalar. Checks the range, as NumPy would wrap some integers."""
    element = np.dtype(dtype)
    if element.kind in "iu" and not np.iinfo(element).min <= number <= np.iinfo(element).max:
        raise RangeError(f"{argument}: expected a number that {dtype} can hold, got {number}")
    return element.type(number)
