"""Logits that `generate()` puts off, so that a prepared head can compute just those that matter.

Nothing here has a gradient, so this is much lighter than the lazy tensors of a training step. It
does not watch the model's other layers, which would add a tenth to the time of a token.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from oarlock.transformers import _formula
from oarlock.transformers._formula import Formula

_METADATA = ("shape", "dtype", "device", "ndim", "size", "dim", "numel", "is_floating_point")


class _Standin(Tensor):
    """A tensor without memory. Any call that it does not know runs on the real values."""

    @classmethod
    def make(cls, shape: Any, dtype: torch.dtype) -> Any:
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=torch.device("cpu"))

    def computed(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        return _on_real_values(op, arguments, options or {})


def _on_real_values(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    arguments, options = tree_map_only(_Standin, lambda each: each.computed(), (arguments, options))
    return function(*arguments, **options)


class HeadInput(_Standin):
    """Takes the place of an output layer's input, so that its product is deferred."""

    hidden: Tensor

    @classmethod
    def of(cls, hidden: Tensor) -> "HeadInput":
        self: HeadInput = cls.make(hidden.shape, hidden.dtype)
        self.hidden = hidden
        return self

    def computed(self) -> Tensor:
        return self.hidden

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and not options and len(arguments) == 3:
            self, weight, bias = arguments
            if isinstance(self, cls) and _can_defer(Formula(self.hidden, weight, bias)):
                formula = Formula(self.hidden.clone(), weight, bias)
                call: Any = (function, (formula.hidden, weight, bias), {})
                return Deferred.of(formula, _product_dtype(formula), _Steps(), call)
        return _on_real_values(function, arguments, options or {})


def _can_defer(formula: Formula) -> bool:
    """A product that PyTorch would refuse is left to PyTorch."""
    factors = [t for t in (formula.hidden, formula.weight, formula.bias) if t is not None]
    return (
        _formula.can_be_fused(formula)
        and all(factor.device.type == "cpu" for factor in factors)
        and formula.hidden.shape[-1:] == formula.weight.shape[1:]
        and (torch.is_autocast_enabled("cpu") or len({factor.dtype for factor in factors}) == 1)
    )


def _product_dtype(formula: Formula) -> torch.dtype:
    is_cast = torch.is_autocast_enabled("cpu") and formula.hidden.dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if is_cast else formula.hidden.dtype


class _Value:
    """What is known of one deferred tensor. The steps hold this, so that they make no cycle."""

    def __init__(self, formula: Formula) -> None:
        self.formula: Formula | None = formula
        self.tensor: Any = None


class _Steps:
    """One product and the steps after it, in order. Reading any result runs all of them."""

    def __init__(self) -> None:
        self.pending: list[tuple[_Value, Any]] = []  # each with its call
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def run(self) -> None:
        pending, self.pending = self.pending, []
        with torch.no_grad(), torch.autocast("cpu", *self._autocast):
            for value, (function, (first, *others), options) in pending:
                operand = first.tensor if isinstance(first, _Value) else first
                value.formula, value.tensor = None, function(operand, *others, **options)


class Deferred(_Standin):
    """Logits as a formula, for as long as the model's steps keep them one."""

    steps: _Steps
    value: _Value

    @classmethod
    def of(cls, formula: Formula, dtype: torch.dtype, steps: _Steps, call: Any) -> "Deferred":
        self: Deferred = cls.make((*formula.hidden.shape[:-1], len(formula.weight)), dtype)
        self.steps, self.value = steps, _Value(formula)
        steps.pending.append((self.value, call))
        return self

    def computed(self) -> Tensor:
        self.steps.run()
        tensor: Tensor = self.value.tensor
        return tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        name = getattr(function, "__name__", "")
        name = function.__self__.__name__ if name == "__get__" else name
        self = arguments[0] if arguments else None
        if isinstance(self, cls) and self.value.formula is not None:
            if name in _METADATA:
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*arguments, **options)
            result = self._after(self.value.formula, name, function, arguments[1:], options)
            if result is not None:
                return result
        return _on_real_values(function, arguments, options)

    def _after(
        self, formula: Formula, name: str, function: Any, others: Any, options: Any
    ) -> "Deferred | None":
        if any(isinstance(other, _Standin) for other in others):
            return None
        empty = torch.empty(0, dtype=self.dtype, device="cpu")
        following = _formula.after_step(formula, name, (empty, *others), options)
        if following is None:
            return None
        dtype = empty.dtype
        if name in _formula.CONVERSIONS:
            converted = getattr(empty, name)(*others, **options)
            if converted.device.type != "cpu":
                return None
            dtype = converted.dtype
        elif others and isinstance(others[0], Tensor):
            dtype = torch.promote_types(dtype, others[0].dtype)
        call = (function, (self.value, *others), options)
        if name not in _formula.IN_PLACE:
            return Deferred.of(following, dtype, self.steps, call)
        # The earlier results may be views of the same memory, so their formulas no longer hold.
        for value, _ in self.steps.pending:
            value.formula = None
        self.value.formula = following
        self.steps.pending.append((self.value, call))
        return self
