"""How `oarlock perplexity` reads its files."""

import codecs
import gzip
import io
import json
import os
import re
import sys

import pytest

from oarlock._documents import Corpus

TEXTS = ["Café oars\r\nrow", "", "a line\u2028separator\x85", "x" * 100000]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, name="data.jsonl", **options):
        data = data.encode() if isinstance(data, str) else data
        if name == "-":
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        else:
            (tmp_path / name).write_bytes(data)
        return ["".join(document.fragments) for document in Corpus([name], **options)]

    return read


SAVED = {
    "plain": LINES,
    "no last newline": LINES[:-1],
    "crlf": LINES.replace("\n", "\r\n"),
    "cr": LINES.replace("\n", "\r"),
    "blank lines": "\n \n" + LINES.replace("\n", "\n\t\n\n"),
    "bom": LINES.encode("utf-8-sig"),
    "joined with cat": "\ufeff" + LINES.replace("\n", "\n\ufeff"),
    "utf-16": LINES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + LINES.encode("utf-16-be"),
}


@pytest.mark.parametrize("name", ["data.jsonl", "data.txt", "part-0001", "-"])
@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_json_lines_under_any_name(read, data, name):
    assert read(data, name) == TEXTS


def test_gzip(read):
    assert read(gzip.compress(LINES.encode()) * 2, "DATA.GZ") == TEXTS * 2
    assert read(gzip.compress(b"\xef\xbb\xbfone\r\n\r\ntwo"), "book.txt.gz") == ["one\n\ntwo"]


@pytest.mark.parametrize(
    "text",
    [
        "\n\n  indented\n" + "line\n\n" * 9,
        "{\\rtf1 a text\n",
        '{"Hello," she said.} It was late.\nThe boat moved on.\n',
        "[Chapter 1]\n1984\n",
        'A record is written so:\n{"text": "oars"}\nand no other way.',
    ],
)
def test_a_text_is_kept_whole(read, text):
    assert read(text, "book.txt") == read(text, "-") == [text]


@pytest.mark.parametrize("text", ['"one"\n"two"\n', '["a", "b"]\n', 'id,body\n1,"oars"\n'])
def test_a_field_is_never_ignored(read, text):
    with pytest.raises(ValueError, match="line 1: expected a JSON object"):
        read(text, "data", field="body")
    with pytest.raises(ValueError, match="--field: expected none with --format text"):
        read(text, "data", field="body", format="text")


def test_format_overrides_the_guess(read):
    assert read(LINES, format="text") == [LINES]
    with pytest.raises(ValueError, match="line 1: expected a JSON object"):
        read("oars", "book.txt", format="jsonl")


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (LINES + '\n{"text": "oa', "a", "a: line 6: expected a JSON object (Unterminated string"),
        ('{"text": "oa\n', "-", "standard input: line 1: expected a JSON object"),
        ("# a heading\n" + LINES, "a", "a: line 1: expected a JSON object"),
        ("{'text': 'oars'}", "a", "--format text"),
        ('[{"text": "oars"}]', "a", "expected a JSON object, got an array"),
        (json.dumps([{"text": "oars"}], indent=2), "-", "line 1: expected a JSON object"),
        ('"oars"', "a.ndjson", "expected a JSON object, got a string"),
        ("[" * 9999, "a.jsonl", "line 1: expected a JSON object"),
        ('{"id": 1, "body": ""}', "a", "no such field; the fields, for --field, are 'id', 'body'"),
        ('{"text": null}', "a", "line 1: expected a string in the field 'text', got null"),
        ('{"text": ["oars"]}', "a", "got an array; the fields, for --field, are 'text'"),
        ('{"text": "\\ud83d"}', "a", "line 1: expected Unicode text in the field 'text'"),
        (b'{"text": "a"}\n{"text": "\xe9"}\n', "a", "a: line 2 is not UTF-8"),
        (gzip.compress(b"oars", mtime=0), "-", "name ends in .gz"),
        (gzip.compress(LINES.encode())[:-9], "a.gz", "a.gz: expected a whole gzip file"),
        (LINES, "a.gz", "a.gz: expected a whole gzip file"),
        ("\n", "-", "standard input is empty"),
    ],
    ids=lambda value: "",
)
def test_mistakes(read, data, name, message):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        read(data, name)
    assert "\n" not in str(caught.value)


def test_the_check_leaves_a_pipe_unread(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"oars")
    os.close(writing)
    book = tmp_path / "book.txt"
    book.write_text("the boat")
    corpus = Corpus([str(book), f"/dev/fd/{reading}"])
    assert (corpus.check(), Corpus([str(book)] * 2).check()) == (None, 16)
    assert ["".join(document.fragments) for document in corpus] == ["the boat", "oars"]
    os.close(reading)
    with pytest.raises(ValueError, match="expected - at most once"):
        Corpus(["-", "-"]).check()
