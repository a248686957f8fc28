"""Logits that are never computed.

The model's own forward runs, but its output layer returns a `Deferred`, which notes what is done
to it. So the shift, scale, soft cap and auxiliary losses are the model's by construction, and a
step that the fused ops cannot express raises instead of being skipped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import oarlock.torch
from oarlock._errors import UnsupportedError
from oarlock.torch._conventions import HALF_TYPES, legacy_reduction

_T = TypeVar("_T")


class HeadError(UnsupportedError):
    """The model needs its logits in memory."""


@dataclass(frozen=True, eq=False, repr=False)
class Deferred:
    """Stands for z = scale * linear(hidden, weight, bias), or for cap * tanh(z) given a cap."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype
    gradient_sampling: float | None
    scale: float = 1.0
    cap: float | None = None

    def logprob(self, target: Tensor) -> Tensor:
        return self._widely(oarlock.torch.token_scores, target, self._options()).logprob

    def cross_entropy(
        self, target: Tensor, size_average: Any, reduce: Any, reduction: str, **options: Any
    ) -> Tensor:
        if self.ndim != 2 or target.is_floating_point():
            _refuse("a cross_entropy that is not of [tokens, vocabulary] against labels")
        options |= self._options() | {
            "reduction": legacy_reduction(size_average, reduce, reduction),
            "gradient_sampling": self.gradient_sampling,
        }
        return self._widely(oarlock.torch.linear_cross_entropy, target, options).to(self.dtype)

    def _widely(self, op: Callable[..., _T], target: Tensor, options: dict[str, Any]) -> _T:
        """Results take the type of the input, and 16 bits would round them."""
        hidden, dtype = self.hidden, self.hidden.dtype
        if hidden.is_cuda and torch.is_autocast_enabled("cuda"):
            return op(hidden, self.weight, target, **options)
        if hidden.is_cuda and dtype in HALF_TYPES and dtype == self.weight.dtype:
            # This widens the results alone. A wider input would lose the tensor cores.
            with torch.autocast("cuda", dtype):
                return op(hidden, self.weight, target, **options)
        hidden = hidden.to(torch.promote_types(dtype, torch.float32))
        return op(hidden, self.weight, target, **options)

    def _options(self) -> dict[str, Any]:
        # The ops compute softcap * tanh(logit_scale * z / softcap).
        scale = self.scale if self.cap is None else self.scale * self.cap
        return {"linear_bias": self.bias, "logit_scale": scale, "softcap": self.cap}

    # The rest is as much of Tensor as models use between their output layer and their loss.

    @property
    def shape(self) -> torch.Size:
        return self.hidden.shape[:-1] + self.weight.shape[:1]

    @property
    def ndim(self) -> int:
        return self.hidden.ndim

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def contiguous(self) -> "Deferred":
        return self

    def to(self, *arguments: Any, **options: Any) -> "Deferred":
        like = self.hidden.new_empty(0, dtype=self.dtype).to(*arguments, **options)
        if like.device != self.device or not like.is_floating_point():
            _refuse(f"a conversion to {like.dtype} on {like.device}")
        return replace(self, dtype=like.dtype)

    def reshape(self, *sizes: Any) -> "Deferred":
        *tokens, last = sizes if isinstance(sizes[0], int) else sizes[0]
        if last != self.shape[-1]:
            _refuse("a reshape of the vocabulary axis")
        return replace(self, hidden=self.hidden.reshape(*tokens, self.hidden.shape[-1]))

    view = reshape

    def __getitem__(self, index: Any) -> "Deferred":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is ... or isinstance(part, int | slice) for part in parts):
            _refuse("indexing by anything but slices and integers")
        if (... in parts or len(parts) == self.ndim) and parts[-1] not in (..., slice(None)):
            _refuse("indexing of the vocabulary axis")
        return replace(self, hidden=self.hidden[index])

    def __mul__(self, factor: Any) -> "Deferred":
        if self.cap is None:
            return replace(self, scale=self.scale * _positive(factor))
        return replace(self, cap=self.cap * _positive(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Deferred":
        return self * (1 / _positive(divisor))

    def tanh(self) -> "Deferred":
        if self.cap is not None:
            _refuse("a second tanh")
        return replace(self, cap=1.0)

    def float(self) -> "Deferred":
        return replace(self, dtype=torch.float32)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is torch.tanh and not options:
            return arguments[0].tanh()
        if function is F.cross_entropy and isinstance(arguments[0], cls):
            return cls.cross_entropy(*arguments, **options)
        _refuse(f"`{function.__name__}`")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        _refuse(f"`{name}`")

    def _other_operator(self, *operands: Any) -> NoReturn:
        _refuse("arithmetic other than a scale or a soft cap")

    __add__ = __radd__ = __sub__ = __rsub__ = __rtruediv__ = __pow__ = _other_operator
    __neg__ = __abs__ = __matmul__ = __setitem__ = _other_operator
    __lt__ = __le__ = __gt__ = __ge__ = _other_operator


class Deferring(TorchFunctionMode):
    """While this is active on a thread, the product with `head`'s weight gives a `Deferred`."""

    def __init__(self, head: nn.Module, gradient_sampling: float | None = None) -> None:
        super().__init__()
        self.gradient_sampling = gradient_sampling
        self.layer = f"{type(head).__module__}.{type(head).__name__}"
        self.weight = getattr(head, "weight", None)
        self.used = False
        if type(self.weight) not in (nn.Parameter, Tensor):
            kind = type(self.weight).__name__
            raise HeadError(
                f"expected an output layer with a plain weight, got {self.layer} ({kind})"
            )
        if any(part._backward_hooks or part._backward_pre_hooks for part in head.modules()):
            raise HeadError(
                "the output layer has a backward hook, which needs the logits' gradient"
            )

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is F.linear and len(arguments) > 1 and arguments[1] is self.weight:
            hidden, weight, *rest = arguments
            bias = rest[0] if rest else (options or {}).get("bias")
            # Autocast would narrow the logits, but widen their loss again.
            dtype = torch.promote_types(hidden.dtype, weight.dtype)
            self.used = True
            return Deferred(hidden, weight, bias, dtype, self.gradient_sampling)
        return function(*arguments, **(options or {}))

    def run(self, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            with self:
                output = forward(*arguments, **options)
        except HeadError as error:
            raise HeadError(f"{error} (the output layer is {self.layer})") from error
        if not self.used:
            raise HeadError(f"expected a linear output layer on its own weight, got {self.layer}")
        return output


def _positive(factor: Any) -> float:
    if not (isinstance(factor, int | float) and factor > 0):
        _refuse("a scale that is not a positive number")
    return factor


def _refuse(step: str) -> NoReturn:
    raise HeadError(f"an adapter, a hook, the model or its loss applies {step} to the logits")
