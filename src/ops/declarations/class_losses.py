from dataclasses import replace

from .common import CLASS_AXIS, CLASS_WEIGHT, DIVISOR, DIVISOR_TENSOR, IGNORE_INDEX, LOSS, REDUCTION
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Integer, Option, Options, Real

X = Operand("x", type="Float")
LABELS = Operand("target", "PerRow", "Integer", "a class label for each row", domain="ClassLabel")


def loss(
    name: str,
    doc: str,
    target: Operand,
    factors: list[Operand],
    fields: list[Option],
    ulps: float,
    check: str = "",
    gradient_doc: str = "",
    notes: str = "",
    accuracy: str = "",
) -> list[Op]:
    """Return a loss and its gradient op. A target that is not of labels has a gradient too."""
    op = Op(
        name,
        doc,
        [X, target, *factors],
        [LOSS, optional(gradient(X))],
        Options(name, [CLASS_AXIS, *fields], header="loss_options"),
        ulps=ulps,
        check=check,
        positional=("weight",),
        notes=notes,
        accuracy=accuracy,
    )
    gradients = [gradient(X)]
    if target.type != "Integer":
        gradients = [optional(gradient(X)), optional(gradient(target, type="OfTarget"))]
    doc = f"the gradient of `{name}` for x.{gradient_doc}"
    return [op, gradient_op(op, doc, [upstream(LOSS), *op.inputs], gradients)]


OPS = [
    *loss(
        "nll_loss",
        """-weight[label] * x[label], for log-probabilities x.

        The mean is that of `cross_entropy`.""",
        LABELS,
        [CLASS_WEIGHT, DIVISOR_TENSOR],
        [IGNORE_INDEX, REDUCTION, DIVISOR],
        ulps=4,
        check="check_nll_loss",
        notes="No other class of x is read, and the gradient there is always 0.",
    ),
    *loss(
        "multi_margin_loss",
        "weight[label] / C times the other classes' sum of max(0, margin - x[label] + x)**p.",
        replace(LABELS, domain="ClassIndex"),
        [CLASS_WEIGHT],
        # Kernels multiply the power out, so it has a limit.
        [REDUCTION, Integer("p", 1, 1, 64, doc="the power"), Real("margin", 1.0)],
        ulps=12,
        gradient_doc=" A term on the margin adds 0.",
        notes="""C is the number of classes, and a label outside them is an error. The mean is over
        the rows, whatever the weights.""",
        accuracy="Both bounds are relative to the terms.",
    ),
    *loss(
        "multilabel_soft_margin_loss",
        "each row's mean of `binary_cross_entropy_with_logits`.",
        Operand("target", "Full", "Any", "has the shape of `x`"),
        [Operand("weight", "Broadcast", "Float", "broadcasts to `x`", optional=True)],
        [REDUCTION],
        ulps=12,
        notes="""The target may have any dtype, and a float one has a gradient. The reduction's mean
        is over the rows.""",
        accuracy="The gradient's bound is relative to its terms.",
    ),
]

FAMILY = Family(
    "class_losses",
    "losses",
    """Losses of rows along a class axis, other than cross-entropy.

    Without a reduction, `loss` lacks that axis. Types and gradients are as for the elementwise
    losses, but nothing may be in place.""",
    OPS,
)
