"""These ops have no gradient op: what differentiates a shard needs the other shards' statistics."""

from dataclasses import replace

from .common import (
    CLASS_AXIS,
    CLASS_WEIGHT,
    IGNORE_INDEX,
    LABEL_SMOOTHING,
    LOGIT_SCALE,
    SOFTCAP,
    Z_LOSS,
)
from .cross_entropy import GRAD_LOGITS, LOGITS, TARGET
from .op import Family, Op
from .operands import Operand, optional
from .options import Flag, Integer, Options

ULPS = 12

SHARD_TARGET = replace(
    TARGET, doc="labels among all classes, or the shard's part of the probabilities"
)
WEIGHT = replace(CLASS_WEIGHT, doc="the shard's part of the class weights")
STATS = Operand("stats", "RowStats", "Compute")
SCORES = Flag("scores", doc="there are three more statistics, for the entropy and the argmax")

SHARD_OPTIONS = Options(
    "shard",
    [
        CLASS_AXIS,
        Integer("first_class", 0, doc="the number of the shard's first class, among all"),
        Integer("total_classes", 0, doc="in all shards; 0 if this shard is the last"),
        IGNORE_INDEX,
        LABEL_SMOOTHING,
        LOGIT_SCALE,
        SOFTCAP,
        Z_LOSS,
        SCORES,
    ],
)
MERGE_AXIS = Integer("axis", 0, doc="along which the shards' statistics follow each other")

SHARD_STATS = Op(
    "shard_stats",
    "the statistics of one shard's logits, [4, rows...], for `merge_shard_stats`.",
    [LOGITS, SHARD_TARGET, WEIGHT],
    [STATS],
    SHARD_OPTIONS,
    ulps=ULPS,
    check="check_shard",
    shape="shard_shape",
    enum="shards::Stats",
    positional=("weight",),
    notes="""For the logits z and the target weights a of `cross_entropy`, the statistics are
    max(z), log(sum(exp(z - max))), sum(a) and sum(a * (max - z)). The first two stay apart, so that
    a confident row and a large offset lose nothing. `scores` adds the entropy, the argmax divided
    by 2**24, and its remainder, which are both exact in float32.

    An empty shard, or a row of only -inf, has -inf in the first two places. A logit of NaN or +inf
    makes everything but sum(a) NaN. An ignored row is measured like any other, but has a = 0.""",
)

MERGE_SHARD_STATS = Op(
    "merge_shard_stats",
    """the statistics of all the classes.

    All options but `axis` must be those that the shards' statistics were made with.""",
    [
        Operand(
            "shards",
            "Full",
            "Float",
            "each shard's statistics, by rising classes, concatenated along `axis` as an "
            "all-gather leaves them",
        ),
        optional(Operand("target", "PerRow", "Integer", "the labels, which tell the ignored rows")),
    ],
    [STATS, optional(Operand("loss", "PerRow", "Compute", "each row's cross-entropy"))],
    Options("merge_shard_stats", [MERGE_AXIS, IGNORE_INDEX, Z_LOSS, SCORES]),
    ulps=ULPS,
    check="check_merge_shard_stats",
    shape="shard_shape",
    enum="shards::Merge",
    positional=("target",),
    notes="""Merged statistics have the same form as a shard's, so merging can go in stages. The
    order of the shards alone decides the bits. For merged statistics s, a row's loss is s[3] + s[2]
    * s[1] + z_loss * (s[0] + s[1])**2, or 0 if the row is ignored.""",
    accuracy="A merge may lose a further half ULP for each shard.",
)

SHARD_BACKWARD = replace(
    SHARD_STATS,
    name="shard_backward",
    doc="the gradient for one shard's logits.",
    inputs=[
        Operand("upstream", "PerRow", "Float", "the gradient of each row's loss"),
        LOGITS,
        SHARD_TARGET,
        replace(STATS, doc="the merged statistics"),
        WEIGHT,
        Operand(
            "entropy_upstream",
            "PerRow",
            "Float",
            "the gradient of each row's entropy, with `scores`",
            optional=True,
        ),
    ],
    outputs=[GRAD_LOGITS],
    primary=1,
    notes="An ignored row has a gradient of 0.",
    enum="shards::Backward",
)

C_CONSTANTS = """\
/* Statistics are [count, rows...], in float32, or float64 for float64 logits. These are their
 * places, for the logits z after the scale and the cap, and each class's target weight a. */
enum {
  OAR_STAT_MAX = 0,       /* of z */
  OAR_STAT_LOG_SUM = 1,   /* the log of the sum of exp(z - max) */
  OAR_STAT_SHARE = 2,     /* the sum of a */
  OAR_STAT_GAP = 3,       /* the sum of a (max - z) */
  OAR_STATS_FOR_LOSS = 4, /* the count without `scores` */
  OAR_STAT_ENTROPY = 4,
  /* The first class with the largest z is HIGH * OAR_ARGMAX_RADIX + LOW, exact in float32 too. */
  OAR_STAT_ARGMAX_HIGH = 5,
  OAR_STAT_ARGMAX_LOW = 6,
  OAR_STATS_FOR_SCORES = 7 /* the count with `scores` */
};
enum { OAR_ARGMAX_RADIX = 1 << 24 };"""

FAMILY = Family(
    "shards",
    "shards",
    """Cross-entropy and token scores with the classes split into shards, as over several processes.

    Each process sums up its shard's logits in a few statistics for each row. The caller gathers
    those, by MPI, NCCL or anything else. Each process then merges them, and differentiates its own
    shard. docs/sharding.md is the guide.""",
    [SHARD_STATS, MERGE_SHARD_STATS, SHARD_BACKWARD],
    enum_header="shard_operands.h",
    c_constants=C_CONSTANTS,
    notes="""The caller reduces the rows' losses. For a mean, give each row the upstream gradient 1
    / divisor. Under class weights, a mean with a `z_loss` has two divisors. To need only one, scale
    the weights so that those of the kept rows' labels average 1, and divide by the number of those
    rows.

    For the error bounds, the statistics that an op is given count as exact.""",
)
