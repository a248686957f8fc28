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
from .options import Flag, Integer, OptionalReal, Options, Real, Seed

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
ALLOW_BFLOAT16 = Flag(
    "allow_bfloat16",
    doc="lets the cpu round the hidden states and the weight to bfloat16, if it multiplies faster "
    "that way; a float64 input is never rounded",
    appended_in=1,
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
        Options(
            "linear_cross_entropy",
            [*cross_entropy.FIELDS, SCRATCH_BYTES, sampling, seed, ALLOW_BFLOAT16],
        ),
        ulps=ULPS,
        check="check_linear_cross_entropy",
        enum="linear_cross_entropy::Forward",
        cpp_outputs=True,
        notes="""The target holds class labels. The statistics are those of `cross_entropy`.

        With a `gradient_sampling` of t, a probability p of at least t is kept, and so is the
        label's. A smaller one becomes t with probability p / t, and otherwise 0. A draw depends
        only on `seed`, the token's position and the class. Under a soft cap, the whole term is
        sampled by its size. Ignored tokens and masked classes still get exactly 0, and NaN is never
        sampled away.

        Some parts stay exact: the bias's gradient, the uniform part of label smoothing, and the
        weight's gradient for the mean of the hidden states. That lowers the error, and gives a rare
        token's row a gradient at every step, which matters to Adam. The hidden states' gradient is
        exact for a row that the weight's rows have in common, which is each column's median over
        127 evenly spaced classes that the bias does not mask.

        The gradients are wholly exact on any device but the cpu, and where t is below 8 * s /
        classes, since sparse products would then be no faster. s is the estimated rate of the dense
        products: 1 in float32, 2 on a bfloat16 kernel, and 16 with AMX.""",
        accuracy="""A confident token's tiny loss keeps its relative accuracy. With statistics from
        another device or provider, which come from slightly different logits, such a token's 1 - p
        is accurate only to its logit's error.""",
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
        Options(
            "token_scores", [ignore_index, LOGIT_SCALE, SOFTCAP, SCRATCH_BYTES, ALLOW_BFLOAT16]
        ),
        ulps=ULPS,
        enum="token_scores::Forward",
        results=3,
        named_tuple="TokenScores",
        cpp_outputs=True,
        notes="""The two float results are differentiable. They are float32 because bfloat16 would
        be off by up to 0.03 nats at a `logprob` of -10. A token whose softmax is NaN gives NaN, NaN
        and -1.""",
        accuracy="""`argmax` is exact, unless other logits are within their errors of the largest.
        It may then be any of those.""",
    )
    doc = """the gradients of `token_scores`, as `linear_cross_entropy_grad` does.

    An upstream gradient that is absent counts as zeros."""
    first = optional(upstream(logprob, doc="the gradient of the forward op's `logprob`"))
    inputs = [first, *op.inputs, SAVED_STATS, further_upstream(entropy)]
    return [op, backward(op, doc, inputs, GRADIENTS)]


