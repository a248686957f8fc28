"""The reference's pages for C and C++: each public header's declarations, under their comments.

This is no parser of C++. It relies on the layout that clang-format gives the headers.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from scripts.docs.page import Page, markdown
from scripts.docs.python import definition
from scripts.shell import ROOT

NOT_API = re.compile(
    r"""^(/\*|//)\ (Generated\ by|NOLINT).*\n
    | ^\#ifdef\ __cplusplus\n.*\n\#endif\n
    | ^\#(include|ifndef|endif).*\n | ^\#define\ OARLOCK_\w+_\n
    | ^(//.*\n)*namespace\ (oarlock::)?detail\ \{\n(?s:.*?)^\}\ \ //\ namespace.*\n
    | ^(namespace\ |\}\ \ //\ namespace).*\n
    | ^\n?\ (private|protected):\n(?s:.*?)(?=^\};|^\ public:)
    | \ \ //\ NOLINT.* | ^OAR_API\  | ^(static\ )?inline\ """,
    re.MULTILINE | re.VERBOSE,
)
CONDITIONAL = re.compile(r"^(/\*.*\n( \*.*\n)*)?#if (?s:.*?)^#endif\n", re.MULTILINE)
COMMENT_OR_STRING = r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\])*"'
# A comment, or a declaration. Only the first line of one, and a closing brace, are not indented.
PIECE = re.compile(
    r"^(?P<comment>/\*(?s:.*?)\*/\n|(?://.*\n)+)|^(?:template .*\n)?\S.*\n(?:\n?[ }].*\n)*",
    re.MULTILINE,
)
NAME = re.compile(
    r"#define (\w+)|\(\*(\w+)\)|(?:struct|class|enum|using) (?:class )?(\w+)|(\w+)(?:\(| =|;|,)"
)


@dataclass
class Entry:
    comment: str
    code: str = ""
    names: tuple[str, ...] = ()


def pages() -> dict[str, list[Page]]:
    """Returns the pages of each section, with the header that includes the others first."""
    paths = sorted((ROOT / "include" / "oarlock").iterdir(), key=lambda p: (p.stem != "oarlock", p))
    return {
        title: [_page(path) for path in paths if path.suffix == suffix]
        for title, suffix in {"C": ".h", "C++": ".hpp"}.items()
    }


def _page(path: Path) -> Page:
    language = "c" if path.suffix == ".h" else "cpp"
    text = f"```{language}\n#include <oarlock/{path.name}>\n```\n\n"
    for entry in entries(path.read_text()):
        if entry.names:
            text += f"### {', '.join(f'`{name}`' for name in entry.names)}\n\n"
            text += f"```{language}\n{entry.code}```\n\n"
        text += f"{_prose(entry.comment)}\n\n"
        if entry.names and not entry.names[0].endswith("_grad"):
            text += definition(entry.names[0].removeprefix("oar_"))
    # Most readers who search for an op call it from Python.
    return Page(path.name, path.name, text, {path.relative_to(ROOT).as_posix(): {}}, boost=0.2)


def entries(header: str) -> list[Entry]:
    """Declarations with no comment or empty line between them are one entry."""
    text = _without_bodies(NOT_API.sub("", CONDITIONAL.sub("", header)))
    found: list[Entry] = []
    end = -1
    for piece in PIECE.finditer(text):
        if piece["comment"]:
            found.append(Entry(piece[0]))
        else:
            code = re.sub(rf"^template .*|{COMMENT_OR_STRING}", "", piece[0])
            name = next(group for match in NAME.findall(code) for group in match if group)
            if piece.start() != end and not name.endswith("_INIT"):
                found.append(Entry(""))
            found[-1].code += _parameter_on_each_line(piece[0])
            if not name.endswith("_INIT") and name not in found[-1].names:
                found[-1].names += (name,)
        end = piece.end()
    return found


def _without_bodies(text: str) -> str:
    """Turns each function's definition into a declaration."""
    kept, depth = "", 0  # of the braces inside a body
    for token in re.split(f"({COMMENT_OR_STRING}|[{{}}])", text):
        if depth:
            depth += (token == "{") - (token == "}")
        elif token == "{" and re.search(r"\)( const)?( noexcept)? $", kept[-20:]):
            # A constructor's list of initialisers goes too.
            kept, depth = re.sub(r"\)\s+: [^;]*$", ")", kept.rstrip()) + ";", 1
        else:
            kept += token
    return kept


def _parameter_on_each_line(code: str) -> str:
    """Lays out a function that takes several lines. It leaves any other declaration as it is."""
    function = re.fullmatch(r"([^(){}\n]+)\(\s*([^()]*\n[^()]*)\);\n", code)
    if not function:
        return code
    parameters = re.split(r",\s+", function[2])
    return f"{function[1]}(\n    " + ",\n    ".join(parameters) + ");\n"


def _prose(comment: str) -> str:
    text = re.sub(r"^(/\*| \*(?!/)|//) ?| ?\*/$", "", comment, flags=re.MULTILINE)
    text = markdown(text)
    if text.startswith("---- "):
        title, _, text = text.partition("\n\n")
        text = f"## {' '.join(title.split()).strip('-. ')}\n\n{text}"
    # The generated headers describe an op's tensors in two columns.
    text = re.sub(r"^(\w+)  +", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"\n +", " ", text).replace("`: optional:", "` (optional):")
