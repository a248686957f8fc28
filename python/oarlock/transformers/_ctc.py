"""Gives a `...ForCTC` model Oarlock's loss.

Each such model calls `log_softmax`, `transpose` and `ctc_loss`, whether in its own `forward` or in
a shared function. Watching those calls serves all of them, in every release.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import oarlock.torch
from oarlock.transformers._fusion import saved_tensor_hooks


def is_ctc_model(model: nn.Module) -> bool:
    found: bool = _is_ctc_class(type(model))
    return found


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_ctc_class(kind: type) -> bool:
    """Dynamo 2.8 cannot trace this search, so it just runs it as it compiles."""
    return any(base.__name__.endswith("ForCTC") for base in kind.__mro__)


class OurCtcLoss(TorchFunctionMode):
    """The log-probabilities are still made, in case the model has another use for them. If it has
    none, they are freed with its `forward`, and the backward pass goes straight to the logits.
    """

    def __init__(self) -> None:
        super().__init__()
        self._hooks = None if torch.compiler.is_compiling() else saved_tensor_hooks()
        self._softmax: _LogSoftmax | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function is not F.ctc_loss and function is not F.log_softmax:
            return function(*arguments, **options)
        if torch.compiler.is_compiling():
            ours = oarlock.torch.ctc_loss if function is F.ctc_loss else function
            return ours(*arguments, **options)
        # A checkpointed part is run again without this mode, and must then save the same tensors.
        if saved_tensor_hooks() != self._hooks:
            return function(*arguments, **options)
        if function is F.log_softmax:
            return self._log_softmax(*arguments, **options)
        log_probs, *rest = arguments
        logits = None if self._softmax is None else self._softmax.logits_of(log_probs)
        if logits is None:
            return oarlock.torch.ctc_loss(*arguments, **options)
        return oarlock.torch.ctc_loss_with_logits(logits, *rest, **options)

    def _log_softmax(self, input: Tensor, dim: int | None = None, **options: Any) -> Tensor:
        if input.dim() != 3 or dim not in (-1, 2):
            return F.log_softmax(input, dim, **options)
        result = oarlock.torch.log_softmax(input, dim, **options)
        # Inference mode records neither a view's base nor a change in place.
        if not (input.is_inference() or result.is_inference()):
            self._softmax = _LogSoftmax(input, result)
        return result


class _LogSoftmax:
    """One call, on [batch, frames, classes]."""

    def __init__(self, logits: Tensor, result: Tensor) -> None:
        self._logits = logits
        self._result = result
        self._versions = (logits._version, result._version)

    def logits_of(self, log_probs: Tensor) -> Tensor | None:
        """Return the logits with frames first, if `log_probs` is just that view of the result."""
        logits, result = self._logits, self._result
        if log_probs._base is not result or (logits._version, result._version) != self._versions:
            return None
        if not log_probs.is_set_to(result.transpose(0, 1)):
            return None
        return logits.transpose(0, 1).to(result.dtype)