def token_statistics() -> list[Op]:
    def classes(name: str, doc: str) -> Operand:
        return Operand(
            name, "RowVectors", "Integer", doc, optional=True, domain="ClassOrPadding", mask=TARGET
        )

    def per_token(name: str, doc: str) -> Operand:
        return Operand(name, "PerRow", "Loss", doc, optional=True)

    candidates = classes("candidates", "further classes to score, [tokens..., k]; -1 is padding")
    support = classes(
        "support",
        "the classes over which, with the target, the log-probabilities are normalised, "
        "[tokens..., n]; -1 is padding",
    )
    logprob = Operand("logprob", "PerRow", "Loss")
    entropy = per_token("entropy", "-sum(p * log(p))")
    argmax = Operand("argmax", "PerRow", "Int64", "the lowest of the best classes", optional=True)
    mean_logit = per_token("mean_logit", "the mean of the logits, after the scale and the cap")
    squares = per_token("log_sum_sq_probs", "log(sum(p**2))")
    of_candidates = Operand(
        "candidate_logprobs",
        "RowVectors",
        "Compute",
        "shaped as `candidates`, with 0 at the padding; float32, or float64 for a float64 input",
        optional=True,
        comes_with=candidates,
    )
    ignore_index = replace(IGNORE_INDEX, doc="tokens with this label give 0, and -1 for `argmax`")
    op = Op(
        "token_statistics",
        """each token's `logprob` of its target, and any further results that are asked for.

        Those that `token_scores` has are as it gives them. A `support` changes only `logprob` and
        `candidate_logprobs`.""",
        [INPUT, LINEAR_WEIGHT, TARGET, LINEAR_BIAS, candidates, support],
        [logprob, entropy, argmax, mean_logit, squares, of_candidates, STATS],
        Options(
            "token_statistics",
            [
                ignore_index,
                LOGIT_SCALE,
                SOFTCAP,
                SCRATCH_BYTES,
                replace(ALLOW_BFLOAT16, appended_in=None),
            ],
        ),
        ulps=ULPS,
        shape="shape_of_token_statistics",
        enum="token_statistics::Forward",
        named_tuple="TokenStatistics",
        on_request=5,
        cpp_outputs=True,
        notes="""All results come from one pass over the logits, and one that is not asked for costs
        nothing. Every float result is differentiable. `mean_logit` is -inf if a class is masked. An
        ignored token's `candidates` and `support` may hold anything.

        A class may repeat in `candidates`. `support` lists the classes that a token could have been
        drawn from, as after top-k or top-p sampling. A repeated class counts once there, and the
        target always belongs to it. A candidate outside the support gives -inf.""",
        accuracy="""The ULP of `mean_logit` are those of the mean of |z|. The ULP of
        `log_sum_sq_probs` are those of three times -log of the largest p.""",
    )
    doc = """the gradients of `token_statistics`, as `linear_cross_entropy_grad` does.

    An upstream gradient that is absent counts as zeros."""
    first = optional(upstream(logprob, doc="the gradient of the forward op's `logprob`"))
    further = map(further_upstream, (entropy, mean_logit, squares, of_candidates))
    return [op, backward(op, doc, [first, *op.inputs, SAVED_STATS, *further], GRADIENTS)]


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
        doc="divides both sides' logits, after any cap; the loss is not multiplied by its square",
    )
    beta = Real(
        "beta",
        0.0,
        0,
        1,
        doc="0 gives KL(teacher, student) and 1 KL(student, teacher); between them it is beta "
        "KL(teacher, m) + (1 - beta) KL(student, m), with m = beta teacher + (1 - beta) student",
    )
    later_options = [
        beta,
        replace(LOGIT_SCALE, doc="multiplies the student's logits"),
        SOFTCAP,
        replace(LOGIT_SCALE, name="teacher_logit_scale", doc="as `logit_scale`, for the teacher"),
        replace(SOFTCAP, name="teacher_softcap", doc="as `softcap`, for the teacher"),
    ]
    bias = replace(LINEAR_BIAS, appended_in=1)
    gradients = [*GRADIENTS[:2], optional(gradient(bias, bias.extent, "OfInput"))]
    entropy = Operand(
        "entropy",
        "PerRow",
        "Loss",
        "the student's entropy for each token, whatever the reduction",
        optional=True,
        appended_in=1,
    )
    op = Op(
        "linear_kl_div",
        """a teacher's divergence from the student whose logits are input @ linear_weight.T.

        By default that is KL(teacher, student). The teacher is either `teacher_input` with
        `teacher_weight`, or `teacher_logprobs` with `teacher_indices`. Those probabilities are
        renormalised, and take no bias, scale or cap.""",
        [
            INPUT,
            LINEAR_WEIGHT,
            teacher("input", "RowVectors", "Float", "hidden states, [tokens..., any width]"),
            teacher("weight", "ClassVectors", "Float", "[classes, the teacher's width]"),
            teacher("logprobs", "RowVectors", "Float", "its top k, [tokens..., k]"),
            replace(indices, domain="ClassIndex", mask=mask),
            mask,
            bias,
            replace(teacher("bias", "PerClass", "Float", "one for each class"), appended_in=1),
        ],
        [LOSS, *gradients, entropy],
        Options(
            "linear_kl_div",
            [temperature, REDUCTION, SCRATCH_BYTES, ALLOW_BFLOAT16]
            + [replace(option, appended_in=1) for option in later_options],
        ),
        ulps=ULPS,
        check="check_linear_kl_div",
        enum="linear_kl_div::Forward",
        cpp_outputs=True,
        notes="""Each model has its own bias, scale and cap, and the teacher has no gradient. A
        `beta` between 0 and 1 gives the generalised Jensen-Shannon divergence, which tends to 0 at
        either end, and not to the two KL divergences. Any `beta` above 0 takes a second sweep over
        a chunk's logits, but no further matrix product.

        With a top k, the teacher's q is softmax(teacher_logprobs / temperature) over those k
        entries, while the student's p still spans every class. An entry of -inf has q = 0, and a
        kept token's index outside the classes is an error. Repeated indices are separate terms if
        `beta` is 0, and otherwise add up.

        A class that both models mask adds nothing. KL(a, b) is +inf if b masks a class that a does
        not, however small a is there. So KL(student, teacher) from a top k is infinite unless the
        student masks the other classes. Such a token has a gradient of 0, while a token with an
        infinite KL(teacher, student) still has the gradient p - q. The Jensen-Shannon form is
        always finite.""",
        accuracy="""The loss's ULP are those of sum(|p - q|), and the errors of log p and log q are
        carried through each class's term, such as q log(q / p) + p - q. Both shrink as the
        distributions come together, so the loss is never negative, and is exactly 0 for equal ones.
        The exception is a top k with a `beta` of 0. Its ULP are those of sum(q * (|log q| + |log
        p|)), so it may be just below 0.""",
    )
    doc = "the gradients of `linear_kl_div`, as `linear_cross_entropy_grad` does."
    inputs = [cross_entropy.UPSTREAM, *op.inputs, further_upstream(entropy)]
    return [op, backward(op, doc, inputs, gradients)]


