"""The functions of the `oarlock` package: a module in oarlock/_ops for each family."""

from dataclasses import dataclass

from scripts.generate.common import (
    WIDTH,
    all_ops,
    choice_sets,
    documented,
    fields_of,
    joined,
    qualified,
    range_of,
    values_of,
    wrapped,
)
from src.ops.declarations.op import Family, Op
from src.ops.declarations.operands import Operand
from src.ops.declarations.options import (
    Choice,
    Flag,
    Integer,
    Option,
    OptionalInteger,
    OptionalReal,
    Real,
    Seed,
)

IMPORTS = """
from collections.abc import Collection
from typing import NamedTuple

from oarlock._runtime.call import (
    ArrayLike, Name, Options, Out, Result, call, call_for_gradients, call_for_tuple, seed_for,
    split_number, split_seed
)"""
FLAGS_DOC = """With `return_` flags, it returns a tuple of {first} and then what they ask for, in
order."""
FROZEN_DOC = "the names of the inputs whose gradient is not wanted; it is None, and costs nothing"


@dataclass
class Parameter:
    name: str
    annotation: str
    default: str = ""  # empty if it is required
    doc: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.annotation}" + (f" = {self.default}" if self.default else "")


def files(families: list[Family]) -> dict[str, str]:
    sets = choice_sets(all_ops(families))
    aliases = [f"{choices.name}: TypeAlias = Literal{list(values_of(choices))}" for choices in sets]
    doc = '"""The core functions, and the values that their choices take."""'
    modules = {"__init__": "\n".join([doc, "from typing import Literal, TypeAlias", *aliases])}
    for family in families:
        imports = f"{IMPORTS}\nfrom oarlock._ops import {', '.join(c.name for c in sets)}\n"
        tuples = [_named_tuple(op) for op in family.ops if op.named_tuple]
        doc = _docstring(wrapped(_prose(family.doc, family.notes), WIDTH - len('"""')), "")
        functions = [_function(op, family) for op in family.ops]
        modules[family.name] = "\n".join([doc, imports, *tuples, *functions])
    return {f"python/oarlock/_ops/{name}.py": text for name, text in modules.items()}


