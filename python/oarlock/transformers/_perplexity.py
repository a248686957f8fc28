"""The perplexity of a text, over the sliding windows of Transformers' guide to perplexity."""

import logging
import sys
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

import oarlock.torch
from oarlock.transformers._fusion import Fusing
from oarlock.transformers._tokens import Tokens, tokenise
from oarlock.transformers._windows import room_for_text, window_sizes, windows


@dataclass
class Result:
    perplexity: float
    loss: float
    tokens: int
    context: int
    stride: int


def perplexity(name: str, text: str, context: int | None, stride: int | None) -> Result:
    transformers.logging.set_verbosity_error()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()

    # The weights come last, so that no mistake waits for their download.
    config = _load(transformers.AutoConfig, name)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ValueError(f"{name}: expected a causal language model, got a {config.model_type}")
    context, stride = window_sizes(config.get_text_config(), context, stride)
    tokens = tokenise(_load(transformers.AutoTokenizer, name), text)
    needed = 1 if tokens.prefix else 2
    if len(tokens.body) < needed:
        made = len(tokens.prefix) + len(tokens.body)
        raise ValueError(f"expected at least 2 tokens, but {name}'s tokenizer made {made}")
    stride = min(stride, room_for_text(tokens, context))
    with torch.inference_mode():
        total, count = _score(_load_model(name, tokens), tokens, context, stride)
    loss = -total / count
    if not loss.exp().isfinite():
        raise ValueError(f"{name}: expected a finite perplexity, got a loss of {loss:.6g}")
    return Result(float(loss.exp()), float(loss), count, context, stride)


def _load(auto_class: Any, name: str, **options: Any) -> Any:
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub, the readers and the tokenizers each have their own kinds
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load the model {name!r}: {reason}") from error


def _load_model(name: str, tokens: Tokens) -> Any:
    """Refuses the models that Transformers loads although their perplexity means nothing."""
    model, report = _load(
        transformers.AutoModelForCausalLM, name, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        missing = min(report["missing_keys"])
        raise ValueError(
            f"{name}: expected a causal language model's weights; {missing} is missing"
        )
    vocabulary = len(model.get_input_embeddings().weight)
    if (highest := max([*tokens.prefix, max(tokens.body)])) >= vocabulary:
        raise ValueError(f"{name}: expected tokens below {vocabulary}, got {highest}")
    first, second, *_ = *tokens.prefix, *tokens.body[:2]
    one, other = (
        model(torch.tensor([[first, last]]), use_cache=False, return_dict=True).logits[0, 0]
        for last in (second, (second + vocabulary // 2) % vocabulary)
    )
    if (one - other).abs().max() > 1e-4 * one.abs().max():
        raise ValueError(
            f"{name}: expected a causal language model, got one that sees later tokens"
        )
    return model


def _score(model: Any, tokens: Tokens, context: int, stride: int) -> tuple[Tensor, int]:
    """Return the sum of the scored tokens' log-probabilities, and their number."""
    total, count = torch.zeros((), dtype=torch.float64), 0
    with tqdm(total=len(tokens.body), unit=" tokens", file=sys.stderr) as progress:
        done = 0
        for window in windows(tokens, context, stride):
            logprobs = _logprobs(model, torch.tensor(window.tokens), window.first_scored)
            total += logprobs.double().sum()
            count += len(logprobs)
            progress.update(window.end - done)
            done = window.end
    return total, count


def _logprobs(model: Any, window: Tensor, first: int) -> Tensor:
    """The log-probability of each token from `first` on, given those before it."""
    fusing = Fusing(model)
    logits = fusing.run(model, window[None], use_cache=False, return_dict=True).logits
    scored, labels = (0, slice(first - 1, -1)), window[first:]
    if (formula := fusing.formula_of(logits)) is not None:
        return replace(formula, hidden=formula.hidden[scored]).logprob(labels)
    return -oarlock.torch.cross_entropy(logits[scored], labels, reduction="none")
