"""The words for declaring an op's tensors."""

from dataclasses import KW_ONLY, dataclass, replace


@dataclass(frozen=True)
class Operand:
    """`extent`, `type` and `domain` name an enumerator of src/ops/op.h, without its k."""

    name: str
    extent: str = "Full"
    type: str = "Same"
    doc: str = ""
    _: KW_ONLY
    optional: bool = False
    # An output may be the very same view as an input if both have this set.
    in_place: bool = False
    domain: str = "Any"
    # A bool input, or the labels. The rows that it drops may hold values outside the domain.
    mask: "Operand | None" = None
    # Differentiation stops at this input, as it does at a teacher.
    constant: bool = False
    # The input whose gradient this output is.
    gradient_of: "Operand | None" = None
    # The forward op's output whose gradient this input is.
    upstream_of: "Operand | None" = None
    # Python returns this output whenever that optional input is given.
    comes_with: "Operand | None" = None
    # Set this on an optional operand that joins a released op, after its other inputs or outputs.
    # It is the OAR_PLUGIN_ABI_MINOR that brings the operand. The op then gets a further C function,
    # NAME_v2, and a plug-in's kernel sees the operand only if it goes by that name.
    appended_in: int = 0


def optional(operand: Operand) -> Operand:
    return replace(operand, optional=True)


def gradient(
    of: Operand, extent: str = "Full", type: str = "Same", doc: str = "", *, in_place: bool = False
) -> Operand:
    """Return the output that holds an input's gradient.

    For an input that broadcasts, a "Full" gradient is left for the caller to sum, and a "Broadcast"
    one is summed to the input's shape.
    """
    output = Operand(f"grad_{of.name}", extent, type, doc, in_place=in_place, gradient_of=of)
    return replace(output, appended_in=of.appended_in)


def upstream(of: Operand, type: str = "Float", doc: str = "", *, in_place: bool = False) -> Operand:
    """Return the input that holds the gradient of the forward op's first output."""
    return Operand("upstream", of.extent, type, doc, in_place=in_place, upstream_of=of)


def further_upstream(of: Operand) -> Operand:
    """Return the optional input that holds the gradient of one of its other outputs."""
    doc = f"the gradient of the forward op's `{of.name}`"
    input = Operand(f"{of.name}_upstream", of.extent, "Float", doc, optional=True, upstream_of=of)
    return replace(input, appended_in=of.appended_in)