FAMILY = Family(
    "head",
    "head",
    """The language-model head: from hidden states to a loss or to scores, without the logits.

    A gradient has the shape and dtype of its input, or float32 for a 16-bit one. A forward op can
    make the loss's own gradients too, which saves one matrix product over a call of their own.

    These ops need a workspace. `scratch_bytes` is the most that they ask for, by default 64 MiB on
    the cpu. Where one chunk of tokens needs more, they ask for that. A `grad_linear_weight` that is
    not dense rows of float32 (float64 for a float64 input) adds such a copy.""",
    [*linear_cross_entropy(), *token_scores(), *token_statistics(), *linear_kl_div()],
    enum_header="head.h",
    notes="""The logits are linear_weight @ input + linear_bias, in the compute type, and a bias of
    -inf masks a class. Each tensor may have any float type. Weights and biases may lie at any
    address, as they do in a memory-mapped checkpoint. A token is ignored if it is labelled
    `ignore_index`, or if its `mask` is false. Its loss and gradient are then exactly 0 whatever it
    holds, and on the cpu it costs no matrix product.

    Gradients are summed in the compute type and rounded once, and an unwanted one costs no product.
    A gradient op makes the logits again, so it and a forward call take four products together. On
    the cpu, up to half of the float32 copy of a 16-bit weight's gradient lies in that gradient's
    own memory, if it is dense.

    On the cpu, the bits of a token's scores and of its own loss depend neither on the other tokens
    nor on `scratch_bytes`. The last bits of the weight's and the bias's gradients may depend on
    `scratch_bytes`. `allow_bfloat16` rounds a teacher's factors too, and changes the type of no
    logit, sum or result. It does nothing for fewer than 256 classes, or on another device.

    Each op's error bound comes on top of the errors of its matrix products, which are carried
    through every later step. For terms t and their partial sums s, an element of a product may be
    off by 2 eps sum(|t|) + eps sum(|s|) / 2. The second part is the worst case of a plain loop. It
    is about sqrt(n) / 3 * eps sum(|t|) for n terms of mixed signs, and n / 4 * eps sum(|t|) for n
    equal terms. The bias counts as one more term.

    The logits' gradient is rounded to 16 bits before its products in two cases: on CUDA if the
    input and the weight have the same 16-bit type, and on a cpu with a bfloat16 kernel from 256
    classes on. That adds a relative error of 2**-8 in bfloat16 and 2**-11 in float16. float16 is
    scaled first, so its range costs only 2**-39 of the call's largest such gradient. Losses and
    scores get no such allowance.

    The cpu does not round the gradient at a token's label. It also adds the sum of a token's
    rounding errors, times an average of some of the weight's rows, to the input's gradient, so that
    a part that all rows share still cancels. The bound allows for that sum times the largest
    element that an unmasked row has in that column. The tests hold these gradients' errors to those
    of plain PyTorch in bfloat16, or below. A loss that is scaled afterwards rounds its bfloat16
    gradients twice, which can put their error up to 40% above PyTorch's. `divisor` avoids that.

    A bfloat16 kernel may take a subnormal factor for 0. Where `allow_bfloat16` takes effect, the
    bounds are those for the rounded factors.""",
)
