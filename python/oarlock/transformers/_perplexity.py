"""The perplexity of a text, over the sliding windows of Transformers' guide to perplexity."""

import logging
import sys
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

from oarlock.transformers._logits import Deferred, Deferring, HeadError

# Many models accept far more tokens than a CPU attends to in reasonable time.
_LONGEST_DEFAULT_CONTEXT = 2048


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
    context, stride = _window(config.get_text_config(), context, stride)
    tokens = torch.tensor(_load(transformers.AutoTokenizer, name)(text)["input_ids"])
    if len(tokens) < 2:
        raise ValueError(f"expected at least 2 tokens, but {name}'s tokenizer made {len(tokens)}")
    try:
        with torch.inference_mode():
            logprobs = _score(_load_model(name, tokens), tokens, context, stride)
    except HeadError as error:
        raise ValueError(f"{name} is not supported: {error}") from error
    loss = -logprobs.double().mean()
    if not loss.exp().isfinite():
        raise ValueError(f"{name}: expected a finite perplexity, got a loss of {loss:.6g}")
    return Result(float(loss.exp()), float(loss), len(logprobs), context, stride)


def _load(auto_class: Any, name: str, **options: Any) -> Any:
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub, the readers and the tokenizers each have their own kinds
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot load the model {name!r}: {reason}") from error


def _load_model(name: str, tokens: Tensor) -> Any:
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
    if tokens.max() >= vocabulary:
        raise ValueError(f"{name}: expected tokens below {vocabulary}, got {tokens.max()}")
    first, second = tokens[:2].tolist()
    one, other = (
        model(torch.tensor([[first, last]]), use_cache=False, return_dict=True).logits[0, 0]
        for last in (second, (second + vocabulary // 2) % vocabulary)
    )
    if (one - other).abs().max() > 1e-4 * one.abs().max():
        raise ValueError(
            f"{name}: expected a causal language model, got one that sees later tokens"
        )
    return model


def _window(config: Any, context: int | None, stride: int | None) -> tuple[int, int]:
    limit = getattr(config, "max_position_embeddings", None) or sys.maxsize
    if context is None:
        context = min(limit, _LONGEST_DEFAULT_CONTEXT)
    if context > limit:
        raise ValueError(f"--context: expected at most the model's {limit} tokens, got {context}")
    if stride is None:
        stride = context // 2
    if stride > context:
        raise ValueError(f"--stride: expected at most the context, {context}, got {stride}")
    return context, stride


def _score(model: Any, tokens: Tensor, context: int, stride: int) -> Tensor:
    """Each window scores the tokens that are new to it and follow another of its tokens."""
    scores = []
    head = model.get_output_embeddings()
    with tqdm(total=len(tokens), unit=" tokens", file=sys.stderr) as progress:
        done = 0
        for begin in range(0, len(tokens), stride):
            window = tokens[begin : begin + context]
            first = max(done - begin, 1)
            output = Deferring(head).run(model, window[None], use_cache=False, return_dict=True)
            logits: Deferred = output.logits
            scores.append(logits[0, first - 1 : -1].logprob(window[first:]))
            progress.update(begin + len(window) - done)
            done = begin + len(window)
            if done == len(tokens):
                break
    return torch.cat(scores)
