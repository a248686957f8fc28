"""The package's modules import each other one way only."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[3] / "python"
MODULES = {
    ".".join(path.relative_to(SOURCES).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SOURCES / "oarlock").rglob("*.py")
}


def imported_by(node):
    """Imports inside functions count too. Those for type checkers alone do not."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            name = f"{node.module}.{alias.name}"
            if name != "oarlock._core":  # the compiled module, which has no file here
                yield name if name in MODULES else node.module
    for child in ast.iter_child_nodes(node):
        yield from imported_by(child)


def by_module(name):
    return name


def by_subpackage(name):
    return ".".join(name.split(".")[:2])


@pytest.mark.parametrize("group_of", [by_module, by_subpackage])
def test_there_is_no_import_cycle(group_of):
    imports = {group_of(name): set() for name in MODULES}
    for name, path in MODULES.items():
        found = set(imported_by(ast.parse(path.read_text()))) & MODULES.keys()
        imports[group_of(name)] |= set(map(group_of, found)) - {group_of(name)}
    assert imports[group_of("oarlock.onnx_backend._backend")] >= {"oarlock.graph"}
    graphlib.TopologicalSorter(imports).prepare()  # raises CycleError, which names the modules
