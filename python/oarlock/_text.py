"""Reads a text file for the command line."""

import codecs
import io
from pathlib import Path


def read_text(path: str, encoding: str | None) -> str:
    """The file's text, without a byte-order mark and with "\\n" for each line ending."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    if encoding is None:
        marked = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "UTF-16" if marked else "UTF-8"
    advice = "name its encoding with --encoding, such as cp1252 or utf-16-le"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"--encoding: expected a text encoding, got {encoding!r}") from error
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text: {advice}") from error
    if "\0" in text:  # wider encodings are full of zero bytes, and those are valid UTF-8
        raise ValueError(f"{path} is not {encoding} text, as it holds NUL characters: {advice}")
    if not text or text.isspace():
        raise ValueError(f"{path} is empty")
    return text
