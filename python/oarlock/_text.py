"""Reads a text file, a gzip file or standard input, for the command line."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import webencodings

_LONGEST_READ = 2**14  # bytes


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read_fragments(path: str, encoding: str | None) -> Iterator[str]:
    """The file's text, without a byte-order mark and with "\\n" for each line ending.

    A fragment is a line, or a part of one.
    """
    name, number = name_of(path), 1
    mark = "\ufeff" if encoding else ""  # webencodings drops it itself
    problem = f"is not {encoding or 'UTF-8 (or UTF-16 with a byte-order mark)'} text"
    advice = (
        "name its encoding with --encoding, such as cp1252 or utf-16-le; "
        "gzip is read only from a file whose name ends in .gz"
    )
    try:
        with _open(path) as file:
            # A line at a time, so that a decoding error comes at the line that has it.
            chunks = iter(lambda: file.readline(_LONGEST_READ), b"")
            for fragment in _split(_decode(chunks, encoding)):
                # Wider encodings are full of zero bytes, and those are valid UTF-8.
                if "\0" in fragment:
                    raise ValueError(
                        f"{name}: line {number} {problem}, as it holds NUL characters: {advice}"
                    )
                yield fragment.removeprefix(mark)
                number += fragment.endswith("\n")
                mark = ""
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name}: expected a whole gzip file: {error}") from error
    except OSError as error:
        raise ValueError(f"{name}: {error.strerror}") from error
    except LookupError as error:
        raise ValueError(f"--encoding: expected a text encoding, got {encoding!r}") from error
    except UnicodeError as error:
        raise ValueError(f"{name}: line {number} {problem}: {advice}") from error


def _open(path: str) -> AbstractContextManager[Any]:
    if path == "-":
        return nullcontext(sys.stdin.buffer)
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb")


def _decode(chunks: Iterator[bytes], encoding: str | None) -> Iterable[str]:
    if encoding is None:
        return webencodings.iter_decode(chunks, "utf-8", errors="strict")[0]
    # --encoding takes Python's names, many of which webencodings lacks or reads differently.
    "".encode(encoding)  # refuses the codecs that are not for text, such as hex
    return codecs.iterdecode(chunks, encoding)


def _split(pieces: Iterable[str]) -> Iterator[str]:
    """Not `str.splitlines`, which also splits at characters that a JSON string may hold."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in pieces:
        yield from io.StringIO(newlines.decode(piece))
    yield from io.StringIO(newlines.decode("", final=True))


def whole_lines(fragments: Iterable[str]) -> Iterator[str]:
    unfinished: list[str] = []
    for fragment in fragments:
        unfinished.append(fragment)
        if fragment.endswith("\n"):
            yield "".join(unfinished)
            unfinished = []
    if unfinished:
        yield "".join(unfinished)
