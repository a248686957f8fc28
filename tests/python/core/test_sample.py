"""`sample`: what a draw depends on, edge cases and errors. test_warpers.py has its distribution."""

import random

import numpy as np
import pytest
from decoding_devices import each_device, each_host, run
from numpy.testing import assert_array_equal

import oarlock

pytestmark = pytest.mark.kernels
INF, NAN = np.inf, np.nan
FILTERS = [{}, {"top_k": 20}, {"top_p": 0.6}, {"min_p": 0.1}]
FILTERS.append({"temperature": 1.7, "top_k": 1500, "top_p": 0.3, "min_p": 0.01})
each_filter = pytest.mark.parametrize("options", FILTERS, ids="+".join)


def logits(*shape, spread=2):
    return spread * np.random.default_rng(shape).standard_normal(shape, np.float32)


def drawn_classes(device, row, dtype="f4", **options):
    rows = np.tile(np.array(row, dtype), (300, 1))
    return sorted(set(run(oarlock.sample, device, rows, seed=1, **options).tolist()))


@each_device
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ([0, -INF, 0, -INF], {}, [0, 2]),
        ([-INF, -6e4, -INF], {"top_k": 2, "temperature": 1e30}, [1]),
        ([INF, 6e4, INF, -INF], {}, [0, 2]),
        ([INF, 0, INF, INF], {"top_p": 0.5, "min_p": 1}, [2, 3]),
        ([1, 3, 3, 2], {"temperature": 0, "top_p": 0.1}, [1]),
        ([1, 3, 3, 2.99], {"temperature": 1e-300}, [1, 2]),
        ([1, 0, 1, 2, 1], {"top_k": 2}, [0, 2, 3, 4]),
        ([0, -0.0, -1], {"top_k": 1}, [0, 1]),
        ([0, 0, 0], {"top_k": 2**62}, [0, 1, 2]),
        ([0, 0, 0, 0], {"top_p": 0.5}, [2, 3]),
        ([0, 0, 0, 0], {"top_p": 0.51}, [1, 2, 3]),
        ([0, 1, 0.5], {"top_p": 0}, [1]),
        ([0, 1, 1, 0.99], {"min_p": 1}, [1, 2]),
        # top_p is a part of what top_k leaves, and min_p comes after it.
        (np.log([4, 3, 2, 1]), {"top_k": 2, "top_p": 0.5}, [0]),
        (np.log([4, 3, 2, 1]), {"top_p": 0.5, "min_p": 0.6}, [0, 1]),
    ],
)
def test_the_classes_that_can_be_drawn(device, dtype, row, options, expected):
    assert drawn_classes(device, row, dtype, **options) == expected


@each_device
def test_the_ends_of_float32(device):
    assert drawn_classes(device, [-3e38, 3e38], temperature=3e38) == [0, 1]
    assert drawn_classes(device, [-3e38, 3e38], temperature=3e38, top_p=0.9) == [0, 1]
    assert drawn_classes(device, [-3e38, 3e38], temperature=3e38, top_p=0.8) == [1]
    assert drawn_classes(device, [1e30, 1e30, 0]) == [0, 1]


@each_device
@each_filter
def test_a_draw_depends_on_the_seed_the_row_and_the_logits_alone(device, options):
    def draw(x, **more):
        return run(oarlock.sample, device, x, **{"seed": 5} | options | more)

    x = logits(12, 2500).astype("f2").astype("f4")
    expected = oarlock.sample(x, seed=5, **options, device="reference")
    assert_array_equal(draw(x), expected)
    assert (draw(x, seed=6) != expected).any()
    assert len(set(draw(x[[0] * 12]).tolist())) > 1
    # Not on the dtype, the layout, the other rows, or masked classes at the end.
    assert_array_equal(draw(x.astype("f8")), expected)
    assert_array_equal(draw(x.astype("f2")), expected)
    assert_array_equal(draw(np.asfortranarray(x.reshape(3, 4, -1))).ravel(), expected)
    assert_array_equal(draw(np.ascontiguousarray(x.T), axis=0), expected)
    assert draw(x[0]) == expected[0]
    assert draw(np.concatenate([-x[:4], x[4:5]]))[4] == expected[4]
    assert_array_equal(draw(np.pad(x, [(0, 0), (0, 77)], constant_values=-INF)), expected)


@each_device
@pytest.mark.parametrize("k", [1, 50, 1100])
def test_classes_below_the_top_k_do_not_matter(device, k):
    """Even for a top_p that is so near a boundary that a sum's last bit decides."""
    x = logits(5000, spread=0.5)
    screened = np.where(x < np.sort(x)[-k], -INF, x)

    def draw(row, seed, top_p):
        return run(oarlock.sample, device, row, top_k=k, top_p=top_p, min_p=0.01, seed=seed)

    for seed in range(2):
        low, high, winner = 0.0, 1.0, draw(x, seed, 1.0)
        while low < (middle := (low + high) / 2) < high and high > 1e-9:
            low, high = (low, middle) if draw(x, seed, middle) == winner else (middle, high)
        for top_p in (low, high, 1.0):
            assert draw(screened, seed, top_p) == draw(x, seed, top_p)


