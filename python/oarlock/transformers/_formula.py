"""Logits as a formula that the fused head can evaluate, and the steps that keep them one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

import oarlock.torch
from oarlock.torch._conventions import HALF_TYPES, is_bfloat16_autocast, legacy_reduction

_FLOAT_TYPES = (*HALF_TYPES, torch.float32, torch.float64)


@dataclass(eq=False)
class Formula:
    """z = scale * linear(hidden, weight, bias), or cap * tanh(z) if there is a cap."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    scale: float = 1.0
    cap: float | None = None
    # As it was for the model's own product. The loss may come later, under other settings.
    autocast: bool = field(default_factory=is_bfloat16_autocast)

    def logprob(self, target: Tensor) -> Tensor:
        with self.precision():
            scores = oarlock.torch.token_scores(self.hidden, self.weight, target, **self.options())
        return scores.logprob

    def cross_entropy(
        self,
        gradient_sampling: float | None,
        target: Tensor,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Tensor:
        """As `F.cross_entropy` of [tokens, classes], in float32 or wider, on the head's device."""
        hidden, dtype, device = self.hidden, self.hidden.dtype, self.hidden.device
        target = target.to(device)
        options: dict[str, Any] = self.options() | {
            "weight": None if weight is None else weight.to(device),
            "ignore_index": ignore_index,
            "reduction": legacy_reduction(size_average, reduce, reduction),
            "label_smoothing": label_smoothing,
            "gradient_sampling": gradient_sampling,
        }
        # The loss takes the type of the input, and 16 bits would round it.
        if not hidden.is_cuda or not torch.is_autocast_enabled("cuda"):
            if hidden.is_cuda and dtype in HALF_TYPES and dtype == self.weight.dtype:
                # This widens the loss alone. A wider input would lose the tensor cores.
                with torch.autocast("cuda", dtype):
                    return oarlock.torch.linear_cross_entropy(
                        hidden, self.weight, target, **options
                    )
            # On the CPU, `precision` would widen a bfloat16 loss without this copy. But the hidden
            # states' gradient would then be rounded twice when the caller scales the loss, as
            # Transformers does, and its error would be larger than the stock model's.
            hidden = hidden.to(torch.promote_types(dtype, torch.float32))
        with self.precision():
            return oarlock.torch.linear_cross_entropy(hidden, self.weight, target, **options)

    def precision(self) -> torch.autocast:
        """Within this, the CPU may multiply in bfloat16 if the model's own product would have."""
        is_bfloat16 = self.hidden.dtype == self.weight.dtype == torch.bfloat16
        return torch.autocast("cpu", torch.bfloat16, enabled=self.autocast or is_bfloat16)

    def options(self) -> dict[str, Any]:
        # The ops compute softcap * tanh(logit_scale * z / softcap).
        scale = self.scale if self.cap is None else self.scale * self.cap
        return {"linear_bias": self.bias, "logit_scale": scale, "softcap": self.cap}


def of_product(name: str, arguments: Any, options: dict[str, Any]) -> Formula | None:
    """The formula of a call to one of PyTorch's functions, if it multiplies by a matrix."""
    if name == "linear":
        given = dict(zip(("input", "weight", "bias"), arguments, strict=False)) | options
        formula = Formula(given["input"], given["weight"], given.get("bias"))
        return formula if formula.weight.dim() == 2 else None
    if name in ("matmul", "__matmul__") and len(arguments) == 2 and arguments[1].dim() == 2:
        return Formula(arguments[0], arguments[1].T, None)
    return None


def is_plain(tensor: Tensor) -> bool:
    """Whether our ops can read it: it is not sharded, quantised, sparse or without data."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and not tensor.is_meta
    )


def can_be_fused(formula: Formula) -> bool:
    factors = [t for t in (formula.hidden, formula.weight, formula.bias) if t is not None]
    has_class_bias = formula.bias is None or formula.bias.shape == formula.weight.shape[:1]
    return has_class_bias and all(is_plain(t) and t.dtype in _FLOAT_TYPES for t in factors)


def after_step(
    formula: Formula, name: str, arguments: Any, options: dict[str, Any]
) -> Formula | None:
    """The formula of a call's result, if it has one. The logits are the first argument."""
    logits, *others = arguments
    if name in CONVERSIONS:
        # The fused head does not round the logits, so any float type leaves the formula as it is.
        empty = torch.empty(0, dtype=logits.dtype, device=logits.device)
        converted = getattr(empty, name)(*others, **options)
        return formula if converted.dtype in _FLOAT_TYPES and is_plain(converted) else None
    return _STEPS[name](formula, *others) if name in _STEPS and not options else None


def _reshape(formula: Formula, *sizes: Any) -> Formula | None:
    shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes)
    classes, width = formula.weight.shape
    if not shape or isinstance(shape[0], torch.dtype):
        return None
    keeps_classes = shape[-1] == classes or (
        shape[-1] == -1 and math.prod(shape[:-1]) * width == formula.hidden.numel()
    )
    if not keeps_classes:
        return None
    return replace(formula, hidden=formula.hidden.reshape([*shape[:-1], width]))


