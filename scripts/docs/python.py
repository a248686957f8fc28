"""The reference's pages for Python. They list the names, and mkdocstrings fills those in."""

from collections.abc import Iterable
from pathlib import Path

import griffe

from scripts.docs.page import Page
from scripts.generate.common import all_ops, choice_sets, values_of
from scripts.shell import ROOT
from src.ops.declarations import FAMILIES
from src.ops.declarations.op import Family

FRAMEWORKS = ("torch", "paddle")
NAMESPACES = (*FRAMEWORKS, "transformers", "graph", "onnx_backend")
TITLES = {"cross_entropy": "Cross-entropy", "ctc": "CTC", "head": "The head"}
OPS = {op.name for op in all_ops(FAMILIES)}
# The core has these ops under other names than Paddle does.
CORE_NAMES = {
    "paddle.log_sigmoid": "logsigmoid",
    "paddle.multi_label_soft_margin_loss": "multilabel_soft_margin_loss",
    "paddle.smooth_l1_loss": "huber_loss",
    "paddle.thresholded_relu": "threshold",
}

Member = griffe.Object | griffe.Alias


def pages() -> dict[str, list[Page]]:
    """Returns the pages of each section."""
    package = griffe.load("oarlock", search_paths=[ROOT / "python"], allow_inspection=False)
    families = [_family(package, family) for family in FAMILIES]
    rest = [member for member in _public(package) if member.name not in OPS]
    core = _page("oarlock", "oarlock", package, rest, _overview(families))
    modules = [package[name] for name in NAMESPACES]
    others = [_page(module.path, module.path, module, _public(module)) for module in modules]
    return {"Python": [core, *others], "Ops": families}


def definition(op: str) -> str:
    """Returns a paragraph that leads from another API to an op's entry, if it has one."""
    return f"See [`oarlock.{op}`][] for its edge cases and error bound.\n\n" if op in OPS else ""


def _overview(families: list[Page]) -> str:
    text = "The ops are on these pages:\n\n"
    text += "".join(f"- [{page.title}]({page.name}.md)\n" for page in families)
    text += "\nAn option of one of these types takes one of these strings:\n\n"
    for choices in choice_sets(all_ops(FAMILIES)):
        values = ", ".join(f'`"{value}"`' for value in values_of(choices))
        text += f"- `{choices.name}`: {values}\n"
    return text


def _public(module: Member) -> list[Member]:
    """Returns the functions first, and then the classes."""
    members = [module[str(name)] for name in module.exports or ()]
    return sorted(members, key=lambda member: (member.is_class, member.name))


def _family(package: Member, family: Family) -> Page:
    title = TITLES.get(family.name, family.name.replace("_", " ").capitalize())
    ops = [package[op.name] for op in family.ops]
    note = "The [conventions](../ops.md) hold too. [Accuracy](../accuracy.md) explains the bounds."
    page = _page(family.name, title, package[f"_ops.{family.name}"], ops, note)
    page.boost = 0.5  # below the frameworks' functions, which link to these entries
    return page


def _page(name: str, title: str, module: Member, members: Iterable[Member], note: str = "") -> Page:
    only_its_docstring = "{members: false, show_root_heading: false, show_root_toc_entry: false}"
    page = Page(name, title, f"::: {module.path}\n    options: {only_its_docstring}\n\n{note}\n\n")
    page.sources[_source(module)] = {}
    for member in members:
        page.text += f"::: {member.path}\n\n"
        if module.name in FRAMEWORKS:
            page.text += definition(CORE_NAMES.get(f"{module.name}.{member.name}", member.name))
        page.sources.setdefault(_source(member), {})[member.name] = member.path
    return page


def _source(member: Member) -> str:
    assert isinstance(member.filepath, Path)
    return member.filepath.relative_to(ROOT).as_posix()
