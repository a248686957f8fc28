"""The C++ headers: typed options, and an inline function for each C entry point."""

from scripts.generate import c
from scripts.generate.common import (
    WIDTH,
    all_ops,
    by_header,
    camel,
    choice_sets,
    fields_of,
    is_nan,
    paragraphs,
    values_of,
    wrapped,
)
from src.ops.declarations.op import Family, Op
from src.ops.declarations.operands import Operand
from src.ops.declarations.options import Choice, Choices, Flag, Integer, Option, Real

NAN = "std::numeric_limits<double>::quiet_NaN()"
OPTIONS_DOC = """Options of the C++ API. <oarlock/{name}.h> explains the fields. Later releases only
append to these structs."""
OPS_DOC = """The ops of <oarlock/{name}.h>, which describes their tensors. <oarlock/oarlock.hpp>
includes this, and gives the rules for every call."""


def files(families: list[Family]) -> dict[str, str]:
    ops = all_ops(families)
    # An options struct also holds the optional inputs of the first op that takes it.
    owners: dict[str, Op] = {}
    for op in ops:
        if op.options:
            owners.setdefault(_options_name(op), op)

    headers = {}
    for name in dict.fromkeys(map(_options_header, owners.values())):
        members = [op for op in owners.values() if _options_header(op) == name]
        headers[name] = _structs_header(name, members, choice_sets(ops))
    for name, group in by_header(families).items():
        headers[name] = _ops_header(name, group, owners)
    return {f"include/oarlock/{name}.hpp": text for name, text in headers.items()}


def _structs_header(name: str, ops: list[Op], sets: list[Choices]) -> str:
    parts = [_options_struct(op) for op in ops]
    parts += [_outputs_struct(op) for op in ops if op.cpp_outputs]
    parts += ["namespace detail {", "\n".join(map(_to_c, ops)), "}  // namespace detail"]
    if name != "options":
        return _header(name, OPTIONS_DOC, "#include <oarlock/options.hpp>", parts)
    enums = "\n".join(_enum(choices, sets) for choices in sets if not choices.extends)
    includes = "#include <oarlock/types.hpp>\n\n#include <limits>"
    return _header(name, OPTIONS_DOC, includes, [enums, *parts])


def _ops_header(name: str, families: list[Family], owners: dict[str, Op]) -> str:
    parts = []
    for family in families:
        functions = [_function(op, owners.get(_options_name(op))) for op in family.ops]
        parts += [_comment(f"---- {paragraphs(family.doc)[0]}"), "\n".join(functions)]
    needed = sorted({"options", *(_options_header(op) for op in all_ops(families) if op.options)})
    includes = "\n".join(f"#include <oarlock/{header}.hpp>" for header in needed)
    return _header(name, OPS_DOC, includes, parts)


def _comment(text: str) -> str:
    return "\n".join(wrapped(text, WIDTH, "// ", "// "))


def _header(name: str, doc: str, includes: str, parts: list[str]) -> str:
    guard = f"OARLOCK_{name.upper()}_HPP_"
    doc = doc.format(name=name)
    start = [f"{_comment(doc)}\n#ifndef {guard}\n#define {guard}", includes, "namespace oarlock {"]
    return "\n\n".join([*start, *parts, "}  // namespace oarlock", f"#endif  // {guard}\n"])


def _options_header(op: Op) -> str:
    assert op.options
    return op.options.header


def _options_name(op: Op) -> str:
    return op.cpp_options or (f"{camel(op.options.name)}Options" if op.options else "")


def _enum(choices: Choices, sets: list[Choices]) -> str:
    values = [
        f"k{enumerator} = {c.constant(part, value)},{f'  // {part.doc}' if part.doc else ''}\n"
        for part in sets
        if choices in (part, part.extends)
        for value, enumerator in part.values.items()
    ]
    return f"enum class {choices.name} : int64_t {{\n{''.join(values)}}};"


