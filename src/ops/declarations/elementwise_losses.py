from collections.abc import Sequence
from dataclasses import replace

from .activations import X
from .common import LOSS, NAN, REDUCTION, REDUCTIONS
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Choice, Choices, Flag, Option, OptionalReal, Options, Real

TARGET = Operand("target", type="Any", in_place=True)
FLOAT_TARGET = replace(TARGET, type="Float")
WEIGHT = Operand("weight", "Broadcast", "Float", optional=True)
OTHER = Operand("other", type="Float", in_place=True)
VAR = Operand(
    "var", "Broadcast", "Float", "broadcasts to `x`, and must not be negative", domain="NonNegative"
)

REDUCTION_ALONE = Options(
    "loss", [REDUCTION], "For the elementwise losses that have no option but the reduction."
)
UNREDUCED = replace(REDUCTION, default="none")
KL_REDUCTIONS = Choices(
    "KlDivReduction",
    REDUCTIONS.prefix,
    {"batchmean": "BatchMean"},
    extends=REDUCTIONS,
    doc="For kl_div alone: the sum, over the first size of x.",
)
ON_THE_MARGIN = " It is 0 on the margin."


def loss(
    name: str,
    doc: str,
    *fields: Option,
    inputs: Sequence[Operand] = (X, TARGET),
    reduction: Choice = REDUCTION,
    ulps: float = 6,
    second_prediction: Operand | None = None,
    target_has_gradient: bool = True,
    gradient_doc: str = "",
    options_header: str = "loss_options",
    cpp_options: str = "",
) -> list[Op]:
    """Return a loss and its gradient op. The loss can make its predictions' gradients too."""
    options = Options(name, [reduction, *fields], header=options_header)
    second = [optional(gradient(second_prediction, type="OfInput"))] if second_prediction else []
    op = Op(
        name,
        doc,
        list(inputs),
        [replace(LOSS, in_place=True), optional(gradient(X)), *second],
        options if fields else REDUCTION_ALONE,
        ulps=ulps,
        positional=tuple(input.name for input in inputs if input.optional)[:1],
        cpp_options=cpp_options,
    )
    further = second + [optional(gradient(TARGET, type="OfTarget"))] * target_has_gradient
    grad_x = replace(gradient(X, in_place=True), optional=bool(further))
    doc = f"the gradient of `{name}` for x.{gradient_doc}"
    return [op, gradient_op(op, doc, [upstream(LOSS, in_place=True), *inputs], [grad_x, *further])]


BINARY = [
    *loss(
        "binary_cross_entropy",
        """-weight * (target * log(x) + (1 - target) * log(1 - x)), for probabilities x.

        Each log is floored at -100. An x or a target outside [0, 1] is an error.""",
        inputs=[*(replace(input, domain="Probability") for input in (X, FLOAT_TARGET)), WEIGHT],
        cpp_options="BinaryCrossEntropyOptions",
    ),
    *loss(
        "binary_cross_entropy_with_logits",
        "the binary cross-entropy of sigmoid(x), without forming the sigmoid.",
        OptionalReal(
            "ignore_value", NAN, doc="elements with this target are left out, also of the mean"
        ),
        inputs=[
            X,
            FLOAT_TARGET,
            WEIGHT,
            replace(WEIGHT, name="pos_weight", doc="multiplies the positive term"),
        ],
        ulps=8,
        options_header="options",
    ),
    *loss(
        "sigmoid_focal_loss",
        "the binary cross-entropy of logits x, times (1 - p_t)**gamma and a class's weight.",
        Real(
            "alpha",
            0.25,
            -1,
            1,
            doc="weighs the positive class, and 1 - alpha the other, unless it is negative",
        ),
        Real("gamma", 2.0, lowest=0),
        inputs=[
            X,
            TARGET,
            optional(
                Operand("normalizer", "Scalar", "FloatOrInt", "one element, which divides the loss")
            ),
        ],
        reduction=UNREDUCED,
        ulps=16,  # its gradient is nearly the cube of a sigmoid
    ),
    *loss(
        "log_loss",
        "-target * log(x + epsilon) - (1 - target) * log(1 - x + epsilon).",
        Real("epsilon", "1e-4", lowest=0, doc="added to each probability before its log is taken"),
        reduction=UNREDUCED,
    ),
]

