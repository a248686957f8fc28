"""The C headers, and the entry points that they declare."""

from scripts.generate.common import (
    WIDTH,
    all_ops,
    by_header,
    choice_sets,
    documented,
    is_nan,
    option_structs,
    qualified,
    range_of,
    values_of,
    wrapped,
)
from src.ops.declarations.op import Family, Op
from src.ops.declarations.operands import Operand
from src.ops.declarations.options import (
    Choice,
    Choices,
    Flag,
    Integer,
    Option,
    OptionalInteger,
    OptionalReal,
    Options,
    Real,
)

COMMENT_WIDTH = WIDTH - len("/*  */")

OPTIONS_DOC = """The options of each op. Start from the struct's _INIT macro, which holds the
defaults, or pass NULL for all of them. An op and its _grad op take the same options. Unless its
comment says otherwise, a number is finite in float32.

Later releases only append fields, and `struct_size` tells which ones a caller knows. Every field is
8 bytes wide, so that no struct has padding for a later field to hide in."""
OPS_DOC = """<oarlock/oarlock.h> includes this and gives the rules for a call. The manual's API
reference defines the ops."""


def files(families: list[Family]) -> dict[str, str]:
    ops = all_ops(families)
    structs = option_structs(ops)
    headers = {}
    for name in dict.fromkeys(struct.header for struct in structs):
        parts = [_struct(struct) for struct in structs if struct.header == name]
        if name == "options":
            includes = ["math.h", "stddef.h", "stdint.h"]
            headers[name] = _header(
                name, OPTIONS_DOC, includes, [*map(_enum, choice_sets(ops)), *parts]
            )
        else:
            doc = "Further option structs. <oarlock/options.h> gives the rules for them."
            headers[name] = _header(name, doc, ["oarlock/options.h"], parts)
    for name, members in by_header(families).items():
        headers[name] = _ops_header(name, members)
    entry_points = [
        '// The C entry point of each op.\n#include "api/call.h"',
        "using oar::api::call;",
        *(_entry_point(op, version) for op in ops for version in op.versions),
    ]
    return {f"include/oarlock/{name}.h": text for name, text in headers.items()} | {
        "src/api/ops.cc": "\n\n".join(entry_points) + "\n"
    }


def constant(choices: Choices, value: str) -> str:
    return f"{choices.prefix}_{values_of(choices)[value].upper()}"


def function_name(op: Op, version: int) -> str:
    """A C function can never gain parameters, so operands that come later bring a new one."""
    return f"oar_{op.name}" + (f"_v{op.versions.index(version) + 1}" if version else "")


def _operands(op: Op, version: int) -> list[Operand]:
    return [operand for operand in op.operands if operand.appended_in <= version]


def _comment(lines: list[str]) -> str:
    return "/* " + "\n".join(f" * {line}".rstrip() for line in lines)[3:] + " */"


def _header(name: str, doc: str, includes: list[str], parts: list[str]) -> str:
    guard = f"OARLOCK_{name.upper()}_H_"
    return "\n\n".join(
        [
            f"{_comment(wrapped(doc, COMMENT_WIDTH))}\n#ifndef {guard}\n#define {guard}",
            "/* NOLINTBEGIN(modernize-*): this header is C. */",
            "\n".join(f"#include <{include}>" for include in includes),
            *parts,
            "/* NOLINTEND(modernize-*) */",
            f"#endif /* {guard} */\n",
        ]
    )


def _enum(choices: Choices) -> str:
    numbered = enumerate(values_of(choices))
    values = [
        f"{constant(choices, value)} = {i}" for i, value in numbered if value in choices.values
    ]
    return (f"/* {choices.doc} */\n" if choices.doc else "") + f"enum {{ {', '.join(values)} }};"


