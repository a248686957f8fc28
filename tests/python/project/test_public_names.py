"""Nothing that has been released goes or changes, and nothing becomes public by accident.

Run as a program, this prints what public_names.txt should hold.
"""

import argparse
import ctypes
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import oarlock
from oarlock import _arguments

ROOT = Path(__file__).parents[3]
LISTED = ROOT / "tests" / "python" / "public_names.txt"


def c_declarations():
    """A parameter that is a tensor goes by its name alone."""
    for header in sorted(ROOT.glob("include/oarlock/*.h")):
        text = re.sub(r"/\*.*?\*/|\\\n", "", header.read_text(), flags=re.DOTALL)
        text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
        for macro in re.findall(r"#define OAR_(?!VERSION|API|PLUGIN_ABI_MINOR).*", text):
            yield " ".join(macro.split())
        # Up to a semicolon outside braces, or to the end of a function's body.
        code = " ".join(re.sub(r"#.*", "", text).split())
        for found in re.finditer(r"(?:[^{;]|(?<!\) )\{[^}]*\})+(?:;|\{.*?; \})", code):
            declaration = re.sub(r"\) \{.*", ");", found[0].strip())
            yield declaration.replace("( ", "(").replace("const oar_tensor* ", "")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def described(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    yield f"{name}: class({', '.join(base.__name__ for base in value.__bases__)})"
    if hasattr(value, "_fields"):
        yield f"{name}._fields = {value._fields}"
        return
    ours = [kind for kind in value.__mro__ if kind.__module__.startswith("oarlock")]
    for member in sorted({member for kind in ours for member in vars(kind)}):
        found = inspect.getattr_static(value, member)
        is_special = member.startswith("__") and inspect.isfunction(found)
        if (is_special and found.__module__.startswith("oarlock")) or not member.startswith("_"):
            yield from described(f"{name}.{member}", getattr(value, member))


def python_names(module=oarlock):
    modules = [m.name for m in pkgutil.iter_modules(getattr(module, "__path__", []))]
    modules = sorted(name for name in modules if not name.startswith("_"))
    visible = {name for name in vars(module) if not name.startswith("_")} - set(modules)
    for name in sorted(visible | set(module.__all__)):
        yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for name in modules:
        yield from python_names(importlib.import_module(f"{module.__name__}.{name}"))


def flags(command="oarlock", parser=None):
    for action in (parser or _arguments.parser(""))._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(f"{command} {name}", inner)
        else:
            yield " ".join([command, *action.option_strings, action.metavar or ""]).strip()


def public_names():
    return [*c_declarations(), *python_names(), *flags()]


def test_the_public_names_are_those_listed():
    listed, found = set(LISTED.read_text().splitlines()), set(public_names())
    assert sorted(listed - found) == [], "these were released, and have gone or changed"
    assert sorted(found - listed) == [], "these are new: make them private, or list them for good"


def test_the_library_has_every_listed_function():
    library = ctypes.CDLL(ROOT / "build" / "dev" / "src" / "liboarlock.so")
    names = re.findall(r"^OAR_API .*?(\w+)\(", LISTED.read_text(), re.MULTILINE)
    assert [name for name in names if not hasattr(library, name)] == ["oar_plugin_entry"]


if __name__ == "__main__":
    print(*public_names(), sep="\n")