@each_device
@pytest.mark.parametrize("options", [{}, {"temperature": 0.3}, {"temperature": 3, "min_p": 0.2}])
def test_without_top_k_and_top_p_only_the_maximum_and_the_winner_matter(device, options):
    x = logits(40, 2500) + 1000
    winners = run(oarlock.sample, device, x, seed=2, **options)
    assert (winners != x.argmax(1)).any()
    matters = (np.arange(2500) == winners[:, None]) | (x == x.max(1, keepdims=True))
    for kept in (matters, matters | (logits(2500) > 0)):
        screened = np.where(kept, x, -INF).astype("f4")
        assert_array_equal(run(oarlock.sample, device, screened, seed=2, **options), winners)


@each_filter
@pytest.mark.parametrize("spread", [0, 3])
def test_a_long_row_gives_the_same_whether_or_not_threads_share_it(options, spread):
    x = logits(5, 70001, spread=spread)
    for seed in range(3):
        expected = oarlock.sample(x, seed=seed, **options)
        assert_array_equal(oarlock.sample(x[:2], seed=seed, **options), expected[:2])
    assert oarlock.sample(x[0], seed=seed, **options, device="reference") == expected[0]


def test_a_long_tail_has_its_share():
    """2^18 classes, each 2^18 times less likely than the first, have half of the probability."""
    row = np.full(2**18 + 1, -18 * np.log(2), "f4")
    row[0] = 0
    drawn = oarlock.sample(np.broadcast_to(row, (400, len(row))), seed=0)
    tail = drawn[drawn > 0]
    assert abs(len(tail) - 200) < 40 and abs(tail.mean() / 2**18 - 0.5) < 0.08


def test_neighbouring_seeds_and_rows_are_independent():
    x = np.zeros((200, 4), "f4")
    drawn = np.array([oarlock.sample(x, seed=seed) for seed in range(200)])
    corner = drawn[:-1, :-1]
    for a, b in [
        (corner, drawn[1:, :-1]),
        (corner, drawn[:-1, 1:]),
        (drawn[1:, :-1], drawn[:-1, 1:]),
    ]:
        counts = np.bincount((4 * a + b).ravel())
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 45  # 15 degrees of freedom


def test_the_seed():
    x = np.zeros((50, 1000))
    assert_array_equal(oarlock.sample(x, seed=np.array([-3])), oarlock.sample(x, seed=np.int8(-3)))
    random.seed(1)
    first, second = oarlock.sample(x), oarlock.sample(x)
    random.seed(1)
    assert (oarlock.sample(x) == first).all() and (first != second).any()


@each_host
def test_shapes(device):
    assert oarlock.sample(np.float32(1), device=device) == 0
    assert oarlock.sample(np.empty((0, 2**40), "f4"), top_k=2**39, device=device).shape == (0,)
    with pytest.raises(ValueError, match=r"^sample: logits: expected at least one class, got"):
        oarlock.sample(np.empty((3, 0)), device=device)


@each_device
@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2, "top_p": 0.5}])
def test_nan_or_no_class_is_an_error(device, options):
    x = logits(2, 3, 2100)
    x[1, 2, 2099] = NAN
    with pytest.raises(IndexError, match=r"logits: expected no NaN, got one"):
        run(oarlock.sample, device, x, **options)
    x[1, 2] = -INF
    with pytest.raises(IndexError, match=r"logits: expected a class that is not -inf in each row"):
        run(oarlock.sample, device, x, **options)


def test_an_error_names_the_row():
    x = np.zeros((2, 5, 3))
    x[1, 4, 2] = NAN
    with pytest.raises(ValueError, match=r"^sample: logits: .* for class 4 in row \[1, 2\]$"):
        oarlock.sample(x, axis=1)


@pytest.mark.parametrize(
    ("error", "name", "values"),
    [
        (ValueError, "temperature", [-0.1, NAN, INF]),
        (ValueError, "top_k", [0, -1, 2**64]),
        (ValueError, "top_p", [-0.1, 1.1, NAN]),
        (ValueError, "min_p", [-0.1, 1.1, NAN]),
        (ValueError, "seed", [2**64, np.array([1, 2])]),
        (TypeError, "temperature", [None, "1"]),
        (TypeError, "top_k", [2.0, True]),
        (TypeError, "seed", [1.5, "1", np.array([1.0])]),
    ],
)
def test_bad_options(error, name, values):
    for value in values:
        with pytest.raises(error, match=f"^sample: {name}: expected .*, got "):
            oarlock.sample(np.zeros(3), **{name: value})


def test_a_temperature_below_float32_s_range_serves_float64_logits():
    logits = np.tile([0, 1e-40], (200, 1))
    assert oarlock.sample(logits, temperature=1e-42, seed=0).all()
