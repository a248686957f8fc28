"""Compares the fused loss with PyTorch's on a small batch, before a model is patched."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from oarlock._errors import UnsupportedError
from oarlock._frameworks import torch_allows_tf32
from oarlock.transformers._formula import Formula, is_plain
from oarlock.transformers._fusion import Fusing, classes_of
from oarlock.transformers._models import evaluating

_SPREAD = 16.0  # of the logits: enough for the usual soft caps, 15 to 50, to move the loss
_TF32_EPSILON = 2.0**-10


def check(model: Any) -> None:
    """Raises if the two losses differ. Does nothing where the model cannot be run now."""
    # A call would start a sharded model's collectives, and fix its layout before it is complete.
    if not all(map(is_plain, model.parameters())) or any(
        hasattr(module, "_is_fsdp_managed_module") for module in model.modules()
    ):
        return
    # Layer drop draws a number even in evaluation.
    with torch.random.fork_rng(devices=[]), torch.no_grad(), evaluating(model):
        trial = _Trial(model)
        # The model may need other inputs, such as an image. Its real calls will tell.
        with suppress(Exception):
            trial.run(type(model).forward, model, **_small_batch(model), use_cache=False)
        for formula, logits, arguments, options in trial.losses:
            _compare(type(model).__name__, formula, logits, trial.rounding, arguments, options)


def _small_batch(model: Any) -> dict[str, Any]:
    generator = torch.Generator().manual_seed(0)
    classes = min(classes_of(model), model.config.get_text_config(decoder=True).vocab_size)
    tokens, labels = torch.randint(classes, (2, 2, 8), generator=generator, device="cpu")
    labels[0, :3] = -100
    if model.config.is_encoder_decoder and model.main_input_name != "input_ids":
        # The encoder takes sound or an image. The head does not depend on it, so it is skipped.
        width = model.get_encoder().config.hidden_size
        states = torch.randn(2, 8, width, generator=generator, device="cpu")
        encoded = BaseModelOutput(states.to(model.device, model.dtype))
        return {"encoder_outputs": encoded, "labels": labels.to(model.device)}
    return {"input_ids": tokens.to(model.device), "labels": labels.to(model.device)}


def _compare(
    model: str, formula: Formula, logits: Tensor, rounding: float, arguments: Any, options: Any
) -> None:
    wide = {name: _exact(value) for name, value in options.items()}
    expected = F.cross_entropy(_exact(logits), *map(_exact, arguments), **wide).sum().item()
    got = formula.cross_entropy(None, *arguments, **options).sum().item()
    # Rounding moves a loss in proportion to the logits, however near 0 the loss itself is.
    count = 1 if options["reduction"] == "mean" else len(logits)
    size = max(abs(expected), count * logits.nan_to_num(0, 0, 0).abs().max().item())
    if math.isfinite(expected) and not abs(got - expected) <= rounding * size:
        raise UnsupportedError(
            f"patch: {model}: expected the stock model's loss on a small batch, "
            f"{expected:.6g}, got {got:.6g}"
        )


def _may_use_tf32(hidden: Tensor) -> bool:
    return hidden.is_cuda and hidden.dtype != torch.float64 and torch_allows_tf32(torch)


def _exact(value: Any) -> Any:
    """Move a tensor to the CPU, since its own device may lack float64."""
    if not isinstance(value, Tensor):
        return value
    return value.cpu().double() if value.is_floating_point() else value.cpu()


class _Trial(Fusing):
    """Collects the losses that would be fused, each with its logits."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.losses: list[tuple[Formula, Tensor, Any, Any]] = []
        self.rounding = 1e-4

    def _multiply(self, formula: Formula) -> Tensor:
        # An untrained model's logits are so near 0 that a wrong scale or cap would not show.
        spread = F.linear(formula.hidden, formula.weight).float().std().item()
        gain = max(1.0, _SPREAD / spread) if spread > 0 else 1.0
        hidden = gain * formula.hidden
        # PyTorch may have been told to make float32 products in TF32 or bfloat16.
        rows = formula.weight[:256]
        exact = F.linear(_exact(hidden), _exact(rows))
        error = (_exact(F.linear(hidden, rows)) - exact).abs().max() / exact.abs().max()
        self.rounding = max(self.rounding, 2 * error.item())
        # cuBLAS may take TF32 for our product, although it has not for that small one.
        if _may_use_tf32(hidden):
            self.rounding = max(self.rounding, 2 * _TF32_EPSILON)
        return super()._multiply(replace(formula, hidden=hidden))

    def _cross_entropy(self, logits: Any, formula: Formula, arguments: Any, options: Any) -> Tensor:
        for step in self.logits:
            self.rounding = max(self.rounding, 2 * torch.finfo(step.tensor.dtype).eps)
        # A copy, since the model may go on to edit its logits in place.
        self.losses.append((formula, logits.tensor.clone(), arguments, options))
        return F.cross_entropy(logits.tensor, *arguments, **options)
