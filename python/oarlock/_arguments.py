"""The arguments of the `oarlock` command.

The API reference runs this file without a build, so it imports nothing of Oarlock's.
"""

import argparse

_DTYPES = ["float64", "float32", "float16", "bfloat16", "auto"]
_ABOUT_INFO = """Prints the version, the thread count, the devices with their instruction sets, and
the dtypes of each op. It says why a device is unavailable."""
_ABOUT_CHECK = """Runs each op in each float type on a few hundred seeded cases, and prints its
worst error as a fraction of its bound. Cases that a plug-in declines are counted apart, and a
kernel that declines them all fails. The exit status is 0 if everything passed, 1 if anything
failed, and 2 for an unknown name."""
_ABOUT_PERPLEXITY = """Scores documents with a causal language model. A text file is one document,
and so is each record of a JSON Lines file.

A file is JSON Lines if its name ends in .jsonl, .ndjson, .jsonlines or .json, before any .gz. So is
any other file or pipe that starts as a JSON object or an array of them does, or in which most of
the first five lines do. With --field, every file but a .txt has to be JSON Lines. Each line must
then be blank or an object, and a bad one stops the command with its number. Files are read through
for such mistakes before the model is loaded, and a pipe is checked as it is scored.

Only files are decompressed, so put zcat before a pipe. A byte-order mark is dropped, and CRLF and
CR become LF, but nothing else is normalised. Progress goes to stderr, and for a pipe only on a
terminal. A mistake gets one line there, and exit status 2."""


def parser(version: str) -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(
        "oarlock", description="Inspect and check Oarlock's kernels, or score a text with them."
    )
    whole.add_argument("--version", action="version", version=f"Oarlock {version}")
    commands = whole.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="show the devices, instruction sets, threads and ops")
    info.description = _ABOUT_INFO
    check = commands.add_parser("check", help="compare a device's results with the reference's")
    check.description = _ABOUT_CHECK
    check.add_argument("--device", metavar="NAME", default="cpu", help="default: cpu")
    check.add_argument("--provider", metavar="NAME", help="default: each of the device's")
    check.add_argument(
        "--op", metavar="NAME", action="append", help="may be repeated; default: every op"
    )
    check.add_argument(
        "--one-in", metavar="N", type=int, default=1, help="run one case in N, to save time"
    )
    score = commands.add_parser("perplexity", help="a causal language model's perplexity on texts")
    score.description = _ABOUT_PERPLEXITY
    _add_perplexity_arguments(score)
    return whole


def _add_perplexity_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    add("files", metavar="FILE", nargs="+", help="text or JSON Lines; .gz is gzip, and - is stdin")
    for flag, meaning in {
        "--context": "tokens in a window; default: the model's limit, at most 2048",
        "--stride": "tokens from one window to the next; default: half the context",
    }.items():
        add(flag, metavar="N", type=int, help=meaning)
    add("--encoding", metavar="NAME", help="such as cp1252; default: UTF-8, or UTF-16 with a BOM")
    add("--format", choices=["text", "jsonl"], help="default: by each file's name and first lines")
    add("--field", metavar="NAME", help="of a JSON Lines record; default: text")
    add("--device", metavar="NAME", default="cpu", help="as PyTorch names it; default: cpu")
    dtype_help = "auto is the checkpoint's; default: float32"
    add("--dtype", choices=_DTYPES, default="float32", help=dtype_help)
    add("--batch-size", metavar="N", type=int, default=1, help="windows at a time; default: 1")
    add("--per-document", action="store_true", help="print each document's line before the total")
    add("--json", action="store_true", help="print each line as a JSON object")
