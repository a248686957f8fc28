from dataclasses import replace

from .activations import GRAD_X, UPSTREAM, X
from .common import AXIS
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Choice, Choices, Flag, Options, Real

Y = Operand("y", type="SameOrF32", in_place=True)
SAVED_Y = replace(Y, type="Float")
POSITIONAL = ("axis", "out")


def softmax() -> list[Op]:
    mask = Operand(
        "mask",
        "Broadcast",
        "FloatOrBool",
        "broadcasts to `x`; a boolean one keeps where it is true, and a float one is added",
        optional=True,
    )
    masked_rows = Choices("MaskedRows", "OAR_MASKED_ROWS", {"nan": "Nan", "zero": "Zero"})
    fields = [
        AXIS,
        Real("scale", 1.0, doc="multiplies the input, before the mask"),
        Choice("masked_rows", masked_rows, "nan", doc="the result for a row of only -inf"),
    ]
    op = Op(
        "softmax",
        "softmax(scale * x + mask) along an axis.",
        [X, mask],
        [Y],
        Options("softmax", fields),
        ulps=8,
        positional=POSITIONAL,
        keywords=("scale", "mask"),
    )
    grad_mask = gradient(
        mask, doc="an additive mask's gradient, in the shape of `y`: sum it over the broadcast axes"
    )
    doc = """the gradient of `softmax`, from its result y.

    It does not read the mask, since y already reflects it."""
    return [op, gradient_op(op, doc, [UPSTREAM, SAVED_Y], [optional(GRAD_X), optional(grad_mask)])]


def along_axis(name: str, doc: str) -> list[Op]:
    op = Op(name, doc, [X], [Y], Options(name, [AXIS]), ulps=8, positional=POSITIONAL)
    doc = f"the gradient of `{name}`, from its result y."
    return [op, gradient_op(op, doc, [UPSTREAM, SAVED_Y], [GRAD_X])]


def logsumexp() -> list[Op]:
    y = Operand("y", "PerRow", "SameOrF32")
    keepdims = Flag("keepdims", doc="the result keeps the axis, with size 1")
    doc = "log(sum(exp(x))) along an axis, without overflow."
    options = Options("logsumexp", [AXIS, keepdims])
    op = Op("logsumexp", doc, [X], [y], options, ulps=8, positional=POSITIONAL)
    # The gradient starts from x again: exp(x - y) would lose the log-sum to a large maximum.
    doc = "the gradient of `logsumexp`, from its input x."
    return [op, gradient_op(op, doc, [upstream(y), X], [GRAD_X])]


FAMILY = Family(
    "softmax",
    "activations",
    """The softmax family.

    For a 16-bit `x`, the result may be float32. Outputs with the shape of `x` may be in place,
    `grad_mask` aside.""",
    [
        *softmax(),
        *along_axis("softmin", "softmax(-x) along an axis."),
        *along_axis("log_softmax", "x - logsumexp(x) along an axis."),
        *logsumexp(),
    ],
)
