"""Tokenises a long text a piece at a time, into the tokens that the whole text would give.

A tokenizer needs some hundreds of bytes for each token of the text that it is handed. But a text
cannot simply be cut: a cut changes the tokens near it, and there may be no space to cut at. So
neighbouring pieces overlap, and are joined in the middle of a run of tokens on which they agree.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_PIECE = 2**16  # characters
_OVERLAPS_IN_A_PIECE = 32
# Agreement on fewer tokens could be chance.
_FEWEST_SHARED_TOKENS = 8
# In "aaaa..." or a long number, the tokens depend on where the piece starts, however far away that
# is. This many starts are tried, which is more than the longest tokens have characters.
_STARTS = 256

Encode = Callable[[str], list[int]]


@dataclass(frozen=True)
class Tokens:
    prefix: list[int]  # what the tokenizer puts before a text: BOS, or nothing
    # The text's own tokens a run at a time, and then any that the tokenizer puts after them.
    body: Iterator[list[int]]


def tokenise(tokenizer: Any, text: Iterable[str], piece: int = _PIECE) -> Tokens:
    """The text comes in fragments, which are read as their tokens are asked for."""

    def encode(part: str, special: bool = False) -> list[int]:
        return list(tokenizer(part, add_special_tokens=special, verbose=False)["input_ids"])

    source = _Source(text)
    first = source.between(0, piece)
    prefix, suffix = _added_around(encode(first), encode(first, special=True))
    return Tokens(prefix, itertools.chain(_in_pieces(encode, source, piece), [suffix]))


class _Source:
    """Holds the part of a text that has been read and not yet dropped."""

    def __init__(self, fragments: Iterable[str]) -> None:
        self._fragments = iter(fragments)
        self._held = ""

    def between(self, start: int, end: int) -> str:
        parts, length = [self._held], len(self._held)
        while length < end and (fragment := next(self._fragments, None)) is not None:
            parts.append(fragment)
            length += len(fragment)
        self._held = "".join(parts)
        return self._held[start:end]

    def drop(self, count: int) -> None:
        self._held = self._held[count:]


def _added_around(plain: list[int], marked: list[int]) -> tuple[list[int], list[int]]:
    for start in range(len(marked) - len(plain), -1, -1):
        if marked[start : start + len(plain)] == plain:
            return marked[:start], marked[start + len(plain) :]
    raise ValueError("expected a tokenizer that adds special tokens only at the ends of a text")


def _in_pieces(encode: Encode, source: _Source, piece: int) -> Iterator[list[int]]:
    # `tokens` are those of the held text up to `end`. The first `given` stand for text whose
    # tokens have been given out already.
    length = end = piece
    tokens, given = encode(source.between(0, end)), 0
    while new_text := source.between(end, end + length):
        tail = source.between(end - length // _OVERLAPS_IN_A_PIECE, end)
        shared_text, shared = _find_overlap(encode, tail, tokens) or ("", [])
        following = encode(shared_text + new_text) if shared else []
        # The overlap's last quarter may be spoilt by the cut at its end.
        trusted = len(shared) - len(shared) // 4
        if not shared or following[:trusted] != shared[:trusted]:
            # Start again with longer pieces. This ends at the latest when one holds all the rest.
            length = end = 4 * length
            tokens = encode(source.between(0, end))
            continue
        del tokens[trusted - len(shared) :]
        if len(set(shared)) < _FEWEST_SHARED_TOKENS:
            # In a run such as "aaaa...", a later piece can still show that this join is wrong.
            tokens += following[trusted:]
            end += length
            continue
        yield tokens[given:]
        source.drop(end - len(shared_text))
        tokens, given = following, trusted
        end, length = len(shared_text) + length, piece
    yield tokens[given:]


def _find_overlap(encode: Encode, tail: str, tokens: list[int]) -> tuple[str, list[int]] | None:
    """Return an ending of `tail` that by itself gives the last of `tokens`, and its tokens."""
    for start in range(min(_STARTS, len(tail))):
        text = tail[start:]
        # How a run of white space is split can depend on what follows it, at any distance.
        if text.isspace():
            break
        shared = encode(text)
        # The first quarter may be spoilt by the cut before it.
        trusted = shared[len(shared) // 4 :]
        if len(trusted) >= _FEWEST_SHARED_TOKENS and tokens[-len(trusted) :] == trusted:
            return text, shared
    return None
