"""The documents in the command's files: a text file is one, and JSON Lines has one on each line."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from oarlock._text import name_of, read_fragments, whole_lines

_JSON_NAME = re.compile(r"\.(jsonl|ndjson|jsonlines|json)(\.gz)?$", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.txt(\.gz)?$", re.IGNORECASE)
# Looser than JSON, so that a broken or indented record, or an array of them, gets an error too.
_RECORD_START = re.compile(r"""\s*\[?\s*\{\s*("[^"\n]*"|'[^'\n]*')\s*:""")
_LINES_LOOKED_AT = 5
_FRAGMENTS_LOOKED_AT = 20  # enough for those lines, unless they are very long
_FIELDS_SHOWN = 20
_JSON_TYPES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    type(None): "null",
}


@dataclass(frozen=True)
class Document:
    fragments: Iterable[str]  # of its text; those of a whole file are read as they are taken
    file: str
    line: int | None  # of a record; None for a whole file


@dataclass(frozen=True)
class Corpus:
    """Reads its files anew each time it is iterated over, and holds one record at a time."""

    paths: Sequence[str]
    encoding: str | None = None
    format: str | None = None
    field: str | None = None  # naming one says that a file is JSON Lines, unless it is a .txt

    def __post_init__(self) -> None:
        if self.field is not None and self.format == "text":
            raise ValueError(f"--field: expected none with --format text, got {self.field!r}")

    def __iter__(self) -> Iterator[Document]:
        for path in self.paths:
            yield from self._read(path)

    def check(self) -> int | None:
        """Finds a bad line before hours are spent on the lines above it.

        Returns the number of characters, or None if there is a pipe, which can be read only once.
        """
        if (count := self.paths.count("-")) > 1:
            raise ValueError(f"FILE: expected - at most once, got it {count} times")
        files = [path for path in self.paths if not _is_stream(path)]
        documents = itertools.chain.from_iterable(map(self._read, files))
        characters = sum(sum(map(len, document.fragments)) for document in documents)
        return characters if len(files) == len(self.paths) else None

    def _read(self, path: str) -> Iterator[Document]:
        fragments = read_fragments(path, self.encoding)
        start: list[str] = []
        filled = itertools.count(1)
        for fragment in fragments:
            start.append(fragment)
            if not _is_blank(fragment) and next(filled) == _FRAGMENTS_LOOKED_AT:
                break
        first_lines = [line for line in whole_lines(start) if not _is_blank(line)]
        if not first_lines:
            raise ValueError(f"{name_of(path)} is empty")
        fragments = itertools.chain(start, fragments)
        has_field = self.field is not None and not _TEXT_NAME.search(path)
        asked = "jsonl" if has_field else self.format
        if (asked or _format_of(path, first_lines[:_LINES_LOOKED_AT])) == "text":
            yield Document(fragments, path, None)
            return
        for number, line in enumerate(whole_lines(fragments), 1):
            if not _is_blank(line):
                field = "text" if self.field is None else self.field
                text = _text_of(line, field, f"{name_of(path)}: line {number}")
                yield Document([text], path, number)


def _is_stream(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


def _is_blank(line: str) -> bool:
    return not line.removeprefix("\ufeff").strip()


def _format_of(path: str, first_lines: list[str]) -> str:
    """Records below a heading, or below a line that was cut short, are still not a text."""
    records = sum(bool(_RECORD_START.match(line)) for line in first_lines)
    looks_like_json = _RECORD_START.match("".join(first_lines)) or 2 * records > len(first_lines)
    return "jsonl" if looks_like_json or _JSON_NAME.search(path) else "text"


def _text_of(line: str, field: str, place: str) -> str:
    advice = "JSON Lines has one on each line, and --format text scores a file as plain text"
    try:
        # Files that were joined with `cat` keep their byte-order marks.
        record = json.loads(line.removeprefix("\ufeff").rstrip())
    except (ValueError, RecursionError) as error:
        reason = str(error)
        if isinstance(error, json.JSONDecodeError):
            reason = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise ValueError(f"{place}: expected a JSON object ({reason}); {advice}") from error
    if not isinstance(record, dict):
        kind = _JSON_TYPES[type(record)]
        raise ValueError(f"{place}: expected a JSON object, got {kind}; {advice}")
    text = record.get(field)
    if not isinstance(text, str):
        found = _JSON_TYPES[type(text)] if field in record else "no such field"
        names = [*map(repr, record)] or ["none"]
        if len(names) > _FIELDS_SHOWN:
            names[_FIELDS_SHOWN:] = [f"and {len(names) - _FIELDS_SHOWN:,} more"]
        raise ValueError(
            f"{place}: expected a string in the field {field!r}, got {found}; "
            f"the fields, for --field, are {', '.join(names)}"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{place}: expected Unicode text in the field {field!r}, got half of a surrogate pair, "
            f"{text[error.start]!a}"
        ) from error
    return text
