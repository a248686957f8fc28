"""A page of the API reference, and the conversion of plain text to its Markdown."""

import re
from dataclasses import dataclass, field

from scripts.shell import ROOT


@dataclass
class Page:
    name: str  # of its file in the site's folder `reference`, without .md
    title: str
    text: str
    # A link to one of these source files leads to this page. If the link's text is one of the
    # file's names, it leads to that name's anchor.
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    boost: float = 1  # multiplies its rank in a search


def markdown(text: str) -> str:
    """Converts a docstring or a comment, in which only backticks and lists are Markdown already."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = map(_prose, parts[::2])
    return "".join(parts)


def _prose(text: str) -> str:
    # In a formula or a shape, these characters would start emphasis or a link.
    text = re.sub(r"[*\[]|(?<!\w)_", r"\\\g<0>", text)
    text = re.sub(r"<oarlock/(\w+\.h(?:pp)?)>", r"[`\1`](\1.md)", text)
    text = re.sub(r"docs/([\w-]+\.md)", _link_to_page, text)
    return text.replace("<", "&lt;").replace("Error bound:", "**Error bound:**")


def _link_to_page(path: re.Match[str]) -> str:
    title = (ROOT / path[0]).read_text().partition("\n")[0].removeprefix("# ")
    return f"[“{title}”](../{path[1]})"
