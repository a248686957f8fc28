"""Reaches the Transformers model inside a wrapper, and puts a model in evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel

from oarlock._errors import ArgumentTypeError


def pretrained(caller: str, model: nn.Module) -> PreTrainedModel:
    """The model itself, or the one inside a PEFT, distributed or compiled wrapper."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise ArgumentTypeError(
        f"{caller}: model: expected a Transformers model, got {type(model).__name__}"
    )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has the mode that it had, which `train()` would not give it."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for module, training in modes.items():
            module.training = training