DISTANCE = [
    *loss(
        "mse_loss",
        "weight * (x - target)**2. With a weight, the mean divides by its sum.",
        inputs=[X, TARGET, WEIGHT],
        cpp_options="WeightedLossOptions",
    ),
    *loss(
        "l1_loss",
        "weight * abs(x - target). With a weight, the mean divides by its sum.",
        inputs=[X, TARGET, WEIGHT],
        gradient_doc=" It is 0 where x equals the target.",
        cpp_options="WeightedLossOptions",
    ),
    *loss(
        "smooth_l1_loss",
        "d**2 / (2 * beta) for d = abs(x - target) below `beta`, and else d - beta / 2.",
        Real("beta", 1.0, lowest=0, doc="where it turns from square to linear; 0 gives l1_loss"),
    ),
    *loss(
        "huber_loss",
        "`delta` times `smooth_l1_loss` with that beta, times the weight.",
        Real("delta", 1.0, positive=True, doc="where it turns from square to linear"),
        inputs=[X, TARGET, WEIGHT],
    ),
]

MARGIN = [
    *loss(
        "hinge_loss",
        "max(0, 1 - (2 * target - 1) * x), for a target of 0 or 1 in any dtype.",
        inputs=[X, replace(TARGET, domain="ZeroOrOne")],
        ulps=4,
        target_has_gradient=False,
        gradient_doc=ON_THE_MARGIN,
    ),
    *loss("soft_margin_loss", "log(1 + exp(-target * x)), for a target of 1 or -1."),
    *loss(
        "hinge_embedding_loss",
        "x where the target is 1, and max(0, margin - x) where it is -1.",
        Real("margin", 1.0),
        ulps=4,
        target_has_gradient=False,
        gradient_doc=ON_THE_MARGIN,
    ),
    *loss(
        "margin_ranking_loss",
        "max(0, margin - target * (x - other)), for a target of 1 or -1.",
        Real("margin", 0.0),
        inputs=[X, OTHER, TARGET],
        ulps=4,
        second_prediction=OTHER,
        gradient_doc=ON_THE_MARGIN,
    ),
]

LIKELIHOOD = [
    *loss(
        "kl_div",
        "target * (log(target) - x), for log-probabilities x, and 0 where the target is 0.",
        Flag("log_target", doc="the target holds log-probabilities, as x does"),
        reduction=Choice(
            "reduction", KL_REDUCTIONS, "mean", doc="batchmean divides the sum by x's first size"
        ),
        ulps=8,
    ),
    *loss(
        "poisson_nll_loss",
        "exp(x) - target * x, or without `log_input`, x - target * log(x + eps).",
        Flag("log_input", True, doc="x is the log of the rate, and not the rate"),
        Flag("full", doc="add Stirling's approximation of log(target!) for a target above 1"),
        Real("eps", "1e-8", lowest=0, doc="added to a rate before its log is taken"),
        ulps=8,
    ),
    *loss(
        "gaussian_nll_loss",
        "(log(v) + (x - target)**2 / v) / 2, for v = max(var, eps).",
        Flag("full", doc="add log(2 pi) / 2"),
        Real("eps", "1e-6", lowest=0, doc="the least variance"),
        inputs=[X, TARGET, VAR],
        ulps=8,
        second_prediction=VAR,
        gradient_doc=" That for `var` has the shape of x too.",
    ),
]

FAMILY = Family(
    "elementwise_losses",
    "losses",
    """Elementwise losses.

    `target` and `other` have the shape of `x`, and `weight` and `pos_weight` broadcast to it.
    `loss` has one element, or the shape of `x` without a reduction, and may be float32 for a 16-bit
    `x`. Gradients are typed as their inputs. A forward op's are for an upstream of 1, and are made
    in the same pass. `loss`, and a gradient op's `grad_x`, may be in place.""",
    [*BINARY, *DISTANCE, *MARGIN, *LIKELIHOOD],
)
