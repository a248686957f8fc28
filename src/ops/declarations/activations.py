from dataclasses import replace

from .common import AXIS, NAN
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Choice, Choices, Option, OptionalReal, Options, Real

X = Operand("x", type="Float", in_place=True)
Y = Operand("y", in_place=True)
UPSTREAM = upstream(Y, "Same", in_place=True)
GRAD_X = gradient(X, in_place=True)

GELU_FORMS = Choices("GeluForm", "OAR_GELU", {"none": "Exact", "tanh": "Tanh"})
GELU_FORM = Choice("approximate", GELU_FORMS, "none")

CANCELS = "The gradient's bound is relative to its terms."
FLAT_CORNER = "At a corner, the slope is 0."


def pointwise(
    name: str,
    doc: str,
    *fields: Option,
    ulps: tuple[float, float],
    saves: Operand = X,
    check: str = "",
    notes: str = "",
    accuracy: str = "",
) -> list[Op]:
    """Return an op of one input, and its gradient op. `ulps` has the error bound of each."""
    options = Options(name, list(fields)) if fields else None
    op = Op(name, doc, [X], [Y], options, ulps=ulps[0], check=check, positional=("out",))
    op = replace(op, notes=notes, accuracy=accuracy)
    doc = f"the gradient of `{name}`, from its {'input x' if saves is X else 'result y'}."
    return [op, gradient_op(op, doc, [UPSTREAM, replace(saves, type="Float")], [GRAD_X], ulps[1])]


def prelu() -> list[Op]:
    weight = Operand("weight", "Broadcast", "Float", "broadcasts to `x`, and has any float type")
    grad_weight = gradient(
        weight,
        "Broadcast",
        "OfInput",
        "the gradient for `weight`, summed to its shape, in its dtype or float32 for a 16-bit one; "
        "it needs a workspace",
    )
    doc = "x where x > 0, else weight * x."
    op = Op(
        "prelu",
        doc,
        [X, weight],
        [Y],
        ulps=2,
        positional=("out",),
        notes="""The gradient for x is that of `leaky_relu`, and the weight's is the sum of upstream
        * min(x, 0). `prelu_grad` takes a weight whose shape changes between broadcast and full
        dimensions at most three times. One slope for each channel changes twice.""",
        accuracy="""The weight's gradient is a sum of n terms t. It may be off by 8 ULP of sum(|t|),
        and by n * 2**-53 * sum(|t|) for adding them in float64.""",
    )
    doc = "the gradient of `prelu`, from its inputs."
    backward = gradient_op(
        op, doc, [UPSTREAM, X, weight], [optional(GRAD_X), optional(grad_weight)]
    )
    return [op, replace(backward, check="check_prelu_grad")]


def glu() -> list[Op]:
    y = Operand("y", "Halved", doc="has the shape of a half, and cannot be in place")
    doc = "the first half of x along an axis, times the sigmoid of the second half."
    op = Op(
        "glu",
        doc,
        [X],
        [y],
        Options("glu", [AXIS]),
        ulps=6,
        positional=("axis", "out"),
        notes="The axis must have an even size.",
    )
    doc = "the gradient of `glu`, from its input x."
    return [op, gradient_op(op, doc, [upstream(y, "Same"), X], [GRAD_X], ulps=10)]


def gated(name: str, doc: str, options: Options | None = None) -> list[Op]:
    gate = Operand("gate", type="Float", in_place=True)
    up = Operand("up", "Broadcast", doc="broadcasts to `gate`, and has its dtype", in_place=True)
    op = Op(name, doc, [gate, up], [Y], options, ulps=8, positional=("out",))
    notes = "The product is a plain one, as it would be unfused, so 0 times an infinity is NaN."
    accuracy = "The activation's allowances apply, and it may be flushed to 0 before the product."
    op = replace(op, notes=notes, accuracy=accuracy)
    doc = f"""the gradients of `{name}` for gate and for up.

    Both have the shape of `gate`: sum that for `up` over the broadcast axes."""
    gradients = [optional(gradient(input, in_place=True)) for input in (gate, up)]
    return [op, replace(gradient_op(op, doc, [UPSTREAM, gate, up], gradients, ulps=10), results=2)]


