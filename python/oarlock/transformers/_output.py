"""A training step's output, from which the logits are left out."""

import dataclasses
from typing import Any

import torch
from torch import Tensor
from transformers.utils.generic import ModelOutput

from oarlock._errors import UnsupportedError

_CLASSES: dict[type, type] = {}


def without_logits(output: Any) -> Any:
    if isinstance(output, tuple):  # the loss or losses, then the logits
        places = [
            i for i, x in enumerate(output) if i > 0 and isinstance(x, Tensor) and x.dim() > 1
        ]
        return tuple(None if [i] == places[:1] else value for i, value in enumerate(output))
    if not isinstance(output, ModelOutput) or "logits" not in output or "loss" not in output:
        return output
    return _new_output(type(output), {k: v for k, v in output.items() if k != "logits"})


def _new_output(kind: type, fields: dict[str, Any]) -> Any:
    _make_class(kind)
    return _CLASSES[kind](**fields)


class _WithoutLogits:
    """Keeps the logits' place, which the next field of a `ModelOutput` would otherwise take.

    This is a class, and no mark on the instance, since Accelerate, FSDP and DDP rebuild an output
    from its type and its items.
    """

    def to_tuple(self: Any) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in self._names_by_position())

    def __getitem__(self: Any, key: Any) -> Any:
        names = key if isinstance(key, str) else self._names_by_position()[key]
        if "logits" in ([names] if isinstance(names, str) else names) and "logits" not in self:
            raise UnsupportedError(
                "patch: logits: a training step does not keep them. Patch the model with "
                "keep_logits=True, or call it under torch.no_grad()."
            )
        return super().__getitem__(key)  # type: ignore[misc]

    def __reduce__(self: Any) -> Any:
        """Pickle cannot find this class by its name."""
        return _new_output, (type(self).__bases__[1], dict(self))

    def _names_by_position(self: Any) -> list[str]:
        return [f.name for f in dataclasses.fields(self) if f.name in self or f.name == "logits"]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _make_class(kind: type) -> bool:
    """torch.compile cannot trace the making of a class, so it just runs this as it compiles."""
    if kind not in _CLASSES:
        _CLASSES[kind] = type(kind)(kind.__name__, (_WithoutLogits, kind), {"__module__": __name__})
    return True
