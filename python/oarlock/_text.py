"""Reads a text file for the command line."""

from pathlib import Path

import webencodings


def read_text(path: str, encoding: str | None) -> str:
    """The file's text, without a byte-order mark and with "\\n" for each line ending."""
    problem = f"{path} is not {encoding or 'UTF-8 (or UTF-16 with a byte-order mark)'} text"
    advice = "name its encoding with --encoding, such as cp1252 or utf-16-le"
    try:
        # --encoding takes Python's names, many of which webencodings lacks or reads differently.
        if encoding is not None:
            text = Path(path).read_text(encoding).removeprefix("\ufeff")
        else:
            text, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from error
    except LookupError as error:
        raise ValueError(f"--encoding: expected a text encoding, got {encoding!r}") from error
    except UnicodeError as error:
        raise ValueError(f"{problem}: {advice}") from error
    if "\0" in text:  # wider encodings are full of zero bytes, and those are valid UTF-8
        raise ValueError(f"{problem}, as it holds NUL characters: {advice}")
    if not text or text.isspace():
        raise ValueError(f"{path} is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")