def _flatten(formula: Formula, start: int = 0, end: int = -1) -> Formula | None:
    if end in (-1, formula.hidden.dim() - 1):
        return None
    return replace(formula, hidden=formula.hidden.flatten(start, end))


def _index(formula: Formula, index: Any) -> Formula | None:
    parts = index if isinstance(index, tuple) else (index,)
    if not all(part is ... or type(part) in (int, slice) for part in parts):
        return None
    reaches_classes = any(part is ... for part in parts) or len(parts) == formula.hidden.dim()
    if reaches_classes and not (parts[-1] is ... or _is_everything(parts[-1])):
        return None
    return replace(formula, hidden=formula.hidden[index])


def _is_everything(part: Any) -> bool:
    return isinstance(part, slice) and all(x is None for x in (part.start, part.stop, part.step))


def _multiply(formula: Formula, factor: Any) -> Formula | None:
    if not is_positive(factor):
        return None
    if formula.cap is None:
        return replace(formula, scale=formula.scale * factor)
    return replace(formula, cap=formula.cap * factor)


def _divide(formula: Formula, divisor: Any) -> Formula | None:
    return _multiply(formula, 1 / divisor) if is_positive(divisor) else None


def is_positive(value: Any) -> bool:
    """Within limits that keep a product of a few such numbers in the range of the ops' options."""
    return isinstance(value, (int, float)) and 1e-9 < value < 1e9


def _add(formula: Formula, bias: Any) -> Formula | None:
    classes = formula.weight.shape[0]
    if not isinstance(bias, Tensor) or formula.cap is not None or formula.scale != 1:
        return None
    if not 0 < bias.dim() <= formula.hidden.dim() or not bias.numel() == bias.shape[-1] == classes:
        return None
    if not is_plain(bias) or bias.device != formula.hidden.device:
        return None
    # A new tensor, since the loss comes later, when the caller may have reused its own.
    bias = bias.flatten().to(torch.promote_types(bias.dtype, torch.float32), copy=True)
    return replace(formula, bias=bias if formula.bias is None else formula.bias + bias)


def _tanh(formula: Formula) -> Formula | None:
    return replace(formula, cap=1.0) if formula.cap is None else None


CONVERSIONS = ("to", "type_as", "float", "double", "half", "bfloat16", "contiguous", "clone")
IN_PLACE = ("mul_", "__imul__", "div_", "__itruediv__", "__idiv__", "add_", "__iadd__", "tanh_")
_STEPS: dict[str, Callable[..., Formula | None]] = {
    **dict.fromkeys(("view", "reshape"), _reshape),
    "flatten": _flatten,
    "__getitem__": _index,
    **dict.fromkeys(("mul", "__mul__", "__rmul__", "mul_", "__imul__"), _multiply),
    **dict.fromkeys(("div", "__truediv__", "div_", "__itruediv__", "__idiv__"), _divide),
    **dict.fromkeys(("add", "__add__", "add_", "__iadd__"), _add),
    **dict.fromkeys(("tanh", "tanh_"), _tanh),
}
