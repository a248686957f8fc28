"""Tokenises a long text a piece at a time, into the tokens that the whole text would give.

A tokenizer needs some hundreds of bytes for each token of the text that it is handed. But a text
cannot simply be cut: a cut changes the tokens near it, and there may be no space to cut at. So
neighbouring pieces overlap, and are joined in the middle of a run of tokens on which they agree.
"""

from array import array
from collections.abc import Callable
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
    body: "array[int]"  # the text's own tokens, and any that the tokenizer puts after them


def tokenise(tokenizer: Any, text: str, piece: int = _PIECE) -> Tokens:
    def encode(part: str, special: bool = False) -> list[int]:
        return list(tokenizer(part, add_special_tokens=special, verbose=False)["input_ids"])

    prefix, suffix = _added_around(encode(text[:piece]), encode(text[:piece], special=True))
    # This ends at the latest when one piece holds the whole text.
    while (body := _in_pieces(encode, text, piece)) is None:
        piece *= 4
    body.extend(suffix)
    return Tokens(prefix, body)


def _added_around(plain: list[int], marked: list[int]) -> tuple[list[int], list[int]]:
    for start in range(len(marked) - len(plain), -1, -1):
        if marked[start : start + len(plain)] == plain:
            return marked[:start], marked[start + len(plain) :]
    raise ValueError("expected a tokenizer that adds special tokens only at the ends of a text")


def _in_pieces(encode: Encode, text: str, piece: int) -> "array[int] | None":
    """Return None if two pieces disagree, so that the text needs longer ones."""
    tokens = array("i", encode(text[:piece]))
    for end in range(piece, len(text), piece):
        overlap = _find_overlap(encode, text[end - piece // _OVERLAPS_IN_A_PIECE : end], tokens)
        if overlap is None:
            return None
        shared_text, shared = overlap
        following = encode(shared_text + text[end : end + piece])
        # The overlap's last quarter may be spoilt by the cut at its end.
        trusted = len(shared) - len(shared) // 4
        if following[:trusted] != shared[:trusted]:
            return None
        del tokens[trusted - len(shared) :]
        tokens.extend(following[trusted:])
    return tokens


def _find_overlap(encode: Encode, tail: str, tokens: "array[int]") -> tuple[str, list[int]] | None:
    """Return an ending of `tail` that by itself gives the last of `tokens`, and its tokens."""
    for start in range(min(_STARTS, len(tail))):
        text = tail[start:]
        # How a run of white space is split can depend on what follows it, at any distance.
        if text.isspace():
            break
        shared = encode(text)
        # The first quarter may be spoilt by the cut before it.
        trusted = shared[len(shared) // 4 :]
        if len(trusted) >= _FEWEST_SHARED_TOKENS and tokens[-len(trusted) :].tolist() == trusted:
            return text, shared
    return None
