"""The perplexity of documents, over the sliding windows of Transformers' guide to perplexity."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import oarlock.torch
from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.transformers._formula import is_plain
from oarlock.transformers._fusion import Fusing
from oarlock.transformers._models import evaluating, pretrained
from oarlock.transformers._tokens import Tokens, tokenise
from oarlock.transformers._windows import Window, check_count, room_for_text, window_sizes, windows

# The windows of this many batches are sorted by length, so that a batch needs little padding.
_BATCHES_SORTED = 32
_FRAGMENT = 2**16  # characters
_LARGEST_LOSS = math.log(sys.float_info.max)


@dataclass(frozen=True)
class Score:
    """Of one document. The first three are None if it is too short for a token to be scored."""

    perplexity: float | None
    loss: float | None
    bits_per_byte: float | None
    tokens: int
    bytes: int


@dataclass(frozen=True)
class Result:
    perplexity: float
    loss: float
    bits_per_byte: float
    tokens: int
    bytes: int
    documents: int
    context: int
    stride: int


def perplexity(
    model: nn.Module,
    tokenizer: Any,
    documents: str | Iterable[str],
    *,
    context: int | None = None,
    stride: int | None = None,
    batch_size: int = 1,
    per_document: Callable[[Score], object] | None = None,
) -> Result:
    """Score a text, or each of several by itself, with a causal language model.

    The result has `perplexity`, `loss` (nats a token), `bits_per_byte`, `tokens` (those scored),
    `bytes`, `documents`, `context` and `stride`. The total is weighted by tokens. The model runs
    where it is and in its own dtype, in evaluation mode, and is left as it was.

    The model may be patched or not, and may have a PEFT adapter. One that can see later tokens,
    such as BERT, raises a ValueError.

    Each document is a sequence of its own, with the special tokens that the tokenizer adds. Each
    window scores the tokens that no earlier window held. If the tokenizer adds BOS, every window
    starts with it, and every token of the text is scored once. BOS counts towards the context, so a
    longer stride than the context less 1 is shortened. Without BOS, the first token is not scored.
    If the stride then equals the context, neither is the first token of each window, as in
    Transformers' own loss. The bytes of an unscored token still count, so short documents then get
    too few bits per byte.

    A document that is too short for any token to be scored has 0 `tokens` and `bytes`, has None in
    the first three fields, and does not change the total.

    Memory does not grow with the corpus. The scorer holds the windows of 32 batches, which it sorts
    by length to save padding. It tokenises overlapping pieces of 65,536 characters and joins them
    where they agree, which gives the tokens of the whole text.

    Args:
        documents: a string, or any iterable of strings, which is read once and not kept.
        context: the tokens in a window. By default the model's limit, at most 2048.
        stride: the tokens from one window to the next. By default half the context.
        batch_size: the windows in one call of the model.
        per_document: is called with each document's own first five fields, in order.
    """
    if isinstance(documents, (bytes, Mapping)) or not isinstance(documents, Iterable):
        raise ArgumentTypeError(
            "perplexity: documents: expected a string or an iterable of strings, got "
            f"{type(documents).__name__}"
        )
    for name, value in {"tokenizer": tokenizer, "per_document": per_document}.items():
        if not callable(value) and (name == "tokenizer" or value is not None):
            raise ArgumentTypeError(
                f"perplexity: {name}: expected a callable, got {type(value).__name__}"
            )
    texts = [documents] if isinstance(documents, str) else documents
    scorer = Scorer(model, tokenizer, context, stride, batch_size)
    return scorer.run(itertools.starmap(_fragments, enumerate(texts)), per_document)


def _fragments(index: int, text: str) -> Iterator[str]:
    if not isinstance(text, str):
        raise ArgumentTypeError(
            f"perplexity: documents: expected strings, got {type(text).__name__} at index {index}"
        )
    return (text[start : start + _FRAGMENT] for start in range(0, len(text), _FRAGMENT))


@dataclass
class _Sums:
    nats: float = 0.0
    tokens: int = 0
    bytes: int = 0

    def rates(self) -> tuple[float, float, float]:
        """The perplexity, the loss and the bits per byte."""
        loss = self.nats / self.tokens
        exponential = math.inf if loss > _LARGEST_LOSS else math.exp(loss)
        return exponential, loss, self.nats / math.log(2) / self.bytes

    def score(self) -> Score:
        if not self.tokens:
            return Score(None, None, None, 0, 0)
        return Score(*self.rates(), self.tokens, self.bytes)


@dataclass
class _Part:
    """A window of a document, or with no window, the document's end."""

    document: _Sums
    window: Window | None
    characters: int  # its share of the text, for the progress bar
    nats: float = 0.0


