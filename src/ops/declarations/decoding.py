"""`top_k` has no gradient op: its values are a gather, which every framework can differentiate."""

from .common import AXIS, CLASS_AXIS
from .op import Family, Op
from .operands import Operand
from .options import Integer, OptionalInteger, OptionalReal, Options, Real, Seed

K = Integer("k", 1, lowest=0, required=True, doc="how many, up to the length of the axis")

TOP_K = Op(
    "top_k",
    """the k largest `values` along an axis, largest first, and their `indices`.

    Ties take the lowest index, and NaN counts as the largest value.""",
    [Operand("x", type="Float")],
    [
        Operand("values", "Custom", "Same", "shaped as `x`, but with k along the axis"),
        Operand("indices", "Custom", "Int64", "int64, in the same shape"),
    ],
    Options("top_k", [K, AXIS], header="decoding_options"),
    ulps=0,
    check="check_top_k",
    shape="top_k_shape",
    enum="decoding::TopK",
    results=2,
    named_tuple="TopK",
    notes="""-0 equals 0. The op has no gradient op: scatter the upstream gradient to `indices`. On
    CUDA, a k above 2,048 needs a workspace.""",
)

SAMPLE_FIELDS = [
    Real("temperature", 1.0, 0, doc="divides the logits; 0 gives the first largest one"),
    OptionalInteger(
        "top_k", 0, lowest=1, doc="keeps this many of the largest logits, and any equal to the last"
    ),
    OptionalReal(
        "top_p", 1.0, 0, 1, doc="then keeps the fewest likeliest classes that have this probability"
    ),
    OptionalReal(
        "min_p", 0.0, 0, 1, doc="then keeps those at least this part as likely as the likeliest"
    ),
    Seed("seed", 0, doc="sets the random numbers; give each step its own"),
    CLASS_AXIS,
]

SAMPLE = Op(
    "sample",
    """one class for each row, drawn from the softmax of the logits that the filters keep.

    A draw depends on the seed, the row's number and the row's logits alone. A class whose logit is
    -inf is never drawn. A row that has NaN, or only -inf, is an error.""",
    [
        Operand("logits", type="Float", domain="Logits"),
        Operand(
            "seed", "Scalar", "Int64", "one int64, which is added to the option", optional=True
        ),
    ],
    [Operand("indices", "PerRow", "Int64", "int64, shaped as `logits` without the axis")],
    Options("sample", SAMPLE_FIELDS, header="decoding_options"),
    ulps=0,
    check="check_sample",
    enum="decoding::Sample",
    notes="""The options apply in the order below, and give the distribution of Transformers'
    warpers of the same names. `top_p` keeps at least one class. Where it cuts through equal logits
    it keeps the highest classes, as Transformers does when PyTorch's sort is stable. A temperature
    of 0 overrides the other options, and a positive one counts as at least 2**-126, or 2**-1022 for
    float64 logits. Classes at +inf share all the probability equally. On CUDA a bad row gives -1,
    and its error comes later.

    A seed is any integer of 64 bits, signed or not. As an array it lies on the logits' device, and
    the kernel reads it when it runs. Rows are numbered in row-major order, so a draw depends
    neither on the layout, the thread count nor the device.

    The class with the highest score wins, where a score is the logit over the temperature plus
    Gumbel noise. The noise takes 52 bits from Threefry-2x32 with 13 rounds, whose counter is the
    class. Its key is the row's output of SplitMix64, started from the seed.""",
    accuracy="""The sums for `top_p` are rounded, so devices may disagree on a class that is within
    1e-5 of that boundary.""",
)

FAMILY = Family(
    "decoding",
    "decoding",
    """Choosing the next token from its logits.

    Neither op sorts the vocabulary. On the cpu they need a workspace only for a k above 1024.
    docs/decoding.md is the guide.""",
    [TOP_K, SAMPLE],
    enum_header="decoding.h",
    notes="""On the cpu, threads share out the rows, and `sample` also splits up to three long ones.
    On CUDA, one block takes each row, which may have up to 2**30 elements.""",
)