def _default(field: Option) -> str:
    if isinstance(field, Choice):
        return constant(field.choices, field.default)
    if isinstance(field, Real):
        return "NAN" if is_nan(field.default) else str(field.default)
    assert isinstance(field, Integer | Flag)
    return str(int(field.default))


def absence(field: Option) -> str:
    """Returns how C and C++ leave an option out, if they can."""
    if not isinstance(field, OptionalInteger | OptionalReal):
        return ""
    return f"{'NaN' if is_nan(field.default) else int(field.default)}: {field.absent}"


def _field(field: Option) -> str:
    doc = qualified(field.doc, range_of(field), absence(field))
    if isinstance(field, Choice):
        doc = f"{field.choices.prefix}_*" + (f": {doc}" if doc else "")
    elif isinstance(field, Flag):
        doc = f"1: {doc}" if doc else "0 or 1"
    line = f"{'double' if isinstance(field, Real) else 'int64_t'} {field.name};"
    if len(doc) > 64:  # too long to stand beside the field
        return f"{_comment(wrapped(doc, COMMENT_WIDTH - 2))}\n{line}".replace("\n", "\n  ")
    return f"{line} /* {doc} */" if doc else line


def _struct(options: Options) -> str:
    name = f"oar_{options.name}_options"
    fields = "".join(f"  {_field(field)}\n" for field in options.fields)
    defaults = ", ".join(map(_default, options.fields))
    return (
        (f"/* {options.doc} */\n" if options.doc else "")
        + f"typedef struct {name} {{\n  size_t struct_size;\n{fields}}} {name};\n\n"
        + f"#define {name.upper()}_INIT {{ sizeof({name}), {defaults} }}"
    )


def _signature(op: Op, version: int) -> str:
    parameters = ["const oar_context* context"]
    parameters += [f"const oar_tensor* {operand.name}" for operand in _operands(op, version)]
    if op.options:
        parameters.append(f"const oar_{op.options.name}_options* options")
    return f"oar_status {function_name(op, version)}({', '.join(parameters)})"


def _declaration(op: Op, version: int) -> str:
    doc = f"As oar_{op.name}, with further tensors." if version else f"Computes {op.doc}"
    lines = wrapped(doc, COMMENT_WIDTH)
    operands = [operand for operand in op.operands if operand.appended_in == version]
    described = documented(op, operands)
    notes = []
    for operand in described:
        column = max(len(other.name) for other in described) + 2
        doc = "optional: " * operand.optional + operand.doc
        notes += wrapped(doc, COMMENT_WIDTH, operand.name.ljust(column), " " * column)
    if names := [o.name for o in operands if o.optional and o not in described]:
        word = "Also optional" if any(o.optional for o in described) else "Optional"
        notes += [""] * bool(notes) + wrapped(f"{word}: {', '.join(names)}.", COMMENT_WIDTH)
    lines += ["", *notes] if described or (len(lines) > 1 and notes) else notes
    return "\n" * (op.forward is None) + f"{_comment(lines)}\nOAR_API {_signature(op, version)};"


def _ops_header(name: str, families: list[Family]) -> str:
    parts = ['#ifdef __cplusplus\nextern "C" {\n#endif']
    for family in families:
        parts += [_comment(wrapped(f"---- {family.doc}", COMMENT_WIDTH)), family.c_constants]
        parts.append("\n".join(_declaration(op, v) for op in family.ops for v in op.versions))
    parts.append("#ifdef __cplusplus\n}\n#endif")
    includes = {struct.header for struct in option_structs(all_ops(families))} | {"types"}
    return _header(name, OPS_DOC, [f"oarlock/{header}.h" for header in sorted(includes)], parts)


def _entry_point(op: Op, version: int) -> str:
    operands = ", ".join(o.name if o in _operands(op, version) else "nullptr" for o in op.operands)
    options = ", options" if op.options else ""
    body = f'return call<"{op.name}">(context, {{{operands}}}{options});'
    return f"{_signature(op, version)} {{\n  {body}\n}}"
