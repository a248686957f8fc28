"""Makes TRL's trainers use our head for a patched model, and for its reference and teacher models.

TRL does not call a model's output layer. It runs the backbone and then a chunked head of its own,
which it finds by a private name. We put a switch under that name. The switch takes our head while
a patched model, or a trainer of one, is running on this thread, and TRL's at any other time.

This never imports TRL. The switches go in when a patched model finds itself in TRL's hands.
"""

import functools
import inspect
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from oarlock.transformers import _trl_head

TESTED_VERSION = "1.20"


class _Running(threading.local):
    for_patched_model = False


_running = _Running()
_models: weakref.WeakSet[nn.Module] = weakref.WeakSet()
# For each module or class of TRL's and a name in it: what was there, and what we put there.
_replaced: dict[tuple[Any, str], tuple[Any, Any]] = {}


def connect(model: nn.Module) -> bool:
    """Put the switches into TRL's imported modules. Return False if this TRL does not fit."""
    if "trl" not in sys.modules:
        return True
    version = str(getattr(sys.modules["trl"], "__version__", "unknown"))
    try:
        if not version.startswith(f"{TESTED_VERSION}."):
            raise _trl_head.UnfitError(f"expected TRL {TESTED_VERSION}, got {version}")
        _replaced.update(_new_switches())
    except _trl_head.UnfitError as error:
        _warn_once(str(error))
        return False
    _models.add(model)
    for (owner, name), (stock, ours) in _replaced.items():
        if getattr(owner, name) is stock:
            setattr(owner, name, ours)
    return True


def is_connected(model: nn.Module) -> bool:
    return model in _models


def disconnect(model: Any) -> None:
    _models.discard(model)
    while _replaced and not _models:
        (owner, name), (stock, ours) = _replaced.popitem()
        if getattr(owner, name) is ours:
            setattr(owner, name, stock)


def is_its_forward(forward: Any) -> bool:
    """Whether this is the `forward` that TRL's `add_fused_lm_head` gives a model."""
    # Its `__module__` is copied from the model's own `forward`.
    return bool(getattr(forward, "__globals__", {}).get("__name__") == "trl.trainer.utils")


def run(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """Call the function with the switches set to our head."""
    before = _running.for_patched_model
    _running.for_patched_model = True
    try:
        return function(*arguments, **options)
    finally:
        _running.for_patched_model = before


def _switch(stock: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def switch(*arguments: Any, **options: Any) -> Any:
        if _running.for_patched_model:
            try:
                return ours(*arguments, **options)
            except _trl_head.UnfitError as error:
                _warn_once(str(error))
        return stock(*arguments, **options)

    return switch


def _log_probs(stock: Any) -> type:
    _check_parameters(functools.partial(stock.forward, None), _trl_head.log_probs)
    apply = _switch(stock.apply, _trl_head.log_probs)
    return type(stock.__name__, (), {"apply": staticmethod(apply)})


def _divergence(stock: Any) -> Callable[..., Any]:
    _check_parameters(stock, _trl_head.divergence)
    return _switch(stock, _trl_head.divergence)


def _drops_ignored_tokens(stock: Any) -> Callable[..., Any]:
    """TRL leaves out the prompt and the padding only where it has Triton. We want that too."""

    def ours(device: torch.device) -> bool:
        return device.type in ("cpu", "cuda") or bool(stock(device))

    return _switch(stock, ours)


def _trainer_method(stock: Any) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(trainer: Any, *arguments: Any, **options: Any) -> Any:
        if any(module in _models for module in trainer.model.modules()):
            return run(stock, (trainer, *arguments), options)
        return stock(trainer, *arguments, **options)

    return method


# What we replace in each module of trl.trainer. The methods are those that call a reference or a
# teacher model. They call no reward function, whose models have nothing to do with ours.
_HOOK_POINTS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "utils": {"_ChunkedLogProbFunction": _log_probs, "_use_triton": _drops_ignored_tokens},
    "dpo_trainer": {
        "DPOTrainer._compute_loss": _trainer_method,
        "DPOTrainer.compute_ref_log_probs": _trainer_method,
    },
    "kto_trainer": {
        "KTOTrainer._compute_loss": _trainer_method,
        "KTOTrainer.compute_ref_log_probs": _trainer_method,
    },
    "grpo_trainer": {"GRPOTrainer._get_per_token_logps_and_entropies": _trainer_method},
    "rloo_trainer": {"RLOOTrainer._get_per_token_logps_and_entropies": _trainer_method},
    "distillation_trainer": {
        "_chunked_divergence_loss": _divergence,
        "DistillationTrainer._compute_loss": _trainer_method,
    },
}


def _new_switches() -> dict[tuple[Any, str], tuple[Any, Any]]:
    """Changes nothing, so that a TRL which lacks one hook point is left whole."""
    switches = {}
    for module_name, points in _HOOK_POINTS.items():
        module = sys.modules.get(f"trl.trainer.{module_name}")
        for path, make in points.items() if module else ():
            *classes, name = path.split(".")
            try:
                owner = functools.reduce(getattr, classes, module)
                if (owner, name) not in _replaced:
                    stock = getattr(owner, name)
                    switches[owner, name] = stock, make(stock)
            except (AttributeError, TypeError) as error:
                raise _trl_head.UnfitError(
                    f"trl.trainer.{module_name}.{path} is not that of TRL {TESTED_VERSION}"
                ) from error
    return switches


def _check_parameters(stock: Callable[..., Any], ours: Callable[..., Any]) -> None:
    expected, got = (list(inspect.signature(each).parameters) for each in (ours, stock))
    if got != expected:
        raise TypeError(f"expected the parameters {expected}, got {got}")


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"patch: TRL keeps its own head, and its own results: {reason}", stacklevel=2)
