from .common import CLASS_AXIS, LOSS, REDUCTION
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Flag, Integer, Option, Options, Real

X = Operand("x", type="Float")
ANCHOR = Operand("anchor", type="Float")
VECTOR_AXIS = Integer("axis", -1, doc="the axis along which each vector lies")


def loss(
    name: str,
    doc: str,
    inputs: list[Operand],
    fields: list[Option],
    notes: str,
    accuracy: str,
    check: str = "",
) -> list[Op]:
    """Return a loss and its gradient op. Every input but a target has a gradient."""
    first = gradient(inputs[0])
    others = [optional(gradient(i, type="OfInput")) for i in inputs[1:] if i.name != "target"]
    op = Op(
        name,
        doc,
        inputs,
        [LOSS, optional(first), *others],
        Options(name, fields, header="ranking_loss_options"),
        ulps=8,
        check=check,
        notes=notes,
        accuracy=accuracy,
    )
    doc = f"the gradient of `{name}` for {inputs[0].name}. It is 0 on the margin."
    gradients = [optional(first) if others else first, *others]
    return [op, gradient_op(op, doc, [upstream(LOSS), *inputs], gradients)]


OPS = [
    *loss(
        "cosine_embedding_loss",
        """1 - cos where the target is 1, and max(0, cos - margin) where it is -1.

        cos is sum(x * other) / sqrt((sum(x**2) + eps) * (sum(other**2) + eps)).""",
        [
            X,
            Operand("other", "Full", "Float", "has the shape of `x`"),
            Operand("target", "PerRow", "Any", "1 or -1 for each row"),
        ],
        [
            VECTOR_AXIS,
            REDUCTION,
            Real("margin", 0.0),
            Real("eps", 1e-12, 0, doc="is added to each squared length"),
        ],
        notes="""A row with any other target is ignored, but counts in the mean. With an eps of 0,
        a zero vector has a cos and gradients of 0. A vector that holds an infinity gives NaN.""",
        accuracy="The error is relative to the terms of the dot product, and of the gradient.",
        check="check_vector_loss",
    ),
    *loss(
        "triplet_margin_loss",
        """max(0, margin + d(anchor, positive) - d(anchor, negative)).

        d(a, b) is the p-norm of a - b + eps.""",
        [
            ANCHOR,
            Operand("positive", "Full", "Float", "has the shape of `anchor`"),
            Operand("negative", "Full", "Float", "has the shape of `anchor`"),
        ],
        [
            VECTOR_AXIS,
            REDUCTION,
            Real("margin", 1.0, 0),
            Real("p", 2.0, 1, infinite=True, doc="the order of the norm"),
            Real("eps", 1e-6, 0, doc="is added to each difference"),
            Flag("swap", doc="use d(positive, negative) where it is below d(anchor, negative)"),
        ],
        notes="""A distance of 0 has a gradient of 0. Ties share a gradient equally: those of
        `swap`, and the largest differences for an infinite p. An infinite loss has NaN gradients,
        unless its upstream gradient is 0.""",
        accuracy="""The error is relative to the distances. For a p other than 1, 2 and infinity it
        grows with p, and with the logarithm of the vectors' length.""",
        check="check_vector_loss",
    ),
    *loss(
        "multilabel_margin_loss",
        """the sum of max(0, 1 - x[label] + x[j]) / C, over a row's labels and its other classes j.

        A label that is listed twice counts twice.""",
        [
            X,
            Operand(
                "target",
                "Full",
                "Integer",
                "has the shape of `x`; a row's labels end at its first -1",
                domain="ClassList",
            ),
        ],
        [CLASS_AXIS, REDUCTION],
        notes="""What follows the first -1 may be anything. Without a kernel, the op pairs every
        class with every other, and holds several values of C * C numbers for each row. On a device
        without kernels it goes a chunk of rows at a time, in about 512 MiB or what one row needs.
        Higher derivatives, forward mode and an export to ONNX hold all the rows at once.""",
        accuracy="The error is relative to the differences x[j] - x[label].",
    ),
]

FAMILY = Family(
    "ranking_losses",
    "ranking_losses",
    """Losses that ask for a margin between embeddings, or between a row's labels and other classes.

    Without a reduction, `loss` lacks the axis. Types and gradients are as for the elementwise
    losses, but nothing may be in place. Vectors are scaled before they are squared, so no square
    overflows or vanishes.""",
    OPS,
)
