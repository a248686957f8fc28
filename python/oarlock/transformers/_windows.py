"""The sliding windows over which a text is scored."""

import itertools
import numbers
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.transformers._tokens import Tokens

# Many models accept far more tokens than a CPU attends to in reasonable time.
_LONGEST_DEFAULT_CONTEXT = 2048


@dataclass(frozen=True)
class Window:
    tokens: list[int]
    first_scored: int  # those before it are context: BOS, or tokens that earlier windows scored

    @property
    def scored(self) -> int:
        return len(self.tokens) - self.first_scored


def check_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(
            f"perplexity: {name}: expected an integer, got {type(value).__name__}"
        )
    if int(value) < least:
        raise ArgumentError(f"perplexity: {name}: expected at least {least}, got {value}")
    return int(value)


def window_sizes(
    config: Any, context: int | None, stride: int | None, reserved: int = 0
) -> tuple[int, int]:
    """Check the two sizes and fill in their defaults, leaving the model `reserved` positions."""
    limit = (getattr(config, "max_position_embeddings", None) or sys.maxsize) - reserved
    if context is None:
        context = min(limit, _LONGEST_DEFAULT_CONTEXT)
    context = check_count("context", context, least=2)
    if context > limit:
        raise ArgumentError(
            f"perplexity: context: expected at most the model's {limit} tokens, got {context}"
        )
    stride = check_count("stride", context // 2 if stride is None else stride, least=1)
    if stride > context:
        raise ArgumentError(
            f"perplexity: stride: expected at most the context, {context}, got {stride}"
        )
    return context, stride


def room_for_text(tokens: Tokens, context: int) -> int:
    """How many of the text's tokens fit in a window. A longer stride would skip some."""
    if context <= len(tokens.prefix):
        raise ArgumentError(
            f"perplexity: context: expected more than the {len(tokens.prefix)} special tokens that "
            f"start each window, got {context}"
        )
    return context - len(tokens.prefix)


def windows(tokens: Tokens, context: int, stride: int) -> Iterator[Window]:
    """Each window scores the tokens that are new to it and follow another of its tokens.

    Each starts with the tokenizer's prefix, since a model that was trained with BOS predicts badly
    without it.
    """
    room = room_for_text(tokens, context)
    body = itertools.chain.from_iterable(tokens.body)
    held: list[int] = []
    while new := list(itertools.islice(body, room - len(held))):
        first_new = len(tokens.prefix) + len(held)
        held += new
        window = Window([*tokens.prefix, *held], max(first_new, 1))
        if window.scored:
            yield window
        del held[:stride]
