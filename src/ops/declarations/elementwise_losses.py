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
CANCELS = "Both bounds are relative to the terms."
TWO_SUMS = "A mean over weights has twice the bound, because its divisor is a sum too."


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
    notes: str = "",
    accuracy: str = "",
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
        notes=notes,
        accuracy=accuracy,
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
        notes="""The gradient for x is weight * (x - target) / max(x * (1 - x), 1e-12). The target
        must be of a float type.""",
        accuracy="The bound of the target's gradient is relative to its terms.",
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
        notes="""For a float target y, the loss is weight * (pos_weight * y * softplus(-x) + (1 - y)
        * softplus(x)). `ignore_value` is rounded to the target's type before they are compared.""",
        accuracy="The gradient's bound is relative to its terms.",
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
        ulps=16,  # its gradient is nearly the cube of a sigmoid,
        notes="""For a target y in [0, 1], 1 - p_t is m = y * sigmoid(-x) + (1 - y) * sigmoid(x),
        and 0**0 is 1. The class's weight is alpha * y + (1 - alpha) * (1 - y), or 1 for a negative
        `alpha`. The target's gradient at an infinite x is unspecified.""",
        accuracy="""The gradient's bound is relative to its terms. Unless `gamma` is 2, the power
        multiplies both bounds by 1 + gamma * (1 + |log(m)|) / 4.""",
    ),
    *loss(
        "log_loss",
        "-target * log(x + epsilon) - (1 - target) * log(1 - x + epsilon).",
        Real("epsilon", "1e-4", lowest=0, doc="added to each probability before its log is taken"),
        reduction=UNREDUCED,
        notes="The log of a negative number is NaN.",
        accuracy=CANCELS,
    ),
]

DISTANCE = [
    *loss(
        "mse_loss",
        "weight * (x - target)**2. With a weight, the mean divides by its sum.",
        inputs=[X, TARGET, WEIGHT],
        cpp_options="WeightedLossOptions",
        accuracy=TWO_SUMS,
    ),
    *loss(
        "l1_loss",
        "weight * abs(x - target). With a weight, the mean divides by its sum.",
        inputs=[X, TARGET, WEIGHT],
        gradient_doc=" It is 0 where x equals the target.",
        cpp_options="WeightedLossOptions",
        accuracy=TWO_SUMS,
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
        notes="Any other target is an error. The target has no gradient.",
        accuracy=CANCELS,
    ),
    *loss(
        "soft_margin_loss",
        "log(1 + exp(-target * x)), for a target of 1 or -1.",
        notes="Any other target y is taken too.",
        accuracy="""For such a y, where y * x > 0, the rounding of that product multiplies the
        bounds by 1 + y * x / 4.""",
    ),
    *loss(
        "hinge_embedding_loss",
        "x where the target is 1, and max(0, margin - x) where it is -1.",
        Real("margin", 1.0),
        ulps=4,
        target_has_gradient=False,
        gradient_doc=ON_THE_MARGIN,
        notes="""Any other target gives the sum of both. The gradient is NaN where the loss is, and
        the target has no gradient.""",
        accuracy=CANCELS,
    ),
    *loss(
        "margin_ranking_loss",
        "max(0, margin - target * (x - other)), for a target of 1 or -1.",
        Real("margin", 0.0),
        inputs=[X, OTHER, TARGET],
        ulps=4,
        second_prediction=OTHER,
        gradient_doc=ON_THE_MARGIN,
        notes="Any other target is taken too. `other` has a gradient.",
        accuracy=CANCELS,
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
        notes="""A target of 0 has gradients of 0 too, even where x is -inf. A negative target gives
        NaN. With `log_target`, the loss is exp(target) * (target - x).""",
        accuracy=CANCELS,
    ),
    *loss(
        "poisson_nll_loss",
        "exp(x) - target * x, or without `log_input`, x - target * log(x + eps).",
        Flag("log_input", True, doc="x is the log of the rate, and not the rate"),
        Flag("full", doc="add Stirling's approximation of log(target!) for a target above 1"),
        Real("eps", "1e-8", lowest=0, doc="added to a rate before its log is taken"),
        ulps=8,
        notes="""For a target y > 1, `full` adds y * log(y) - y + log(2 * pi * y) / 2. An x of +inf
        gives +inf.""",
        accuracy=CANCELS,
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
        notes="The gradient for `var` is that for v, even below `eps`.",
        accuracy=CANCELS,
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
    notes="""A mean divides by the number of elements, whatever the weights, unless an op says
    otherwise. The mean of no elements is NaN, and has a gradient of 0. The target may have any
    dtype, but only a float one has a gradient. A weight has none, so where PyTorch gives it one,
    `oarlock.torch` multiplies outside the op.

    A weight, an upstream gradient or a target of 0 times an infinity is 0, but times NaN it is NaN.
    A gradient is NaN only if its own formula reads a NaN. A term that overflows is infinite, even
    if a later factor would have brought it back into range.

    Where an error bound is relative to the terms, an option such as `margin` or `eps` counts as a
    term, because it is rounded to the compute type. Within that rounding of a margin, the gradient
    may be that of either side.""",
)