OPS = [
    *pointwise(
        "relu",
        "max(x, 0). NaN stays NaN.",
        ulps=(0, 0),
        saves=Y,
        notes="The gradient is `upstream` where y > 0, 0 where y <= 0, and NaN where y is NaN.",
    ),
    *pointwise(
        "tanh",
        "the hyperbolic tangent of x.",
        ulps=(3, 4),
        saves=Y,
        notes="The gradient is upstream * (1 - y**2).",
    ),
    *pointwise(
        "sigmoid",
        "1 / (1 + exp(-x)).",
        ulps=(3, 3),
        saves=Y,
        notes="The gradient is upstream * y * (1 - y).",
    ),
    *pointwise("silu", "x * sigmoid(x).", ulps=(4, 8), accuracy=CANCELS),
    *pointwise(
        "gelu",
        "x times the normal distribution function of x, or its tanh approximation.",
        GELU_FORM,
        ulps=(4, 8),
        notes="The tanh form is x * (1 + tanh(v)) / 2, with v = sqrt(2 / pi) (x + 0.044715 x**3).",
        accuracy="""The gradient's bound is relative to its terms. For x < 0, the tanh form may have
        a further relative error of 4 eps |v|, because v is rounded.""",
    ),
    *pointwise("relu6", "min(max(x, 0), 6).", ulps=(0, 0), notes=FLAT_CORNER),
    *pointwise(
        "leaky_relu",
        "x where x > 0, else negative_slope * x.",
        Real("negative_slope", 0.01),
        ulps=(2, 2),
        notes="At 0, the slope is `negative_slope`.",
    ),
    *pointwise(
        "elu",
        "x where x > 0, else alpha * (exp(x) - 1).",
        Real("alpha", 1.0),
        ulps=(4, 5),
        notes="At 0, the slope is `alpha`.",
    ),
    *pointwise(
        "celu",
        "x where x > 0, else alpha * (exp(x / alpha) - 1).",
        Real("alpha", 1.0, nonzero=True),
        ulps=(6, 5),
        notes="At 0, the slope is 1.",
        accuracy="""The rounding of u = x / alpha comes on top. It is eps |u|, unless `alpha` is a
        power of 2. With a negative `alpha`, the result may overflow as soon as exp(u) nearly
        does.""",
    ),
    *pointwise(
        "selu",
        "gamma * elu(x).",
        Real("alpha", 1.6732632423543772),
        Real("gamma", 1.0507009873554805),
        ulps=(4, 5),
        check="check_selu",
        notes="At 0, the slope is gamma * alpha.",
    ),
    *pointwise(
        "softplus",
        "log(1 + exp(beta * x)) / beta, or x itself where beta * x > threshold.",
        Real("beta", 1.0, nonzero=True),
        Real("threshold", 20.0, infinite=True),
        ulps=(6, 6),
        notes="At the threshold, the slope is sigmoid(beta * x).",
        accuracy="""The rounding of u = beta * x comes on top. It is eps |u|, unless `beta` is a
        power of 2. Within that rounding of `threshold`, the op may take either side.""",
    ),
    *pointwise("softsign", "x / (1 + |x|).", ulps=(2, 4)),
    *pointwise("mish", "x * tanh(log(1 + exp(x))).", ulps=(6, 10), accuracy=CANCELS),
    *pointwise("logsigmoid", "log(sigmoid(x)).", ulps=(4, 6)),
    *pointwise(
        "hardtanh",
        "x, clamped to [min_val, max_val].",
        Real("min_val", -1.0, infinite=True),
        Real("max_val", 1.0, infinite=True, doc="at least min_val"),
        ulps=(0, 0),
        check="check_hardtanh",
        notes=FLAT_CORNER,
    ),
    *pointwise(
        "hardsigmoid",
        "alpha * x + beta, clamped to [0, 1].",
        Real("alpha", "1.0 / 6"),
        Real("beta", 0.5),
        ulps=(3, 2),
        notes="The corners are -beta / alpha and (1 - beta) / alpha, where the slope is 0.",
        accuracy="The rounding of the first corner comes on top. By default that corner is exact.",
    ),
    *pointwise(
        "hardswish", "x * hardsigmoid(x).", ulps=(3, 3), notes="The slope is 0 at -3, and 1 at 3."
    ),
    *pointwise(
        "hardshrink",
        "0 where |x| <= lambd, else x.",
        Real("lambd", 0.5),
        ulps=(0, 0),
        notes=FLAT_CORNER,
    ),
    *pointwise(
        "softshrink",
        "0 where |x| <= lambd, else x moved toward 0 by bias, which defaults to lambd.",
        Real("lambd", 0.5, lowest=0),
        OptionalReal("bias", NAN, absent="lambd"),
        ulps=(1, 0),
        notes=FLAT_CORNER,
    ),
    *pointwise("tanhshrink", "x - tanh(x).", ulps=(6, 10)),
    *pointwise(
        "threshold",
        "`value` where x <= threshold, else x.",
        Real("threshold", 1.0, infinite=True),
        Real("value", 0.0, infinite=True, nan=True),
        ulps=(0, 0),
        notes=FLAT_CORNER,
    ),
    *prelu(),
    *glu(),
    *gated("swiglu", "silu(gate) * up."),
    *gated("geglu", "gelu(gate) * up.", Options("gelu", [GELU_FORM])),
]

FAMILY = Family(
    "activations",
    "activations",
    """The pointwise and the gated activations.

    Their results and gradients may be in place, `grad_weight` aside.""",
    OPS,
    notes="""At an infinity, an activation and its gradient take their limit. Where x is NaN, every
    gradient is NaN. Where an op with corners is flat, its gradient is 0 even if the upstream
    gradient is NaN.

    Options must be finite in float32, unless their description says otherwise. Corners, `bias` and
    `value` are rounded to the compute type. So a float32 x of 0.1 lies on the corner `lambd=0.1`,
    and a float16 x of 0.1 lies below it.

    ONNX's `Clip` is `hardtanh`, its `Shrink` is `softshrink`, and its `ThresholdedRelu` is
    `threshold`. Its `Softplus` is `softplus` with an infinite `threshold`.""",
)
