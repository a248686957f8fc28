"""The prepared head of each output layer, which lasts from one `generate()` to the next."""

import threading
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

import oarlock.torch
from oarlock import _core
from oarlock.transformers._formula import Formula

# The head is prepared at once without calibration, and again when it has seen this many states.
_CALIBRATION_STATES = 32


class _Head:
    """It holds no reference to the layer, so it goes when the layer does."""

    def __init__(self) -> None:
        self.prepared: Any = None
        self._formula: Formula | None = None
        self._states: list[Tensor] = []
        self._lock = threading.Lock()

    def ready_for(self, formula: Formula, check_weight: bool) -> _core.PreparedHead:
        with self._lock:
            missing = _CALIBRATION_STATES - len(self._states)
            if missing > 0:
                self._states += formula.hidden[:missing].float().clone().unbind()
            is_calibrated = len(self._states) == _CALIBRATION_STATES
            if (missing > 0 and is_calibrated) or not _is_same_layer(self._formula, formula):
                self.prepared = self._formula = None  # first, so that two copies never add up
                self.prepared = oarlock.torch.PreparedHead(
                    formula.weight,
                    calibration=torch.stack(self._states) if is_calibrated else None,
                    **formula.options(),
                )
                self._formula = formula
            head: _core.PreparedHead = self.prepared._current(check_weight)
            return head


def _is_same_layer(old: Formula | None, new: Formula) -> bool:
    if old is None or old.weight is not new.weight or (old.scale, old.cap) != (new.scale, new.cap):
        return False
    if old.bias is None or new.bias is None:
        return old.bias is new.bias
    # A bias that the model adds after its output layer is a new tensor at each step.
    return old.bias is new.bias or torch.equal(old.bias, new.bias)


_HEADS: WeakKeyDictionary[nn.Module, _Head] = WeakKeyDictionary()


def head_for(layer: nn.Module, formula: Formula, check_weight: bool) -> _core.PreparedHead:
    """Without `check_weight`, only the changes that PyTorch counts are noticed."""
    return _HEADS.setdefault(layer, _Head()).ready_for(formula, check_weight)


def forget(layer: nn.Module | None) -> None:
    if layer is not None:
        _HEADS.pop(layer, None)
