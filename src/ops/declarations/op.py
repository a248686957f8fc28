"""The words for declaring an op, its gradient op and a family of them."""

from dataclasses import KW_ONLY, dataclass, replace

from .operands import Operand
from .options import Options


@dataclass(frozen=True)
class Op:
    name: str
    doc: str  # goes on from "Return" in Python, and from "Computes" in C
    inputs: list[Operand]
    outputs: list[Operand]
    options: Options | None = None
    _: KW_ONLY
    ulps: float  # the error bound, as src/ops/op.h defines it
    primary: int = 0  # the input that sets the shape and the dtype
    check: str = ""  # a function in src/ops/checks.cc, for rules that tie arguments together
    shape: str = ""  # a ShapeFunction, where the operands' extents do not say it all
    forward: "Op | None" = None  # the op that this one differentiates
    enum: str = ""  # a C++ struct, with its namespace, that numbers the operands for kernels

    # These reach only the Python docstring and the API reference, so editing them rebuilds nothing.
    notes: str = ""  # the edge cases of the op and of its gradient
    accuracy: str = ""  # where their errors may exceed `ulps`, as src/conformance/bounds allows

    # How the C++ and Python functions look. C takes the operands as they are declared.
    results: int = 1  # how many outputs come without being asked for
    named_tuple: str = ""  # Python returns the results in a tuple of this name
    on_request: int = 0  # how many further outputs that tuple has, which are None unless asked for
    freezable: bool = False  # Python returns every gradient but those named in `frozen`
    positional: tuple[str, ...] = ()  # Python's optional parameters that need no keyword
    keywords: tuple[str, ...] = ()  # its first keyword-only ones, if the usual order will not do
    cpp_options: str = ""  # the C++ struct's name, if it is not the C struct's
    cpp_outputs: bool = False  # C++ takes the outputs after the first in a struct

    @property
    def operands(self) -> list[Operand]:
        return self.inputs + self.outputs

    @property
    def versions(self) -> list[int]:
        """Return each `appended_in` that its operands have. Each has a C function."""
        return sorted({operand.appended_in for operand in self.operands})

    def place(self, operand: Operand) -> int:
        """Return the number of the operand that has this one's name."""
        names = [own.name for own in self.operands]
        if operand.name not in names:
            raise ValueError(f"{self.name}: expected one of {names}, got {operand.name}")
        return names.index(operand.name)


def gradient_op(
    forward: Op, doc: str, inputs: list[Operand], outputs: list[Operand], ulps: float | None = None
) -> Op:
    """Return the op that differentiates `forward`, with its options and its check.

    The first input is the upstream gradient, and the second is the primary one. An input that is
    no upstream gradient is the forward op's operand of the same name, saved.
    """
    return replace(
        forward,
        name=f"{forward.name}_grad",
        doc=doc,
        inputs=inputs,
        outputs=outputs,
        ulps=forward.ulps if ulps is None else ulps,
        primary=1,
        forward=forward,
        enum=forward.enum.replace("::Forward", "::Backward"),
        notes="",
        accuracy="",
        results=1,
        named_tuple="",
        on_request=0,
        cpp_outputs=False,
    )


@dataclass(frozen=True)
class Family:
    name: str  # of its Python module
    header: str  # in include/oarlock, for C and for C++; families may share one
    doc: str
    ops: list[Op]
    enum_header: str = ""  # in src/ops, for the `enum` of each op
    c_constants: str = ""  # copied into the C header
    notes: str = ""  # what holds for all of its ops; as an op's notes, these reach no C header
