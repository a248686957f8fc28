"""The declarations as the library reads them, with every name resolved to a number."""

from scripts.generate.common import all_ops, camel, option_structs, values_of
from src.ops.declarations.op import Family, Op
from src.ops.declarations.operands import Operand
from src.ops.declarations.options import Choice, Integer, Option, Options, Real, Seed


def files(families: list[Family]) -> dict[str, str]:
    ops = all_ops(families)
    enums = {f"src/ops/{f.enum_header}": _enums(f.ops) for f in families if f.enum_header}
    return {
        "src/ops/table.cc": _table(ops),
        "src/ops/table.h": _hooks(ops),
        "src/ops/role.h": _roles(ops),
    } | enums


def _initialiser(**members: object) -> str:
    """Leaves out the members that are None, which then keep their defaults."""
    given = (f".{name} = {value}" for name, value in members.items() if value is not None)
    return f"{{{', '.join(given)}}}"


def _list(items: list[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _option(field: Option) -> str:
    lowest: object = None
    highest: object = None
    excludes = choices = None
    if isinstance(field, Integer | Real):
        lowest, highest = field.lowest, field.highest
    if isinstance(field, Real):
        if field.positive:
            lowest = "OptionDecl::kSmallestPositive"
        if field.infinite:
            lowest, highest = "-OptionDecl::kInfinity", "OptionDecl::kInfinity"
        if field.nonzero or (field.infinite and not field.nan):
            excludes = f"OptionDecl::Excludes::{'kZero' if field.nonzero else 'kNan'}"
    if isinstance(field, Choice):
        choices = _list([f'"{value}"' for value in values_of(field.choices)])
    kind = "Integer" if isinstance(field, Seed) else type(field).__name__
    return _initialiser(
        name=f'"{field.name}"',
        kind=f"Kind::k{kind}",
        offset=f"offsetof(Struct, {field.name})",
        lowest=lowest,
        highest=highest,
        excludes=excludes,
        choices=choices,
        appended_in=field.appended_in,
    )


def _options(options: Options) -> str:
    struct = f"oar_{options.name}_options"
    fields = _list([_option(field) for field in options.fields])
    body = f"using Struct = {struct};\nreturn {{Struct {struct.upper()}_INIT, {fields}}};"
    return f"OptionsDecl {options.name}_options() {{\n{body}\n}}"


def _operand(op: Op, operand: Operand) -> str:
    # A gradient op need not take the input that it differentiates.
    source = operand.gradient_of
    takes_source = source and source.name in [input.name for input in op.inputs]
    return _initialiser(
        name=f'"{operand.name}"',
        extent=None if operand.extent == "Full" else f"Extent::k{operand.extent}",
        type=None if operand.type == "Same" else f"TypeRule::k{operand.type}",
        optional="true" if operand.optional else None,
        in_place="true" if operand.in_place else None,
        domain=None if operand.domain == "Any" else f"Domain::k{operand.domain}",
        role=f"Role::k{camel(operand.name)}",
        constant="true" if operand.constant else None,
        mask=op.place(operand.mask) if operand.mask else None,
        gradient_of=op.place(source) if source and takes_source else None,
        appended_in=operand.appended_in or None,
    )


def _link(forward: Op, operand: Operand) -> str:
    kind = "Upstream" if operand.upstream_of else "Gradient" if operand.gradient_of else "Saved"
    return (
        f"{{Link::k{kind}, {forward.place(operand.upstream_of or operand.gradient_of or operand)}}}"
    )


def _op(op: Op, ops: list[Op]) -> str:
    gradient = next((other for other in ops if other.forward is op), None)
    declaration = _initialiser(
        name=f'"{op.name}"',
        inputs=_list([_operand(op, operand) for operand in op.inputs]),
        outputs=_list([_operand(op, operand) for operand in op.outputs]),
        primary=op.primary or None,
        options=f"{op.options.name}_options()" if op.options else None,
        check=op.check or None,
        shape=op.shape or None,
        gradient=f'"{gradient.name}"' if gradient else None,
        forward=f'"{op.forward.name}"' if op.forward else None,
        links=_list([_link(op.forward, operand) for operand in op.operands])
        if op.forward
        else None,
        ulps=op.ulps,
    )
    return f"OpDecl {op.name}_op() {{ return {declaration}; }}"


def _table(ops: list[Op]) -> str:
    makers = ", ".join(f"{op.name}_op" for op in ops)
    return "\n\n".join(
        [
            '#include "ops/table.h"\n\n#include <oarlock/oarlock.h>',
            "namespace oar {\nnamespace {",
            "using Kind = OptionDecl::Kind;\nusing Link = GradientLink::Kind;",
            *map(_options, option_structs(ops)),
            *(_op(op, ops) for op in ops),
            f"constexpr std::array kMakers = {{{makers}}};",
            "}  // namespace",
            "std::vector<OpDecl> declared_ops() {\n"
            "std::vector<OpDecl> ops;\nops.reserve(kMakers.size());\n"
            "for (const auto make : kMakers) ops.push_back(make());\nreturn ops;\n}",
            "}  // namespace oar\n",
        ]
    )


def _hooks(ops: list[Op]) -> str:
    checks = [f"void {op.check}(const Arguments& arguments);" for op in ops if op.check]
    shapes = [
        f"void {op.shape}(const Signature& call, int operand, SymbolicShape& shape);"
        for op in ops
        if op.shape
    ]
    return "\n\n".join(
        [
            '#pragma once\n\n#include <vector>\n\n#include "ops/op.h"\n\nnamespace oar {',
            "// all_ops() calls this once.\nstd::vector<OpDecl> declared_ops();",
            "// The hand-written functions that the declarations name.\n"
            + "\n".join(dict.fromkeys(checks + shapes)),
            "}  // namespace oar\n",
        ]
    )


def _roles(ops: list[Op]) -> str:
    names = sorted({f"k{camel(operand.name)}" for op in ops for operand in op.operands})
    return f"""#pragma once

#include <cstdint>

namespace oar {{

// One for each name that an operand has, so that code which serves several ops can find it.
enum class Role : uint8_t {{ kNone, {", ".join(names)} }};

}}  // namespace oar
"""


def _enums(ops: list[Op]) -> str:
    namespaces: dict[str, list[str]] = {}
    for op in ops:
        if op.enum:
            namespace, struct = op.enum.split("::")
            numbers = _list([f"k{camel(operand.name)}" for operand in op.operands])
            namespaces.setdefault(namespace, []).append(
                f"// {op.name}\nstruct {struct} {{\nenum {numbers};\n}};"
            )
    parts = [
        "\n\n".join([f"namespace oar::{name} {{", *structs, f"}}  // namespace oar::{name}"])
        for name, structs in namespaces.items()
    ]
    return "\n\n".join(["// Operand numbers, for kernels.\n#pragma once", *parts]) + "\n"
