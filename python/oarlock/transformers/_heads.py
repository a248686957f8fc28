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
        self._fingerprint = 0
        self._states: list[Tensor] = []
        self._lock = threading.Lock()

    def ready_for(self, formula: Formula, is_first: bool) -> _core.PreparedHead | None:
        with self._lock:
            is_stale = not _is_same_layer(self._formula, formula)
            if is_stale and not is_first:  # preparing for every token would be slow
                return None
            # A write through `.data` is not counted, but none comes between two tokens.
            if is_first and not is_stale:
                is_stale = self.prepared._current(False).fingerprint(True) != self._fingerprint
            if self._note_states(formula.hidden) or is_stale:
                self._prepare(formula)
            head: _core.PreparedHead = self.prepared._current(False)
            return head

    def _note_states(self, hidden: Tensor) -> bool:
        """Return whether these complete the calibration."""
        if self._states and self._states[0].shape != hidden.shape[1:]:
            self._states = []
        missing = _CALIBRATION_STATES - len(self._states)
        if missing > 0:
            self._states += hidden[:missing].float().clone().unbind()
        return 0 < missing <= len(hidden)

    def _prepare(self, formula: Formula) -> None:
        self.prepared = self._formula = None  # first, so that two copies never add up
        is_calibrated = len(self._states) == _CALIBRATION_STATES
        calibration = torch.stack(self._states) if is_calibrated else None
        prepared = oarlock.torch.PreparedHead(
            formula.weight, calibration=calibration, **formula.options()
        )
        self._fingerprint = prepared._current(False).fingerprint(True)
        self.prepared, self._formula = prepared, formula


def _is_same_layer(old: Formula | None, new: Formula) -> bool:
    if old is None or old.weight is not new.weight or (old.scale, old.cap) != (new.scale, new.cap):
        return False
    if old.bias is None or new.bias is None:
        return old.bias is new.bias
    # A bias that the model adds after its output layer is a new tensor at each step.
    return old.bias is new.bias or torch.equal(old.bias, new.bias)


_HEADS: WeakKeyDictionary[nn.Module, _Head] = WeakKeyDictionary()


def head_for(layer: nn.Module, formula: Formula, is_first: bool) -> _core.PreparedHead | None:
    """Return None if the formula is no longer that of this `generate()`'s first token."""
    return _HEADS.setdefault(layer, _Head()).ready_for(formula, is_first)


def forget(layer: nn.Module | None) -> None:
    if layer is not None:
        _HEADS.pop(layer, None)