class Scorer:
    def __init__(
        self,
        model: nn.Module,
        tokenizer: Any,
        context: int | None,
        stride: int | None,
        batch_size: int,
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._inner = pretrained("perplexity", model)
        config = self._inner.config
        if config.is_encoder_decoder or self._inner.get_output_embeddings() is None:
            raise ArgumentError(
                "perplexity: model: expected a causal language model, got "
                f"{type(self._inner).__name__}"
            )
        # Prompt and prefix tuning put tokens of their own in front.
        virtual = getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", 0)
        self._context, self._stride = window_sizes(
            config.get_text_config(), context, stride, virtual
        )
        self._batch_size = check_count("batch_size", batch_size, least=1)
        embeddings: Any = self._inner.get_input_embeddings()
        self._vocabulary = len(embeddings.weight)

    def run(
        self,
        texts: Iterable[Iterable[str]],
        per_document: Callable[[Score], object] | None = None,
        progress: Callable[[int], object] = lambda characters: None,
    ) -> Result:
        """Each text comes in fragments, so that a long one need not be in memory."""
        total, documents = _Sums(), 0
        parts = itertools.chain.from_iterable(map(self._parts, texts))
        with evaluating(self._model):
            self._check_causal()
            while group := list(itertools.islice(parts, _BATCHES_SORTED * self._batch_size)):
                self._score(group, progress)
                for part in group:
                    sums = part.document
                    if part.window is not None:
                        sums.nats += part.nats
                        sums.tokens += part.window.scored
                        continue
                    score = sums.score()
                    total.nats += sums.nats
                    total.tokens += score.tokens
                    total.bytes += score.bytes
                    documents += 1
                    if per_document is not None:
                        per_document(score)
                    if total.tokens and part.characters:
                        progress(part.characters)
        if not total.tokens:
            raise ArgumentError(
                "perplexity: documents: expected a document of at least 2 tokens, "
                + (f"but the {documents:,} given had fewer" if documents else "got no document")
            )
        return Result(
            *total.rates(), total.tokens, total.bytes, documents, self._context, self._stride
        )

    def _parts(self, text: Iterable[str]) -> Iterator[_Part]:
        sums = _Sums()
        characters = made = scored = reported = 0

        def measured() -> Iterator[str]:
            nonlocal characters
            for fragment in text:
                characters += len(fragment)
                sums.bytes += len(fragment.encode())
                yield fragment

        def counted(runs: Iterator[list[int]]) -> Iterator[list[int]]:
            nonlocal made
            for run in runs:
                made += len(run)
                yield run

        tokens = tokenise(self._tokenizer, measured())
        if characters:
            tokens = Tokens(tokens.prefix, counted(tokens.body))
            stride = min(self._stride, room_for_text(tokens, self._context))
            for window in windows(tokens, self._context, stride):
                self._check_vocabulary(window)
                self._stride = stride
                scored += window.scored
                reached = max(reported, characters * scored // made)  # an estimate
                yield _Part(sums, window, reached - reported)
                reported = reached
        yield _Part(sums, None, characters - reported)

    def _check_vocabulary(self, window: Window) -> None:
        if (highest := max(window.tokens)) >= self._vocabulary:
            raise ArgumentError(
                f"perplexity: tokenizer: expected tokens below {self._vocabulary}, the size of "
                f"the model's vocabulary, got {highest}"
            )

    def _score(self, parts: list[_Part], progress: Callable[[int], object]) -> None:
        waiting = [(part, part.window) for part in parts if part.window is not None]
        waiting.sort(key=lambda pair: len(pair[1].tokens), reverse=True)
        for start in range(0, len(waiting), self._batch_size):
            batch = waiting[start : start + self._batch_size]
            logprobs = self._logprobs([window for _, window in batch])
            sums = logprobs.cpu().double().sum(1).tolist()
            for (part, _), logprob in zip(batch, sums, strict=True):
                part.nats = -logprob
            progress(sum(part.characters for part, _ in batch))

    @torch.no_grad()
    def _logprobs(self, batch: list[Window]) -> Tensor:
        """For each position, the next token's log-probability if it is scored, and otherwise 0."""
        length = max(len(window.tokens) for window in batch)
        # Padding comes last, where a causal model does not see it, so there is no need for a mask.
        tokens = torch.tensor([w.tokens + w.tokens[-1:] * (length - len(w.tokens)) for w in batch])
        labels = torch.full_like(tokens, -100)
        for row, window in enumerate(batch):
            first, end = window.first_scored, len(window.tokens)
            labels[row, first - 1 : end - 1] = tokens[row, first:end]
        fusing = Fusing(self._inner)
        logits = fusing.run(self._logits, tokens)
        labels = labels.to(logits.device)
        if (formula := fusing.formula_of(logits)) is not None:
            return formula.logprob(labels.to(formula.hidden.device))
        kept = labels != -100
        chosen = logits[kept].to(torch.promote_types(logits.dtype, torch.float32))
        cross_entropy: Any = oarlock.torch.cross_entropy if is_plain(chosen) else F.cross_entropy
        losses = cross_entropy(chosen, labels[kept], reduction="none")
        return torch.zeros_like(labels, dtype=losses.dtype).masked_scatter(kept, -losses)

    def _logits(self, tokens: Tensor) -> Tensor:
        # An offloaded model is on meta, and moves its inputs itself.
        device = self._inner.device
        tokens = tokens if device.type == "meta" else tokens.to(device)
        logits: Tensor = self._model(input_ids=tokens, use_cache=False, return_dict=True).logits
        return logits[:, -tokens.shape[1] :]  # prompt tuning puts tokens of its own in front

    @torch.no_grad()
    def _check_causal(self) -> None:
        """A masked model has a head too, but its perplexity would mean nothing."""
        first, *lasts = (self._vocabulary * quarter // 4 for quarter in (1, 2, 3))
        one, other = (self._logits(torch.tensor([[first, last]]))[0, 0] for last in lasts)
        # Mixtures of experts group the tokens, so a later token can change the rounding.
        rounding = max(1e-4, 4 * torch.finfo(self._inner.dtype).eps)
        if (one - other).abs().max() > rounding * one.abs().max():
            raise ArgumentError(
                "perplexity: model: expected a causal language model, got one that sees later "
                "tokens"
            )
