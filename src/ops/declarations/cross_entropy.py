from dataclasses import replace

from .common import (
    CLASS_AXIS,
    CLASS_WEIGHT,
    DIVISOR,
    DIVISOR_TENSOR,
    IGNORE_INDEX,
    LABEL_SMOOTHING,
    LOGIT_SCALE,
    LOSS,
    REDUCTION,
    SOFTCAP,
    STATS,
    Z_LOSS,
)
from .op import Family, Op, gradient_op
from .operands import Operand, further_upstream, gradient, optional, upstream
from .options import Options

LOGITS = Operand("logits", "Full", "Float", "scores, with the classes along `axis`", in_place=True)
TARGET = Operand(
    "target",
    "Target",
    "FloatOrInt",
    "class labels (int64, int32 or uint8) shaped as `logits` without the class axis, or float "
    "probabilities shaped as `logits`",
    domain="ClassLabel",
)
SOFTMAX = Operand(
    "softmax", "Full", "SameOrF32", "the probabilities, shaped as `logits`", optional=True
)
GRAD_LOGITS = gradient(LOGITS, doc="may be `logits`", in_place=True)

# The head has these options too.
FIELDS = [IGNORE_INDEX, REDUCTION, LABEL_SMOOTHING, LOGIT_SCALE, SOFTCAP, Z_LOSS, DIVISOR]

FORWARD = Op(
    "cross_entropy",
    """the cross-entropy of softmax(logits) against a target.

    The mean divides by the weights of the kept rows' labels, or for probabilities by the number of
    rows. It divides the z-loss term by the number of kept rows.""",
    [LOGITS, TARGET, CLASS_WEIGHT, DIVISOR_TENSOR],
    [
        replace(LOSS, doc="one element, or one for each row without a reduction"),
        SOFTMAX,
        STATS,
        optional(GRAD_LOGITS),
    ],
    Options("cross_entropy", [CLASS_AXIS, *FIELDS]),
    ulps=12,
    check="check_cross_entropy",
    enum="cross_entropy::Forward",
    positional=("weight",),
    cpp_outputs=True,
    notes="""The formula is in docs/ops.md. Scaling all class weights does not change the strength
    of the z-loss. A `divisor` replaces both of the mean's divisors. If a divisor is 0, as in the
    mean of no rows, that term is NaN or infinite and has a gradient of 0.

    Probabilities need not sum to 1, and have a gradient of their own. A row labelled `ignore_index`
    has a loss and a gradient of exactly 0, whatever its logits hold. Any other label outside the
    classes is an error. A masked class with a positive target weight, as under label smoothing,
    gives a loss of +inf. Under a soft cap, that class has a gradient of 0.

    The optional softmax is differentiable, and is computed for ignored rows too. The statistics are
    max(z) and log(sum(exp(z - max(z)))), or zeros for an ignored row. They are kept apart because
    their sum would lose the second to a large first.""",
    accuracy="""With probabilities, smoothing, a z-loss or a saved softmax, the gradient's bound is
    relative to its terms. For plain labels, 1 - p keeps its relative accuracy however confident the
    prediction is. In a gradient, p may have a further relative error of eps times the row's
    log-sum, because the statistics are rounded.""",
)

UPSTREAM = upstream(LOSS, doc="the gradient of the loss")
SAVED = [
    TARGET,
    CLASS_WEIGHT,
    DIVISOR_TENSOR,
    replace(STATS, doc="the forward op's, which save two passes over the logits"),
    further_upstream(SOFTMAX),
]
GRAD_TARGET = gradient(TARGET, "Full", "OfTarget", "the gradient for a target of probabilities")
BACKWARD = gradient_op(
    FORWARD,
    "the gradient of `cross_entropy` for the logits.",
    [UPSTREAM, LOGITS, *SAVED],
    [
        optional(replace(GRAD_LOGITS, doc="may be `logits`, to work in place")),
        optional(GRAD_TARGET),
    ],
)

# Kernels number its operands as BACKWARD's.
FROM_SOFTMAX = replace(
    BACKWARD,
    name="cross_entropy_grad_from_softmax",
    doc="""the gradient of `cross_entropy` for the logits, from the softmax that it gave.

    This is for callers that did not keep the logits, and is as accurate as the rounded softmax
    allows. `z_loss` needs `stats`, and `softcap` is refused, since its slope needs the logits.""",
    inputs=[UPSTREAM, Operand("softmax", type="Float", in_place=True), *SAVED],
    outputs=[replace(GRAD_LOGITS, doc="may be `softmax`")],
    check="check_cross_entropy_from_softmax",
    enum="",
)

FAMILY = Family(
    "cross_entropy",
    "losses",
    """Softmax cross-entropy.

    For 16-bit logits, `loss` and `softmax` may be float32. The forward op's `grad_logits` is for an
    upstream of 1, and is made in the same pass.""",
    [FORWARD, BACKWARD, FROM_SOFTMAX],
    enum_header="cross_entropy.h",
)