def _field(field: Option) -> str:
    if isinstance(field, Choice):
        kind = (field.choices.extends or field.choices).name
        return f"{kind} {field.name} = {kind}::k{values_of(field.choices)[field.default]};"
    note = f"  // {c.absence(field)}" if c.absence(field) else ""
    if isinstance(field, Real):
        default = NAN if is_nan(field.default) else field.default
        return f"double {field.name} = {default};{note}"
    assert isinstance(field, Integer | Flag)
    kind = "bool" if isinstance(field, Flag) else "int64_t"
    return f"{kind} {field.name} = {str(field.default).lower()};{note}"


def _held_inputs(op: Op) -> dict[str, str]:
    """Returns the member of the options struct for each of its op's optional inputs."""
    taken = [field.name for field in fields_of(op)]
    return {o.name: o.name + "_tensor" * (o.name in taken) for o in op.inputs if o.optional}


def _options_struct(op: Op) -> str:
    # What was appended comes last, in the order in which it came, so that no initialiser that a
    # program has written changes meaning.
    held = _held_inputs(op)
    members = [_field(field) for field in fields_of(op) if field.appended_in is None]
    for version in sorted({*op.versions, *(field.appended_in or 0 for field in fields_of(op))}):
        inputs = [o for o in op.inputs if o.name in held and o.appended_in == version]
        members += [f"ConstTensor {held[operand.name]} = {{}};" for operand in inputs]
        members += [_field(field) for field in fields_of(op) if field.appended_in == version]
    return "\n".join([f"struct {_options_name(op)} {{", *members, "};"])


def _outputs_struct(op: Op) -> str:
    doc = f"// What {op.name} can make in the same pass as `{op.outputs[0].name}`."
    members = [f"Tensor {output.name} = {{}};" for output in op.outputs[1:]]
    return "\n".join([doc, f"struct {camel(op.name)}Outputs {{", *members, "};"])


def _to_c(op: Op) -> str:
    assert op.options
    struct = f"oar_{op.options.name}_options"
    values = [
        f"static_cast<int64_t>(o.{field.name})"
        if isinstance(field, Choice | Flag)
        else f"o.{field.name}"
        for field in op.options.fields
    ]
    body = f"return {{sizeof({struct}), {', '.join(values)}}};"
    return f"inline {struct} to_c(const {_options_name(op)}& o) {{ {body} }}"


def _function(op: Op, owner: Op | None) -> str:
    """Takes the required inputs, the results, the options, and then what those do not hold."""

    def parameter(operand: Operand) -> str:
        return f"const {'ConstTensor' if operand in op.inputs else 'Tensor'}& {operand.name}"

    held = _held_inputs(owner) if owner else {}
    members = {name: f"options.{member}" for name, member in held.items()}
    if op.cpp_outputs:
        members |= {output.name: f"outputs.{output.name}" for output in op.outputs[1:]}
    required = [op.inputs[0], *(operand for operand in op.inputs[1:] if not operand.optional)]
    leading = [o for o in required + op.outputs[: op.results] if o.name not in members]
    trailing = [o for o in op.operands if o not in leading and o.name not in members]

    parameters = ["Context& context", *map(parameter, leading)]
    arguments = [members.get(operand.name, operand.name) for operand in op.operands]
    if owner:
        parameters.append(f"const {_options_name(op)}& options = {{}}")
        arguments.append("detail::to_c(options)")
    parameters += [f"{parameter(operand)} = {{}}" for operand in trailing]
    if op.cpp_outputs:
        parameters.append(f"const {camel(op.name)}Outputs& outputs = {{}}")
    doc = "" if op.forward else f"\n{_comment(f'Computes {paragraphs(op.doc)[0]}')}\n"
    body = f"detail::call(context, {c.function_name(op, op.versions[-1])}, {', '.join(arguments)});"
    return f"{doc}inline void {op.name}({', '.join(parameters)}) {{\n  {body}\n}}"