def _prose(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _docstring(lines: list[str], indent: str) -> str:
    end = f"\n{indent}" if len(lines) > 1 else ""
    return f'{indent}"""' + f"\n{indent}".join(lines) + f'{end}"""'


def _tuple_size(op: Op) -> int:
    return op.results + op.on_request


def _named_tuple(op: Op) -> str:
    members = "".join(f"    {output.name}: Result\n" for output in op.outputs[: _tuple_size(op)])
    return f'class {op.named_tuple}(NamedTuple):\n    """What `{op.name}` returns."""\n\n{members}'


def _input(op: Op, operand: Operand) -> Parameter:
    takes_number = operand.upstream_of and operand.extent in ("Loss", "PerRow")
    annotation = "ArrayLike" + " | float" * bool(takes_number) + " | None" * operand.optional
    doc = operand.doc if documented(op, [operand]) else ""
    if takes_number and operand.extent == "Loss" and doc:
        doc += "; a number will do for a reduced one"
    is_required = not operand.optional or operand is op.inputs[0]
    return Parameter(operand.name, annotation, "" if is_required else "None", doc)


def _option(op: Op, field: Option) -> Parameter:
    doc = qualified(field.doc, range_of(field))
    is_input = field.name in [operand.name for operand in op.inputs]
    if isinstance(field, Seed):
        annotation, default = "ArrayLike | " * is_input + "int | None", "None"
        doc += ", as an integer or an array of one int64" * is_input
        doc = joined(doc, "by default it is drawn from Python's `random`")
    elif is_input:
        annotation, default = "ArrayLike | float | None", "None"
        doc = f"{field.doc}, as a number or a one-element array"
    elif isinstance(field, Integer) and field.required:
        annotation, default = "int", ""
    elif isinstance(field, OptionalInteger):
        annotation, default = "int | None", "None"
    elif isinstance(field, OptionalReal):
        annotation, default = "float | None", "None"
    elif isinstance(field, Choice):
        annotation, default = field.choices.name, repr(field.default)
    else:
        assert isinstance(field, Integer | Flag | Real)
        annotation = "float" if isinstance(field, Real) else type(field.default).__name__
        default = str(field.default)
    return Parameter(field.name, annotation, default, "" if op.forward else doc)


def _flags(op: Op) -> dict[str, Parameter]:
    """Returns the flag that asks for each further output. Only C and C++ get early gradients."""
    flags = {}
    for output in [] if op.freezable else op.outputs[op.results :]:
        source = output.gradient_of
        if (source is None or op.forward) and not output.comes_with:
            name = f"return_{source.name}_grad" if source else f"return_{output.name}"
            doc = output.doc or (f"the gradient for `{source.name}`" if source else output.name)
            flags[output.name] = Parameter(name, "bool", "False", f"also return {doc}")
    return flags


def _parameters(op: Op) -> list[Parameter | str]:
    """A gradient op takes all that its forward op does, and then its own further inputs."""
    options = [field.name for field in fields_of(op)]
    inputs = [_input(op, operand) for operand in op.inputs if operand.name not in options]
    fields = [_option(op, field) for field in fields_of(op)]
    required = [parameter for parameter in inputs + fields if not parameter.default]
    forward = (op.forward or op).inputs
    optional = [_input(op, o) for o in forward if o.optional and o.name not in options]
    optional += [parameter for parameter in fields if parameter.default]
    optional += [p for p in inputs if p.default and p.name not in [o.name for o in forward]]
    optional += _flags(op).values()
    if op.freezable:
        optional.append(Parameter("frozen", "Collection[str]", "()", FROZEN_DOC))
    optional.append(Parameter("out", "Out", "None", op.outputs[0].doc))
    optional += [Parameter("device", "Name", "None"), Parameter("provider", "Name", "None")]

    by_name = {parameter.name: parameter for parameter in optional}
    positional = [by_name.pop(name) for name in op.positional]
    first_keywords = [by_name.pop(name) for name in op.keywords]
    return [*required, *positional, "*", *first_keywords, *by_name.values()]


def _error_bound(op: Op, family: Family) -> str:
    """A forward op gives the bound of its gradient op too."""
    if op.forward:
        return ""
    gradients = [other.ulps for other in family.ops if other.forward is op]
    of_gradient = f", and {gradients[0]:g} ULP for the gradient" if gradients else ""
    return f"Error bound: {op.ulps:g} ULP{of_gradient}. {op.accuracy}"


def _doc(op: Op, family: Family, parameters: list[Parameter]) -> str:
    text = _prose(f"Return {op.doc}", op.notes, _error_bound(op, family))
    lines = wrapped(text, WIDTH - len('    """'))
    notes = [f"The results come as a {'named ' * bool(op.named_tuple)}tuple."] * (op.results > 1)
    if op.on_request:
        notes.append("The results come as a named tuple, with None for those not asked for.")
        notes.append("With `return_stats`, it returns that tuple and the statistics.")
    elif _flags(op):
        notes.append(FLAGS_DOC.format(first="that tuple" if op.results > 1 else "the result"))
    if op.forward:
        notes.append(f"The other arguments are those of `{op.forward.name}`.")
    if notes:
        lines += ["", *wrapped(" ".join(notes), WIDTH - 4)]
    if described := [parameter for parameter in parameters if parameter.doc]:
        lines += ["", "Args:"]
    for parameter in described:
        lines += wrapped(f"{parameter.name}: {parameter.doc}.", WIDTH - 4, " " * 4, " " * 8)
    return _docstring(lines, " " * 4)


def _body(op: Op) -> list[str]:
    lines = []
    inputs = {operand.name: operand.name for operand in op.inputs}
    options = {}
    for field in fields_of(op):
        name = options[field.name] = field.name
        if name in inputs:
            inputs[name], options[name] = f"{name}_array", f"{name}_number"
            split = "split_seed" if isinstance(field, Seed) else "split_number"
            lines.append(f"{inputs[name]}, {options[name]} = {split}({name})")
        elif isinstance(field, Seed):
            options[name] = f"seed_for({field.of}, {name})"
    given = f"({', '.join(inputs.values())}{',' * (len(inputs) == 1)})"
    if len(inputs) > 3:
        lines.append(f"inputs = {given}")
        given = "inputs"
    chosen = "{" + ", ".join(f'"{name}": {value}' for name, value in options.items()) + "}"
    if options:
        lines.append(f"options: Options = {chosen}")
        chosen = "options"
    arguments = f'"{op.name}", {given}, {chosen}, out, device, provider'
    if op.freezable:
        return [*lines, f"return call_for_gradients({arguments}, frozen)"]

    flags = _flags(op)
    also = ["True"] * (op.results - 1)
    for output in op.outputs[op.results :]:
        if output.comes_with:
            also.append(f"{output.comes_with.name} is not None")
        else:
            also.append(flags[output.name].name if output.name in flags else "False")
    while also[-1:] == ["False"]:
        also.pop()
    if also:
        arguments += f", ({', '.join(also)}{',' * (len(also) == 1)})"
    if not op.named_tuple:
        return [*lines, f"return call({arguments})"]
    count = _tuple_size(op)
    call = f"call_for_tuple({count}, {arguments})" if op.on_request else f"call({arguments})"
    if not flags:
        return [*lines, f"return {op.named_tuple}(*call({arguments}))"]
    return [
        *lines,
        f"outputs = {call}",
        f"results = {op.named_tuple}(*outputs[:{count}])",
        f"return (results, *outputs[{count}:]) if len(outputs) > {count} else results",
    ]


def _function(op: Op, family: Family) -> str:
    parameters = _parameters(op)
    result = "tuple[Result, ...]" if op.freezable else "Result"
    doc = _doc(op, family, [p for p in parameters if isinstance(p, Parameter)])
    body = "".join(f"    {line}\n" for line in _body(op))
    return f"def {op.name}({', '.join(map(str, parameters))}) -> {result}:\n{doc}\n{body}"
