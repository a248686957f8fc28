from .op import Family, Op
from .operands import Operand

SCALE_GRADIENT = Op(
    "scale_gradient",
    """x times `upstream`, and 0 where `mask` is false, even if that product is NaN.

    On CUDA, a call in place with an `upstream` of 1 neither reads nor writes what the mask keeps.
    The GPU decides that, so the host does not wait for it.""",
    [
        Operand("x", type="Float", doc="a gradient for an upstream of 1", in_place=True),
        Operand("upstream", "Scalar", "Float", "one number, of any float type"),
        Operand("mask", "Broadcast", "Bool", "boolean, and broadcasts to `x`", optional=True),
    ],
    [Operand("y", in_place=True)],
    ulps=1.5,
)

FAMILY = Family(
    "scaling",
    "scaling",
    """The backward pass for gradients that a loss has made in its forward pass.""",
    [SCALE_GRADIENT],
)
