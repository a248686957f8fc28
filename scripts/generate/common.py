"""What the writers of each language have in common."""

import math
import re
import textwrap
from collections.abc import Iterable

from src.ops.declarations.op import Family, Op
from src.ops.declarations.operands import Operand
from src.ops.declarations.options import Choice, Choices, Integer, Option, Options, Real

WIDTH = 100


def all_ops(families: list[Family]) -> list[Op]:
    return [op for family in families for op in family.ops]


def fields_of(op: Op) -> list[Option]:
    return op.options.fields if op.options else []


def option_structs(ops: Iterable[Op]) -> list[Options]:
    """Returns each struct once."""
    structs: dict[str, Options] = {}
    for op in ops:
        if op.options and structs.setdefault(op.options.name, op.options) is not op.options:
            assert repr(structs[op.options.name]) == repr(op.options), f"{op.name}: options differ"
    return list(structs.values())


def choice_sets(ops: Iterable[Op]) -> list[Choices]:
    """Returns each set once."""
    fields = (field for op in ops for field in fields_of(op) if isinstance(field, Choice))
    return list({field.choices.name: field.choices for field in fields}.values())


def values_of(choices: Choices) -> dict[str, str]:
    return (values_of(choices.extends) if choices.extends else {}) | choices.values


def by_header(families: list[Family]) -> dict[str, list[Family]]:
    return {f.header: [g for g in families if g.header == f.header] for f in families}


def documented(op: Op, operands: list[Operand]) -> list[Operand]:
    """A gradient op does not repeat what its forward op says."""
    said = [(operand.name, operand.doc) for operand in op.forward.operands] if op.forward else []
    return [
        operand for operand in operands if operand.doc and (operand.name, operand.doc) not in said
    ]


def is_nan(default: float | str) -> bool:
    return isinstance(default, float) and math.isnan(default)


def range_of(field: Option) -> str:
    """Returns the values that an option takes, in words, unless it takes any finite one."""
    if not isinstance(field, Integer | Real):
        return ""
    if isinstance(field, Real):
        if field.positive:
            return "positive" if field.highest is None else f"in (0, {field.highest}]"
        if field.nonzero:
            return "not 0"
        if field.infinite:
            return "may be infinite or NaN" if field.nan else "may be infinite"
    if field.highest is not None:
        return f"in [{field.lowest}, {field.highest}]"
    return "" if field.lowest is None else f"{field.lowest} or more"


def joined(*parts: str) -> str:
    return "; ".join(part for part in parts if part)


def qualified(doc: str, *limits: str) -> str:
    """Returns an option's description, with its limits in brackets."""
    return f"{doc} ({joined(*limits)})" if doc and any(limits) else joined(doc, *limits)


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def paragraphs(text: str) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    """Returns the lines of a text, with an empty one between its paragraphs."""
    wrapper = textwrap.TextWrapper(width, first, rest, break_on_hyphens=False)
    lines = []
    for paragraph in paragraphs(text):
        # No-break spaces keep a shape or a range on one line.
        glued = re.sub(r"\[.*?\]", lambda found: found[0].replace(" ", "\xa0"), paragraph)
        lines += ["", *wrapper.wrap(glued)]
    return [line.replace("\xa0", " ") for line in lines[1:]]
