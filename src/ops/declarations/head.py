from dataclasses import replace

from . import cross_entropy
from .common import (
    CLASS_WEIGHT,
    DIVISOR_TENSOR,
    IGNORE_INDEX,
    LOGIT_SCALE,
    LOSS,
    REDUCTION,
    SOFTCAP,
    STATS,
)
from .op import Family, Op, gradient_op
from .operands import Operand, further_upstream, gradient, optional, upstream
from .options import Integer, OptionalReal, Options, Real, Seed

ULPS = 12

INPUT = Operand("input", "Full", "Float", "hidden states, [tokens..., width]")
LINEAR_WEIGHT = Operand(
    "linear_weight", "Projection", "Float", "[classes, width], of any float type"
)
LINEAR_BIAS = Operand("linear_bias", "PerClass", "Float", "one for each class", optional=True)
TARGET = Operand(
    "target",
    "PerRow",
    "Integer",
    "class labels (int64, int32 or uint8), [tokens...]",
    domain="ClassLabel",
)
SAVED_STATS = replace(STATS, doc="the forward op's")
GRADIENTS = [
    optional(gradient(input, input.extent, "OfInput"))
    for input in (INPUT, LINEAR_WEIGHT, LINEAR_BIAS)
]
SCRATCH_BYTES = Integer(
    "scratch_bytes", 0, lowest=0, doc="caps the workspace, with 0 for the device's default"
)


def backward(forward: Op, doc: str, inputs: list[Operand], gradients: list[Operand]) -> Op:
    return replace(gradient_op(forward, doc, inputs, gradients), results=2, freezable=True)


def linear_cross_entropy() -> list[Op]:
    sampling = OptionalReal(
        "gradient_sampling",
        0.0,
        highest=1,
        positive=True,
        doc="allows an unbiased estimate of the gradients, in which probabilities below this are "
        "sampled; the loss stays exact, and docs/sampling.md suggests 2**-11",
        absent="exact gradients",
        appended_in=0,
    )
    seed = Seed(
        "seed", 0, of=sampling.name, doc="of that sampling; give each step its own", appended_in=0
    )
    op = Op(
        "linear_cross_entropy",
        "`cross_entropy` of input @ linear_weight.T + linear_bias, with its options.",
        [INPUT, LINEAR_WEIGHT, TARGET, LINEAR_BIAS, CLASS_WEIGHT, DIVISOR_TENSOR],
        [
            replace(
                LOSS, doc="as that of `cross_entropy`, so it may be float32 for a 16-bit input"
            ),
            STATS,
            *GRADIENTS,
        ],
        Options("linear_cross_entropy", [*cross_entropy.FIELDS, SCRATCH_BYTES, sampling, seed]),
        ulps=ULPS,
        check="check_linear_cross_entropy",
        enum="linear_cross_entropy::Forward",
        cpp_outputs=True,
    )
    doc = "the gradients for `input`, `linear_weight` and, if it is given, `linear_bias`."
    return [op, backward(op, doc, [cross_entropy.UPSTREAM, *op.inputs, SAVED_STATS], GRADIENTS)]


def token_scores() -> list[Op]:
    logprob = Operand("logprob", "PerRow", "Loss")
    entropy = Operand("entropy", "PerRow", "Loss", optional=True)
    argmax = Operand("argmax", "PerRow", "Int64", optional=True)
    ignore_index = replace(IGNORE_INDEX, doc="tokens with this label have the scores 0, 0 and -1")
    op = Op(
        "token_scores",
        """each token's `logprob` of its target, `entropy` and `argmax`.

        Each is shaped as the target. For a 16-bit `input` the first two are float32, unless the
        caller gives memory of that type for them. `argmax` is int64, and its ties take the lowest
        class.""",
        [INPUT, LINEAR_WEIGHT, TARGET, LINEAR_BIAS],
        [logprob, entropy, argmax, STATS],
        Options("token_scores", [ignore_index, LOGIT_SCALE, SOFTCAP, SCRATCH_BYTES]),
        ulps=ULPS,
        enum="token_scores::Forward",
        results=3,
        named_tuple="TokenScores",
        cpp_outputs=True,
    )
    doc = """the gradients of `token_scores`, as `linear_cross_entropy_grad` does.

    An upstream gradient that is absent counts as zeros."""
    first = optional(upstream(logprob, doc="the gradient of the forward op's `logprob`"))
    inputs = [first, *op.inputs, SAVED_STATS, further_upstream(entropy)]
    return [op, backward(op, doc, inputs, GRADIENTS)]


def linear_kl_div() -> list[Op]:
    def teacher(name: str, extent: str, type: str, doc: str) -> Operand:
        return Operand(f"teacher_{name}", extent, type, doc, optional=True, constant=True)

    mask = Operand(
        "mask",
        "PerRow",
        "Bool",
        "bool, [tokens...]; true for the tokens that count, also in the mean",
        optional=True,
    )
    indices = teacher("indices", "RowVectors", "Integer", "their classes, [tokens..., k]")
    temperature = Real(
        "temperature",
        1.0,
        positive=True,
        doc="divides both sides' logits; the loss is not multiplied by its square",
    )
    op = Op(
        "linear_kl_div",
        """KL(teacher, student), where the student's logits are input @ linear_weight.T.

        The teacher is either `teacher_input` with `teacher_weight`, or `teacher_logprobs` with
        `teacher_indices`. Those probabilities are renormalised.""",
        [
            INPUT,
            LINEAR_WEIGHT,
            teacher("input", "RowVectors", "Float", "hidden states, [tokens..., any width]"),
            teacher("weight", "ClassVectors", "Float", "[classes, the teacher's width]"),
            teacher("logprobs", "RowVectors", "Float", "its top k, [tokens..., k]"),
            replace(indices, domain="ClassIndex", mask=mask),
            mask,
        ],
        [LOSS, *GRADIENTS[:2]],
        Options("linear_kl_div", [temperature, REDUCTION, SCRATCH_BYTES]),
        ulps=ULPS,
        check="check_linear_kl_div",
        enum="linear_kl_div::Forward",
        cpp_outputs=True,
    )
    doc = "the gradients of `linear_kl_div` for `input` and `linear_weight`."
    return [op, backward(op, doc, [cross_entropy.UPSTREAM, *op.inputs], GRADIENTS[:2])]


FAMILY = Family(
    "head",
    "head",
    """The language-model head: from hidden states to a loss or to scores, without the logits.

    A gradient has the shape and dtype of its input, or float32 for a 16-bit one. A forward op's are
    for an upstream of 1, and cost one matrix product less than in a call of their own.

    These ops need a workspace. `scratch_bytes` is the most that they ask for, by default 64 MiB on
    the cpu. Where one chunk of tokens needs more, they ask for that. A `grad_linear_weight` that is
    not dense rows of float32 (float64 for a float64 input) adds such a copy.""",
    [*linear_cross_entropy(), *token_scores(), *linear_kl_div()],
    enum_header="head.h",
)
