"""Greedy search and sampling with a prepared head and Oarlock's sampler.

Transformers' own loop runs, with its caches, stopping criteria and streamers. It is told to search
greedily, and its logits processors are replaced with one that leaves a single token standing.
"""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import oarlock.torch
from oarlock.torch._decoding import draw_seed
from oarlock.transformers import _formula
from oarlock.transformers._deferred import Deferred, HeadInput
from oarlock.transformers._fusion import modules_down_to
from oarlock.transformers._heads import head_for

_MOST_SCREENED_TOKENS = 8  # as in src/backends/cpu/prepared/scorer.cc
# In the order in which `sample` applies them, each with the name of its option.
_WARPERS = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
}
# Each of these changes a few classes, whatever the other logits are. The function says which.
_ADJUSTERS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    transformers.RepetitionPenaltyLogitsProcessor: lambda _, tokens: tokens,
    **dict.fromkeys(
        (transformers.MinLengthLogitsProcessor, transformers.MinNewTokensLengthLogitsProcessor),
        lambda processor, tokens: processor.eos_token_id.flatten().expand(len(tokens), -1),
    ),
}


def sample(
    model: Any,
    stock: Callable[..., Any],
    /,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    *arguments: Any,
    **options: Any,
) -> Any:
    """Takes the place of `GenerationMixin._sample`, which is `stock`."""
    config = generation_config
    returns_logits = config.return_dict_in_generate and (
        config.output_scores or config.output_logits
    )
    layer = model.get_output_embeddings()
    chooser = None if returns_logits else _Chooser.of(layer, logits_processor, config.do_sample)
    if chooser is None or input_ids.dim() != 2 or not _formula.is_plain(input_ids):
        return stock(input_ids, logits_processor, stopping_criteria, config, *arguments, **options)
    greedy = copy.copy(config)
    greedy.do_sample = False
    with _deferring(layer) if _can_defer(model, layer) else nullcontext():
        return stock(input_ids, chooser, stopping_criteria, greedy, *arguments, **options)


@dataclass
class _Chooser:
    """The logits processor of one `generate()`."""

    layer: nn.Module
    adjusters: list[Any]
    options: dict[str, Any] | None  # those of `sample`; None for a greedy search
    is_first: bool = field(default=True, init=False)

    @staticmethod
    def of(layer: nn.Module, processors: Any, draws: bool) -> "_Chooser | None":
        """Return None if a processor needs all of the logits."""
        adjusters, last = [], -1
        options: dict[str, Any] = {}
        for processor in processors:
            kind = type(processor)
            if kind in _ADJUSTERS and not options:
                adjusters.append(processor)
                continue
            place = list(_WARPERS).index(kind) if kind in _WARPERS else -1
            is_usual = (
                getattr(processor, "filter_value", -math.inf) == -math.inf
                and getattr(processor, "min_tokens_to_keep", 1) == 1
            )
            if place <= last or not is_usual:
                return None
            options[_WARPERS[kind]], last = getattr(processor, _WARPERS[kind]), place
        # No warper changes which logit is the largest.
        return _Chooser(layer, adjusters, options if draws else None)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        options: dict[str, Any] = {"temperature": 0}
        if self.options is not None:
            options = self.options | {"seed": draw_seed(scores.device)}
        if isinstance(scores, Deferred):
            scores = self._needed_logits(scores, input_ids, options)
        for adjuster in self.adjusters:
            scores = adjuster(input_ids, scores)
        if self.options is None:
            return scores
        tokens = oarlock.torch.sample(scores, **options)
        # Not a scatter: on a device, a row with NaN gives the token -1.
        classes = torch.arange(scores.shape[-1], device=scores.device)
        return (classes == tokens[:, None]).to(scores.dtype)

    def _needed_logits(self, scores: Deferred, input_ids: Tensor, options: Any) -> Tensor:
        formula = scores.value.formula
        if formula is None or formula.hidden.shape[:-1] != input_ids.shape[:1]:
            return scores.computed()
        # For a large batch the model's own 16-bit product can be faster than ours in float32.
        is_narrow = formula.weight.element_size() < 4
        if self.options is not None and is_narrow and len(input_ids) > _MOST_SCREENED_TOKENS:
            return scores.computed()
        head = head_for(self.layer, formula, self.is_first)
        self.is_first = False
        if head is None:
            return scores.computed()
        changed = [_ADJUSTERS[type(each)](each, input_ids) for each in self.adjusters]
        adjusted = torch.cat([input_ids[:, :0], *changed], 1).long()
        if "seed" in options:
            options = options | {"seed": int(options["seed"])}
        # A prompt may hold tokens that the head lacks. Scoring another class instead is harmless.
        adjusted = adjusted.clamp(0, scores.shape[-1] - 1)
        logits: Tensor = head.logits_to_sample(formula.hidden, adjusted, options)
        return logits.float()


@contextmanager
def _deferring(layer: nn.Module) -> Iterator[None]:
    """Within this, the output layer gives `Deferred` logits on the CPU and this thread."""
    thread = threading.get_ident()

    def defer(_: nn.Module, arguments: Any) -> Any:
        if torch.compiler.is_compiling() or threading.get_ident() != thread:
            return None
        is_ordinary = len(arguments) == 1 and type(arguments[0]) is Tensor and arguments[0].is_cpu
        return (
            (HeadInput.of(arguments[0]),) if is_ordinary and not torch.is_grad_enabled() else None
        )

    with layer.register_forward_pre_hook(defer):
        yield


def _can_defer(model: nn.Module, layer: nn.Module) -> bool:
    """The weight is read after the model has returned, so no other code may run around the layer.

    FSDP and offloaders take the weight away again by then, and a hook may keep the logits.
    """
    path = [*modules_down_to(model, layer), layer]
    hooks = [*nn.modules.module._global_forward_hooks.values()]
    for module in path:
        hooks += [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    # Our own hooks, for calls on other threads, do not count.
    has_hooks = any(getattr(hook, "__module__", None) != __name__ for hook in hooks)
    is_wrapped = any("forward" in vars(module) for module in path)
    return type(layer) is nn.Linear and not has_hooks and not is_wrapped
