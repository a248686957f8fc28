"""The ops on shards, in one process: split, merged and differentiated, they give the whole."""

import numpy as np
import pytest

import oarlock
from oarlock import _core

pytestmark = pytest.mark.kernels
HOSTS = ["cpu", "reference"]
DEVICES = HOSTS + [
    device.name
    for device in _core.devices()
    if device.name not in HOSTS
    and not device.unavailable
    and device.dtypes(_core.ops["shard_stats"])
]


@pytest.fixture(params=DEVICES)
def run(request):
    def run(function, *arrays, **options):
        if request.param in HOSTS:
            return function(*arrays, **options, device=request.param)

        def moved(value, device=request.param):
            is_array = hasattr(value, "__dlpack__")
            return oarlock.to_device(value, device) if is_array else value

        results = function(*map(moved, arrays), **{o: moved(v) for o, v in options.items()})
        if isinstance(results, tuple):
            return tuple(np.from_dlpack(moved(result, "cpu")) for result in results)
        return np.from_dlpack(moved(results, "cpu"))

    return run


def sharded(run, logits, labels, cuts, weight=None, entropy_upstream=None, **options):
    """Returns the merged statistics, the losses and the gradient of their sum."""
    total = logits.shape[-1]
    shards = [
        (
            logits[..., first:end],
            None if weight is None else weight[first:end],
            {"first_class": first, "total_classes": total, **options},
        )
        for first, end in zip([0, *cuts], [*cuts, total], strict=True)
    ]
    own = [run(oarlock.shard_stats, x, labels, w, **place) for x, w, place in shards]
    merging = {name: options[name] for name in ("z_loss", "scores") if name in options}
    stats, losses = run(
        oarlock.merge_shard_stats, np.concatenate(own), labels, return_loss=True, **merging
    )
    ones = np.ones_like(losses)
    gradients = [
        run(
            oarlock.shard_backward,
            ones,
            x,
            labels,
            stats,
            w,
            entropy_upstream=entropy_upstream,
            **place,
        )
        for x, w, place in shards
    ]
    return stats, losses, np.concatenate(gradients, -1)


@pytest.mark.parametrize(
    ("logits", "label", "options", "loss", "gradient"),
    [
        ([0, 1, 2, 3], 3, {"label_smoothing": 0.1}, 0.590190, None),
        ([20, 0], 0, {}, 2.061154e-9, [-2.061154e-9, 2.061154e-9]),
        ([3e7, 3e7, 3e7], 0, {}, np.log(3), [-2 / 3, 1 / 3, 1 / 3]),
        ([0, -200], 1, {}, 200, [1, -1]),
        ([1, -np.inf, 0], 0, {}, 0.313262, [-0.268941, 0, 0.268941]),
        ([1, -np.inf, 0], 0, {"label_smoothing": 0.1}, np.inf, None),
        ([-np.inf, -np.inf], 0, {}, np.nan, [np.nan, np.nan]),
        ([0, np.inf], 0, {}, np.nan, [np.nan, np.nan]),
        ([np.nan, 1], -100, {"z_loss": 0.1}, 0, [0, 0]),
    ],
)
def test_hard_rows_at_every_cut(run, logits, label, options, loss, gradient):
    x, labels = np.array([logits], np.float32), np.array([label])
    for cuts in [*([cut] for cut in range(len(logits) + 1)), range(len(logits))]:
        _, losses, found = sharded(run, x, labels, cuts, **options)
        np.testing.assert_allclose(losses, [loss], rtol=1e-5)
        if gradient is not None:
            np.testing.assert_allclose(found, [gradient], rtol=1e-5)


def test_shards_give_the_whole_loss_and_scores(run):
    random = np.random.default_rng(0)
    x, labels = 3 * random.standard_normal((5, 200)), np.array([0, 69, 70, 199, -100])
    weight, cuts = random.uniform(0, 2, 200), [70, 70, 73]
    options = {"label_smoothing": 0.2, "logit_scale": 0.8, "softcap": 4.0, "z_loss": 0.01}
    _, losses, gradient = sharded(run, x, labels, cuts, weight, **options)
    whole = {"reduction": "none", "device": "reference", **options}
    np.testing.assert_allclose(losses, oarlock.cross_entropy(x, labels, weight, **whole), 1e-13)
    expected = oarlock.cross_entropy_grad(np.ones(5), x, labels, weight, **whole)
    np.testing.assert_allclose(gradient, expected, 1e-11, 1e-16)

    flow, head = random.standard_normal(4), (x[:4], np.eye(200), labels[:4])
    stats, _, gradient = sharded(run, x[:4], labels[:4], cuts, entropy_upstream=flow, scores=True)
    _, entropy, argmax = oarlock.token_scores(*head)[:3]
    np.testing.assert_allclose(stats[4], entropy, 1e-13)
    np.testing.assert_array_equal(stats[6], argmax)
    expected = oarlock.token_scores_grad(-np.ones(4), *head, entropy_upstream=flow)[0]
    np.testing.assert_allclose(gradient, expected, 1e-11, 1e-16)


def test_merged_statistics_merge_again(run):
    x, labels = np.random.default_rng(0).standard_normal((3, 9)), np.array([0, 4, 8])
    options = {"total_classes": 9, "scores": True, "label_smoothing": 0.1}
    own = [
        run(oarlock.shard_stats, x[:, j : j + 3], labels, first_class=j, **options)
        for j in (0, 3, 6)
    ]
    pair = run(oarlock.merge_shard_stats, np.concatenate(own[:2]), scores=True)
    merged = run(oarlock.merge_shard_stats, np.concatenate([pair, own[2]]), scores=True)
    np.testing.assert_allclose(merged, run(oarlock.shard_stats, x, labels, **options), 1e-13)


def test_an_argmax_beyond_float32s_integers_is_exact(run):
    x, first = np.array([[0, 2, 2]], np.float32), 5 * 2**24 + 2**23
    stats = run(oarlock.shard_stats, x, np.array([0]), first_class=first, scores=True)
    assert int(stats[5, 0]) * 2**24 + int(stats[6, 0]) == first + 1


X, LABELS = np.zeros((2, 3), np.float32), np.array([0, 7])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: oarlock.shard_stats(X, LABELS, first_class=-1), "first_class: expected 0 to"),
        (lambda: oarlock.shard_stats(X, LABELS, first_class=2**63 - 1), "first_class: expected"),
        (
            lambda: oarlock.shard_stats(X, LABELS, first_class=6, total_classes=8),
            "total_classes: expected at least 9",
        ),
        (
            lambda: oarlock.shard_stats(X, LABELS, total_classes=7),
            r"\[0, 7\).*got 7 at position \[1\]",
        ),
        (lambda: oarlock.merge_shard_stats(X), "shards: expected 4 statistics for each shard"),
        (
            lambda: oarlock.shard_backward(X[:, 0], X, LABELS, X.T),
            r"stats: expected shape \[4, 2\]",
        ),
        (
            lambda: oarlock.shard_backward(
                X[:, 0], X, LABELS, np.zeros((4, 2), np.float32), entropy_upstream=X[:, 0]
            ),
            "entropy_upstream: expected statistics that hold the entropy",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
