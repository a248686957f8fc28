"""The cosine, triplet and multilabel margin losses."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import check_tensor, legacy_reduction
from oarlock.torch._early import EarlyOperator
from oarlock.torch._elementwise_losses import margin_ranking_loss
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._losses import run_loss
from oarlock.torch._operands import aligned, promoted, rounded
from oarlock.torch._operator import are_alike

__all__ = [
    "cosine_embedding_loss",
    "multilabel_margin_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]

Distance = Callable[[Tensor, Tensor], Tensor]

_cosine_embedding_loss = EarlyOperator("cosine_embedding_loss")
_multilabel_margin_loss = EarlyOperator("multilabel_margin_loss")
_triplet_margin_loss = EarlyOperator("triplet_margin_loss")


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return 1 - cos where the target is 1, and max(0, cos - margin) where it is -1.

    The inputs are two vectors of one length, or two batches of them. A batch of one broadcasts.
    So does a vector of one number, for which PyTorch computes the loss, as it is of no true cosine.
    """
    if isinstance(input1, Proxy) or isinstance(input2, Proxy) or isinstance(target, Proxy):
        return recorded(cosine_embedding_loss, locals())
    name = "cosine_embedding_loss"
    reduction = legacy_reduction(size_average, reduce, reduction)
    options = {"reduction": reduction, "margin": margin}
    x, other = promoted(name, input1=input1, input2=input2)
    check_tensor(name, "target", target)
    rank = target.dim() + 1
    has_ranks = rank <= 2 and x.dim() == rank and other.dim() == rank
    if has_ranks and (x.shape[-1] == 1) != (other.shape[-1] == 1):
        return F.cosine_embedding_loss(input1, input2, target, margin, reduction=reduction)
    if not has_ranks or x.shape[-1] != other.shape[-1]:
        raise ArgumentError(
            f"{name}: input1, input2, target: expected shapes [N, D], [N, D] and [N], or [D], [D] "
            f"and [], got {list(x.shape)}, {list(other.shape)} and {list(target.shape)}"
        )
    # The target is only compared, so it has neither a gradient nor a say in the type.
    if target.dtype != torch.int64:
        target = target.detach().to(x.dtype)
    x, other = _with_an_element(x), _with_an_element(other)
    if x.shape != other.shape or x.shape[:-1] != target.shape:
        x, other, targets = aligned(name, input1=x, input2=other, target=target.unsqueeze(-1))
        target = targets[..., 0]
    return rounded(run_loss(_cosine_embedding_loss, (x, other, target), options), (input1, input2))


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the sum of max(0, 1 - input[label] + input[j]) / C, over labels and other classes j.

    The target has the input's shape, and a row's labels end at its first -1.
    """
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(multilabel_margin_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction)}
    _multilabel_margin_loss.check_types((input, target))
    if input.dim() > 2 or (input.dim() > 0 and input.shape[-1] == 0):
        raise ArgumentError(
            "multilabel_margin_loss: input: expected at most two dimensions and one class or "
            f"more, got shape {list(input.shape)}"
        )
    if input.dim() + target.dim() == 1 and input.numel() == target.numel():  # [] beside [1]
        target = target.reshape(input.shape)
    return run_loss(_multilabel_margin_loss, (input, target), options)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return max(0, margin + d(anchor, positive) - d(anchor, negative)).

    d(a, b) is the p-norm of a - b + eps along the last dimension. With `swap`, d(positive,
    negative) stands for d(anchor, negative) where it is smaller. For a p below 1, which gives no
    true norm, and for a negative eps, PyTorch computes the distances.
    """
    if isinstance(anchor, Proxy) or isinstance(positive, Proxy) or isinstance(negative, Proxy):
        return recorded(triplet_margin_loss, locals())
    reduction = legacy_reduction(size_average, reduce, reduction)
    triplet = (anchor, positive, negative)
    _check_triplet("triplet_margin_loss", triplet, margin)
    return _with_norm("triplet_margin_loss", triplet, p, eps, margin, swap, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_loss` for any distance.

    The default distance, and a plain `torch.nn.PairwiseDistance`, run in that loss's kernel.
    """
    if isinstance(anchor, Proxy) or isinstance(positive, Proxy) or isinstance(negative, Proxy):
        return recorded(triplet_margin_with_distance_loss, locals())
    name, triplet = "triplet_margin_with_distance_loss", (anchor, positive, negative)
    _check_triplet(name, triplet, margin)
    if distance_function is None or distance_function is F.pairwise_distance:
        return _with_norm(name, triplet, 2, 1e-6, margin, swap, reduction)
    if type(distance_function) is nn.PairwiseDistance and _is_plain(distance_function):
        p, eps = distance_function.norm, distance_function.eps
        return _with_norm(name, triplet, p, eps, margin, swap, reduction)
    return _with_distance(distance_function, triplet, margin, swap, reduction)


def _is_plain(distance: nn.PairwiseDistance) -> bool:
    """Tell whether nothing would be missed if the module were not called."""
    hooks = [distance._forward_pre_hooks, distance._forward_hooks]
    hooks += [distance._backward_pre_hooks, distance._backward_hooks]
    is_changed = "forward" in distance.__dict__ or any(len(kind) > 0 for kind in hooks)
    return not distance.keepdim and not is_changed


def _with_an_element(vectors: Tensor) -> Tensor:
    """The ops refuse vectors without elements. A single 0 gives the same loss."""
    return vectors.sum(-1, keepdim=True) if vectors.shape[-1:] == (0,) else vectors


def _check_triplet(name: str, triplet: tuple[Tensor, Tensor, Tensor], margin: float) -> None:
    anchor, positive, negative = triplet
    check_tensor(name, "anchor", anchor)
    check_tensor(name, "positive", positive)
    check_tensor(name, "negative", negative)
    if not anchor.dim() == positive.dim() == negative.dim():
        raise ArgumentError(
            f"{name}: anchor, positive, negative: expected equal numbers of dimensions, got "
            f"{anchor.dim()}, {positive.dim()} and {negative.dim()}"
        )
    if isinstance(margin, (int, float)) and margin <= 0:
        raise ArgumentError(f"{name}: margin: expected a number above 0, got {margin}")


def _with_norm(
    name: str,
    triplet: tuple[Tensor, Tensor, Tensor],
    p: float,
    eps: float,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    anchor, positive, negative = triplet
    inputs = list(triplet)
    if not (are_alike(anchor, positive) and are_alike(anchor, negative)):
        inputs = aligned(name, anchor=anchor, positive=positive, negative=negative)
    # Where two of the three are broadcast along the vectors, their distance is of the shorter ones.
    have_one_length = anchor.shape[-1:] == positive.shape[-1:] == negative.shape[-1:]
    is_no_norm = isinstance(p, (int, float)) and p < 1
    if not have_one_length or is_no_norm or (isinstance(eps, (int, float)) and eps < 0):
        distance = partial(F.pairwise_distance, p=p, eps=eps)
        return _with_distance(distance, triplet, margin, swap, reduction)
    options = {"reduction": reduction, "margin": margin, "p": p, "eps": eps, "swap": bool(swap)}
    vectors = tuple([_with_an_element(input) for input in inputs])
    return rounded(run_loss(_triplet_margin_loss, vectors, options), triplet)


def _with_distance(
    distance: Distance,
    triplet: tuple[Tensor, Tensor, Tensor],
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    anchor, positive, negative = triplet
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = torch.minimum(far, distance(positive, negative))
    ones = near.new_ones([1] * near.dim())
    return margin_ranking_loss(far, near, ones, margin, reduction=reduction)
