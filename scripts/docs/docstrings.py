"""Prepares the docstrings for mkdocstrings, which reads them through Griffe."""

import re
from typing import Any

import griffe

from scripts.docs.page import markdown

# A list of arguments under a title of its own, such as "Beyond PyTorch's arguments:".
OWN_TITLE = re.compile(r"^(\w+ .*:)(?=\n    \w+: )", re.MULTILINE)


class PlainDocstrings(griffe.Extension):
    """Our docstrings are written for `help()`, and are not Markdown."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = OWN_TITLE.sub(r"Args: \1", markdown(obj.docstring.value))

    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        """Names the base in full, since it often has the class's own name."""
        for base in cls.bases:
            if cls.docstring and isinstance(base, griffe.Expr):
                cls.docstring.value += f"\n\nIt is a subclass of `{base.canonical_path}`."
