"""Connectionist temporal classification. src/ops/ctc_batch.cc has its shapes and checks."""

from dataclasses import replace

from .common import LOSS, REDUCTION
from .op import Family, Op, gradient_op
from .operands import Operand, gradient, optional, upstream
from .options import Flag, Integer, Options

LOG_PROBS = Operand("log_probs", "Full", "Float", "[frames, batch, classes]")
LOGITS = replace(LOG_PROBS, name="logits")
SEQUENCES = [
    Operand(
        "targets",
        "Custom",
        "Integer",
        "the labels, none of them the blank: [batch, any length] with any padding, or all "
        "sequences' labels end to end in one dimension",
        domain="SequenceLabel",
    ),
    Operand(
        "input_lengths",
        "Custom",
        "Integer",
        "[batch]; how many frames each sequence has. Later frames are not read",
        domain="FrameCount",
    ),
    Operand(
        "target_lengths",
        "Custom",
        "Integer",
        "[batch]; how many labels each sequence has",
        domain="LabelCount",
    ),
]

OPTIONS = Options(
    "ctc_loss",
    [
        Integer("blank", 0, lowest=0, doc="the class that stands for no label"),
        REDUCTION,
        Flag("zero_infinity", doc="makes an infinite loss, and its gradient, 0"),
    ],
    header="ctc_options",
)


def with_gradient(op: Op, doc: str) -> list[Op]:
    return [op, gradient_op(op, doc, [upstream(LOSS), *op.inputs], [gradient(op.inputs[0])])]


CTC_LOSS = Op(
    "ctc_loss",
    """minus the log-probability of each sequence's labels, over all their alignments.

    The mean divides each sequence's loss by its number of labels, or by 1 if it has none, and
    then averages over the batch.""",
    [LOG_PROBS, *SEQUENCES],
    [LOSS, optional(gradient(LOG_PROBS))],
    OPTIONS,
    ulps=6,
    check="check_ctc_loss",
    shape="ctc_loss_shape",
    enum="ctc::Forward",
    notes="""A sequence with too few frames for its labels, or whose every alignment meets a -inf,
    has an infinite loss. Its frames' gradient is NaN, or 0 if its upstream gradient is 0. Where
    there are enough frames, a NaN or +inf at the blank or at one of the labels makes both NaN. No
    other class is read. A bad length or label is an error that names the sequence.""",
    accuracy="""The lattice is in float64 and cannot underflow. It adds an error of up to 1e-15
    times the sum of the frames' count and the loss: an absolute error to the loss, and a relative
    one to the gradient.""",
)

# Kernels number its operands, and its gradient op's, as those of `ctc_loss`.
WITH_LOGITS = replace(
    CTC_LOSS,
    name="ctc_loss_with_logits",
    doc="`ctc_loss` of log_softmax(logits), without storing the log-probabilities.",
    inputs=[LOGITS, *SEQUENCES],
    outputs=[LOSS, optional(gradient(LOGITS))],
    enum="",
    notes="""A frame that has NaN, +inf or only -inf makes its sequence's loss and gradient NaN. The
    other edge cases are those of `ctc_loss`.""",
    accuracy="""As `ctc_loss`, but the tiny loss of a confident prediction keeps its digits. The
    gradient's bound is relative to its two terms, the softmax and the alignment's probability.""",
)

OPS = [
    *with_gradient(
        CTC_LOSS,
        """the gradient of `ctc_loss` for the log-probabilities.

        It is minus the probability that the alignment has that class at that frame, whether or not
        the rows are normalised.""",
    ),
    *with_gradient(WITH_LOGITS, "the gradient of `ctc_loss_with_logits` for the logits."),
]

FAMILY = Family(
    "ctc",
    "ctc",
    """Connectionist temporal classification (CTC), the loss of speech and handwriting models.

    Without a reduction, `loss` is [batch]. For 16-bit inputs it may be float32. The forward op's
    gradient is for an upstream of 1, and is made in the same pass. These ops need a workspace.""",
    OPS,
    enum_header="ctc.h",
)
