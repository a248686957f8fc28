"""MkDocs calls these hooks. They add the generated pages, and lead the manual's links to them.

The manual is written for a reader of the repository, so its links are to files there. On the site,
a link to a part of the API leads to the reference, and a link to any other file to a copy of it.
"""

import functools
import posixpath
import re

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

from scripts.docs import command, headers, python
from scripts.docs.page import Page
from scripts.shell import ROOT

ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")
# The first alternative passes over code blocks.
LINK = re.compile(
    r"^```(?s:.*?)^```|\[(?P<text>[^\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)",
    re.MULTILINE,
)


@functools.cache
def _reference() -> dict[str, list[Page]]:
    sections = python.pages() | headers.pages()
    sections["Python"].append(command.page())
    return sections


def _reference_pages() -> list[Page]:
    return [page for pages in _reference().values() for page in pages]


def on_config(config: MkDocsConfig) -> None:
    (section,) = [item["API reference"] for item in config["nav"] if "API reference" in item]
    for title, pages in _reference().items():
        section.append({title: [f"reference/{page.name}.md" for page in pages]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    def add(uri: str, text: str) -> None:
        files.append(File.generated(config, uri, content=text))

    copies: set[str] = set()
    for file in files.documentation_pages():
        file.content_string = _relinked(file.content_string, "docs", copies)
    for name in ROOT_PAGES:
        add(name, _relinked((ROOT / name).read_text(), "", copies))
    for page in _reference_pages():
        add(f"reference/{page.name}.md", f"{_ranked(page.boost)}# {page.title}\n\n{page.text}")
    for path in sorted(copies):
        language = (ROOT / path).suffix.lstrip(".")
        code = f"````{language}\n{(ROOT / path).read_text()}````\n"
        add(f"source/{path}.md", f"{_ranked(0.1)}# {path}\n\n{code}")


def _ranked(boost: float) -> str:
    return f"---\nsearch:\n  boost: {boost}\n---\n\n"


def _relinked(text: str, folder: str, copies: set[str]) -> str:
    """`folder` holds the text in the repository. The files that need a copy join `copies`."""

    def replace(link: re.Match[str]) -> str:
        if not link["path"]:
            return link[0]
        path = posixpath.normpath(posixpath.join(folder, link["path"]))
        if path.startswith("docs/") or path in ROOT_PAGES:
            target = path.removeprefix("docs/") + (link["anchor"] or "")
        elif not (ROOT / path).is_file():
            raise PluginError(f"{link[0]}: expected a link to a file, got {path}")
        elif not (target := _in_reference(path, link["text"].strip("`"))):
            copies.add(path)
            target = f"source/{path}.md"
        return f"[{link['text']}]({target})"

    return LINK.sub(replace, text)


def _in_reference(path: str, name: str) -> str:
    for page in _reference_pages():
        if path in page.sources:
            anchor = page.sources[path].get(name)
            return f"reference/{page.name}.md" + (f"#{anchor}" if anchor else "")
    return ""
