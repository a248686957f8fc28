"""Each op that eager PyTorch has too, and the values that its inputs may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch as ot

Function = Callable[..., Tensor]

# Each turns normal deviates into values for an input that has the case's shape.
VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "reals": lambda x: 2 * x,
    "probabilities": lambda x: x.sigmoid().clamp(0.01, 0.99),
    "log-probabilities": F.logsigmoid,
    "variances": lambda x: x.abs() + 0.5,
    "counts": lambda x: (3 * x).abs().round(),
    "bits": lambda x: (x > 0).float(),
    "signs": lambda x: 2.0 * (x > 0) - 1,
}
# These inputs have shapes of their own: a class for each row, and a slope for each channel.
LABELS, SLOPES = "labels", "slopes"
# So do a sign for each row, and lists of up to three labels.
ROW_SIGNS, LABEL_LISTS = "row signs", "label lists"


@dataclass(frozen=True)
class Op:
    ours: Function
    theirs: Function
    inputs: tuple[str, ...] = ("reals",)
    learned: int = 1  # how many of the inputs, from the first on, get a gradient
    reduction: str | None = None  # a loss's usual one
    # Whether its gradient can cancel to 0 everywhere, and so leave only rounding errors to compare.
    cancels: bool = False
    accepts: Callable[[tuple[int, ...]], bool] = lambda shape: True


def _pair(name: str, **options: object) -> tuple[Function, Function]:
    theirs = getattr(F if hasattr(F, name) else torch, name)
    return partial(getattr(ot, name), **options), partial(theirs, **options)


def _loss(name: str, *inputs: str, learned: int = 1, reduction: str = "mean") -> dict[str, Op]:
    return {name: Op(*_pair(name), inputs, learned, reduction)}


def _of_matrices(name: str, *inputs: str, learned: int = 1) -> dict[str, Op]:
    return {name: Op(*_pair(name), inputs, learned, "mean", True, lambda shape: len(shape) == 2)}


_PLAIN = (
    *("relu", "relu6", "leaky_relu", "hardtanh", "hardsigmoid", "hardswish", "hardshrink"),
    *("softshrink", "tanh", "sigmoid", "silu", "gelu", "elu", "celu", "selu", "softplus"),
    *("softsign", "mish", "logsigmoid", "tanhshrink", "rrelu"),
)
_ROWS = ("softmax", "log_softmax", "softmin", "logsumexp")

ACTIVATIONS = {
    **{name: Op(*_pair(name)) for name in _PLAIN},
    "gelu-tanh": Op(*_pair("gelu", approximate="tanh")),
    "threshold": Op(*_pair("threshold", threshold=0.5, value=-1.0)),
    "prelu": Op(*_pair("prelu"), ("reals", SLOPES), learned=2),
    "glu": Op(*_pair("glu"), accepts=lambda shape: shape[-1] % 2 == 0),
    "glu-1": Op(*_pair("glu", dim=1), accepts=lambda shape: len(shape) > 2 and shape[1] % 2 == 0),
    "swiglu": Op(ot.swiglu, lambda gate, up: F.silu(gate) * up, ("reals", "reals"), learned=2),
    "geglu": Op(ot.geglu, lambda gate, up: F.gelu(gate) * up, ("reals", "reals"), learned=2),
}
ELEMENTWISE_LOSSES = {
    **_loss("mse_loss", "reals", "reals"),
    **_loss("l1_loss", "reals", "reals"),
    **_loss("smooth_l1_loss", "reals", "reals"),
    **_loss("huber_loss", "reals", "reals"),
    **_loss("soft_margin_loss", "reals", "signs"),
    **_loss("hinge_embedding_loss", "reals", "signs"),
    **_loss("margin_ranking_loss", "reals", "reals", "signs", learned=2),
    **_loss("kl_div", "log-probabilities", "probabilities", reduction="batchmean"),
    **_loss("poisson_nll_loss", "reals", "counts"),
    **_loss("gaussian_nll_loss", "reals", "reals", "variances"),
    **_loss("binary_cross_entropy", "probabilities", "bits"),
    **_loss("binary_cross_entropy_with_logits", "reals", "bits"),
}
ROW_OPS = {
    **{name: Op(*_pair(name, dim=-1), cancels=True) for name in _ROWS},
    **{f"{name}-0": Op(*_pair(name, dim=0), cancels=True) for name in _ROWS},
    **{
        f"{name}-1": Op(*_pair(name, dim=1), cancels=True, accepts=lambda shape: len(shape) > 2)
        for name in _ROWS
    },
}
CLASS_LOSSES = {
    **_loss("cross_entropy", "reals", LABELS),
    "cross_entropy-soft": Op(*_pair("cross_entropy"), ("reals", "probabilities"), 1, "mean"),
    **_loss("nll_loss", "log-probabilities", LABELS),
    "multi_margin_loss": Op(
        *_pair("multi_margin_loss"), ("reals", LABELS), 1, "mean", accepts=lambda s: len(s) == 2
    ),
    **_loss("multilabel_soft_margin_loss", "reals", "bits"),
}
RANKING_LOSSES = {
    **_of_matrices("cosine_embedding_loss", "reals", "reals", ROW_SIGNS, learned=2),
    **_of_matrices("multilabel_margin_loss", "reals", LABEL_LISTS),
    **_loss("triplet_margin_loss", "reals", "reals", "reals", learned=3),
    **_loss("triplet_margin_with_distance_loss", "reals", "reals", "reals", learned=3),
}
FAMILIES = {
    "activations": ACTIVATIONS,
    "elementwise-losses": ELEMENTWISE_LOSSES,
    "rows": ROW_OPS,
    "class-losses": CLASS_LOSSES,
    "ranking-losses": RANKING_LOSSES,
}
OPS = {name: op for family in FAMILIES.values() for name, op in family.items()}
