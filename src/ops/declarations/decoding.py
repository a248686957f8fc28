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
)

FAMILY = Family(
    "decoding",
    "decoding",
    """Choosing the next token from its logits.

    Neither op sorts the vocabulary. On the cpu they need a workspace only for a k above 1024.
    docs/decoding.md is the guide.""",
    [TOP_K, SAMPLE],
    enum_header="decoding.h",
)
