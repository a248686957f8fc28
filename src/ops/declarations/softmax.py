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
        notes="""Where a boolean mask is false, the logit is -inf whatever x holds. With d = y *
        (upstream - sum(y * upstream)), the gradient is scale * d for x, and d for an additive
        mask.""",
        accuracy="The gradient's bound is relative to its terms.",
    )
    grad_mask = gradient(
        mask, doc="an additive mask's gradient, in the shape of `y`: sum it over the broadcast axes"
    )
    doc = """the gradient of `softmax`, from its result y.

    It does not read the mask, since y already reflects it."""
    return [op, gradient_op(op, doc, [UPSTREAM, SAVED_Y], [optional(GRAD_X), optional(grad_mask)])]


def along_axis(name: str, doc: str, notes: str) -> list[Op]:
    op = Op(name, doc, [X], [Y], Options(name, [AXIS]), ulps=8, positional=POSITIONAL)
    op = replace(op, notes=notes, accuracy="The gradient's bound is relative to its terms.")
    doc = f"the gradient of `{name}`, from its result y."
    return [op, gradient_op(op, doc, [UPSTREAM, SAVED_Y], [GRAD_X])]


def logsumexp() -> list[Op]:
    y = Operand("y", "PerRow", "SameOrF32")
    keepdims = Flag("keepdims", doc="the result keeps the axis, with size 1")
    doc = "log(sum(exp(x))) along an axis, without overflow."
    options = Options("logsumexp", [AXIS, keepdims])
    op = Op(
        "logsumexp",
        doc,
        [X],
        [y],
        options,
        ulps=8,
        positional=POSITIONAL,
        notes="""The result is -inf for an empty row or a row of only -inf, and +inf for a row that
        has +inf and no NaN. The gradient is upstream * softmax(x).""",
        accuracy="The result's bound is relative to its terms, the maximum and the log-sum.",
    )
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
        *along_axis(
            "softmin",
            "softmax(-x) along an axis.",
            notes="Here +inf is the masked class. The gradient is minus that of `softmax`.",
        ),
        *along_axis(
            "log_softmax",
            "x - logsumexp(x) along an axis.",
            notes="The gradient is upstream - exp(y) * sum(upstream).",
        ),
        *logsumexp(),
    ],
    notes="""A logit of -inf is a masked class, and has probability 0. A logit of NaN or +inf makes
    its row NaN, and so does a row of only -inf. Infinite logits pass unchanged through `scale`, and
    through the losses' `logit_scale` and `softcap`.

    Two allowances add to the error bound of every op that takes a softmax of logits z. First, exp(z
    - max) may have a relative error of eps |z - max|, because the difference is rounded. Second, a
    transformed logit is itself rounded: by eps |z| for a scale, by half of that for an additive
    mask, and by 5 eps |z| for a soft cap. The cap's slope at x may have a relative error of 4 eps
    |logit_scale * x| / softcap.""",
)
