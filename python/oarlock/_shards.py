"""Cross-entropy and token scores with the classes split into shards. See docs/sharding.md."""

from oarlock._call import ArrayLike, Options, Result, call


def shard_stats(
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    first_class: int = 0,
    total_classes: int = 0,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    scores: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the statistics of one shard's logits, [4, rows...], for `merge_shard_stats`.

    The options that `cross_entropy` has too mean the same.

    Args:
        target: labels among all classes, or the shard's part of the probabilities.
        weight: the shard's part of the class weights.
        first_class: the number of the shard's first class, among all.
        total_classes: in all shards; 0 if this shard is the last.
        scores: add three statistics, for the entropy and the argmax.
    """
    options: Options = {
        "axis": axis,
        "first_class": first_class,
        "total_classes": total_classes,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "scores": scores,
    }
    return call("shard_stats", (logits, target, weight), options, out, device, provider)


def merge_shard_stats(
    shards: ArrayLike,
    target: ArrayLike | None = None,
    *,
    axis: int = 0,
    ignore_index: int = -100,
    z_loss: float = 0.0,
    scores: bool = False,
    return_loss: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the statistics of all the classes, and with `return_loss` each row's cross-entropy.

    Args:
        shards: each shard's statistics, by rising classes, concatenated along `axis`.
        target: the labels, which tell the ignored rows.
    """
    options: Options = {
        "axis": axis,
        "ignore_index": ignore_index,
        "z_loss": z_loss,
        "scores": scores,
    }
    also = (return_loss,)
    return call("merge_shard_stats", (shards, target), options, out, device, provider, also)


def shard_backward(
    upstream: ArrayLike,
    logits: ArrayLike,
    target: ArrayLike,
    stats: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    entropy_upstream: ArrayLike | None = None,
    axis: int = -1,
    first_class: int = 0,
    total_classes: int = 0,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    scores: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient for one shard's logits. The other arguments are those of `shard_stats`.

    Args:
        upstream: the gradient of each row's loss.
        stats: the merged statistics.
        entropy_upstream: the gradient of each row's entropy, with `scores`.
    """
    options: Options = {
        "axis": axis,
        "first_class": first_class,
        "total_classes": total_classes,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "scores": scores,
    }
    inputs = (upstream, logits, target, stats, weight, entropy_upstream)
    return call("shard_backward", inputs, options, out, device, provider)
