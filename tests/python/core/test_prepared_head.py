"""A prepared head gives what the ops give on its dense logits, on inputs made to break that."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch

import oarlock

pytestmark = pytest.mark.kernels

CLASSES, WIDTH = 4099, 83
DRAWS = [
    {"temperature": 0},
    {},
    {"temperature": 0.3},
    {"temperature": 30.0},
    {"top_k": 7},
    {"top_k": 20, "top_p": 0.7, "min_p": 0.01, "temperature": 2.0},
    {"min_p": 0.2},
    {"min_p": 0.2, "top_k": 10**9},
    {"top_p": 0.8},
]


def layer(classes=CLASSES, width=WIDTH):
    return torch.randn(classes, width) * (3 / width**0.5), torch.randn(3, width)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)


def assert_top_k_is_dense(head, hidden, k):
    expected, ours = oarlock.top_k(head.logits(hidden), k), head.top_k(hidden, k)
    assert_same_bits(ours.indices, expected.indices)
    assert_same_bits(ours.values, expected.values)


def assert_is_dense(head, hidden):
    for k in (1, 10):
        assert_top_k_is_dense(head, hidden, k)
    logits = head.logits(hidden)
    for seed, options in enumerate(DRAWS):
        expected = oarlock.sample(logits, seed=seed, **options)
        assert_same_bits(head.sample(hidden, seed=seed, **options), expected)


def assert_screens_exactly(weight, hidden, k, **options):
    """A fresh head, which cannot have given up on its screen."""
    head = oarlock.PreparedHead(weight, **options)
    assert_top_k_is_dense(head, hidden, k)
    assert head.stats.screened_tokens == hidden[..., 0].numel()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("scale", "cap"), [(1, None), (0.7, None), (-2, None), (1.5, 9.0)])
def test_logits_and_choices(dtype, scale, cap):
    weight, hidden = (tensor.to(dtype) for tensor in layer())
    bias = torch.randn(CLASSES).to(dtype)
    head = oarlock.PreparedHead(weight, bias, logit_scale=scale, softcap=cap)
    exact = scale * (hidden.double() @ weight.double().T + bias.double())
    exact = exact if cap is None else cap * torch.tanh(exact / cap)
    logits = head.logits(hidden)
    assert logits.dtype == torch.promote_types(dtype, torch.float32)
    atol = 1e-12 if dtype == torch.float64 else 2e-5
    torch.testing.assert_close(logits.double(), exact, rtol=0, atol=atol)
    assert_is_dense(head, hidden)
    assert (head.stats.screened_tokens > 0) == (dtype != torch.float64)


@pytest.mark.parametrize("options", [each for each in DRAWS if each != {"top_p": 0.8}])
def test_each_kind_of_draw_is_screened(options):
    weight, hidden = layer()
    head = oarlock.PreparedHead(weight)
    logits = head.logits(hidden)
    for seed in range(40):
        expected = oarlock.sample(logits, seed=seed, **options)
        assert_same_bits(head.sample(hidden, seed=seed, **options), expected)
    stats = head.stats
    assert stats.screened_tokens == 120
    assert stats.rescored_rows < 0.03 * CLASSES * 120


@pytest.mark.parametrize("width", [1, 2, 15, 16, 17, 255, 273, 2047, 2061])
@pytest.mark.parametrize("tokens", [1, 7])
def test_widths_of_both_formats(width, tokens):
    weight, hidden = torch.randn(3001, width), torch.randn(tokens, width)
    assert_screens_exactly(weight, hidden, 1)
    assert_screens_exactly(weight, hidden, 1, calibration=torch.randn(20, width) + 0.1)


def test_the_copy_takes_half_of_bfloat16():
    narrow, wide = torch.zeros(1024, 896), torch.zeros(1024, 4096)
    assert oarlock.PreparedHead(narrow).stats.bytes < 0.8 * narrow.numel()
    assert wide.numel() < oarlock.PreparedHead(wide).stats.bytes < 1.02 * wide.numel()


def test_layouts_and_batches():
    weight, _ = layer()
    hidden = torch.randn(2, 700, WIDTH * 2)[..., ::2]
    bias = torch.randn(2 * CLASSES)[::2]
    expected = oarlock.PreparedHead(weight, bias.contiguous()).logits(hidden.contiguous())
    for stored in (weight.T.contiguous().T, torch.cat([weight, weight], 1)[:, :WIDTH]):
        head = oarlock.PreparedHead(stored, bias)
        assert_same_bits(head.logits(hidden), expected)
        assert_same_bits(head.logits(hidden[1, 5]), expected[1, 5])
        assert_is_dense(head, hidden[0, 0])
        assert head.stats.screened_tokens > 0
    # More tokens than one chunk holds: each still draws as its own row.
    assert_same_bits(head.sample(hidden, seed=1), oarlock.sample(expected, seed=1))
    assert head.top_k(hidden[:0], 3).values.shape == (0, 700, 3)
    assert head.top_k(hidden[0, :2], 0).indices.shape == (2, 0)
    assert_top_k_is_dense(head, hidden[0, :2], CLASSES)


def test_ties_take_the_lowest_index_and_all_stay_in_a_draw():
    weight, hidden = layer()
    tied = torch.randperm(CLASSES)[:100].sort().values
    weight[tied] = hidden[0] / 4
    head = oarlock.PreparedHead(weight)
    assert head.top_k(hidden[0], 5).indices.tolist() == tied[:5].tolist()
    drawn = {int(head.sample(hidden[0], top_k=2, seed=seed)) for seed in range(200)}
    assert len(drawn) > 60 and drawn <= set(tied.tolist())
    assert head.stats.screened_tokens == 201


@pytest.mark.parametrize(("width", "top"), [(64, 31), (2048, 127)])
@pytest.mark.parametrize("scale", [1, -1])
def test_a_hidden_state_along_a_row_s_error(width, top, scale):
    """The bound is tight here: the winner's codes give 0, and its logit is all rounding error."""
    signs = torch.randn(width).sign()
    signs[0] = 0
    # Here and in the next two tests, the head takes its statistics from every second row. Those
    # are 0, so it shifts and scales nothing.
    # Column 0 makes the step 1, so the rivals' estimates are exact, and just lose.
    weight = torch.zeros(1024, width)
    weight[1] = 0.499 * signs
    rivals = int(0.498 * (width - 1))
    weight[3:81:2, 1 : 1 + rivals] = signs[1 : 1 + rivals]
    weight[1:81:2, 0] = top
    head = oarlock.PreparedHead(weight, logit_scale=scale)
    assert int(head.top_k(scale * signs, 1).indices) == 1
    assert head.stats.screened_tokens == 1


def test_a_row_along_the_hidden_state_s_error():
    """One huge element makes the step 1, so the small ones are rounded to 0. They decide."""
    signs = torch.randn(64).sign()
    hidden = 0.49 * signs
    hidden[:2] = torch.tensor([32767, 28])
    weight = torch.zeros(1024, 64)
    weight[1, 2:] = 31 * signs[2:]
    weight[3:81:2, 1] = 31
    head = oarlock.PreparedHead(weight)
    assert int(head.top_k(hidden, 1).indices) == 1
    assert head.stats.screened_tokens == 1


def test_logits_that_are_all_rounding_error():
    """The rows and the state are their own codes, and each exact product is 0."""
    half = torch.randint(16000, 32768, (100,)).float()
    half[0] = 32767
    rows = torch.randint(20, 32, (200, 100)).float()
    rows[:, 0] = 31
    weight, bias = torch.zeros(1024, 200), torch.full((1024,), -1e6)
    weight[1:400:2], bias[1:400:2] = torch.cat([rows, -rows], 1), 0
    hidden = half.repeat(2)
    assert oarlock.PreparedHead(weight, bias).logits(hidden).max() > 0
    assert_screens_exactly(weight, hidden, 1, linear_bias=bias)


def test_rows_that_nearly_tie():
    """Rows that differ by less than the dense head's own rounding, which then decides the order."""
    weight, hidden = layer()
    common = 1000 * hidden[0].sign()
    weight[:300] = common + 1e-4 * torch.randn(300, WIDTH)
    for calibration in (None, hidden[0], hidden[0] * 1.0001):
        assert_screens_exactly(weight, hidden[0], 5, calibration=calibration)
    assert_is_dense(oarlock.PreparedHead(common + 1e-4 * weight, calibration=hidden[0]), hidden[0])


@pytest.mark.parametrize("weight_power", [-140, -100, -60, 0, 30, 45, 100])
@pytest.mark.parametrize("hidden_power", [-140, -60, 0, 30, 45])
def test_extreme_magnitudes(weight_power, hidden_power):
    weight, hidden = layer(1000, 20)
    weight, hidden = weight * 2.0**weight_power, hidden * 2.0**hidden_power
    for calibration in (None, hidden, hidden * 2.0**20):
        assert_top_k_is_dense(oarlock.PreparedHead(weight, calibration=calibration), hidden, 3)


@pytest.mark.parametrize(("weight_power", "hidden_power"), [(-30, -30), (-30, 35), (35, 35)])
def test_wide_magnitudes_are_still_screened(weight_power, hidden_power):
    weight, hidden = layer()
    assert_screens_exactly(weight * 2.0**weight_power, hidden * 2.0**hidden_power, 3)


def test_outliers():
    weight, hidden = layer()
    weight[5] *= 1e30
    weight[9] *= 1e4
    weight[1001, 3] = -1e3
    weight[:, 7] *= 300
    hidden[1, 11] = 200
    assert_is_dense(oarlock.PreparedHead(weight), hidden)
    assert_is_dense(oarlock.PreparedHead(weight, calibration=hidden), hidden)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("where", ["weight", "bias", "hidden", "calibration"])
@pytest.mark.parametrize("options", [{}, {"softcap": 20.0, "logit_scale": -1}])
def test_nan_and_infinities(value, where, options):
    weight, hidden = layer()
    tensors = {"weight": weight, "bias": torch.zeros(CLASSES), "hidden": hidden}
    tensors["calibration"] = torch.randn(8, WIDTH)
    tensors[where].view(-1)[[100, 200]] = value
    head = oarlock.PreparedHead(
        weight, tensors["bias"], calibration=tensors["calibration"], **options
    )
    assert_top_k_is_dense(head, hidden, 5)
    assert (head.stats.screened_tokens == 0) == (where == "hidden")
    if head.logits(hidden).isnan().any():
        for draw in DRAWS:
            with pytest.raises(IndexError, match=r"PreparedHead.sample: input: row \d: .*NaN"):
                head.sample(hidden, **draw)
    else:
        assert_is_dense(head, hidden)


def test_a_bias_that_masks_nearly_every_class():
    weight, hidden = layer()
    bias = torch.full((CLASSES,), -float("inf"))
    with pytest.raises(IndexError, match="not -inf"):
        oarlock.PreparedHead(weight, bias).sample(hidden)
    bias[[17, 3000]] = 0
    head = oarlock.PreparedHead(weight, bias)
    assert_is_dense(head, hidden)
    assert head.stats.rescored_rows == 2 * head.stats.screened_tokens > 0


def test_a_screen_that_fails_rests_and_is_tried_again():
    weight, hidden = layer()
    head = oarlock.PreparedHead(weight)
    assert_top_k_is_dense(head, torch.zeros(WIDTH), 3)  # every class ties
    for _ in range(32):
        head.top_k(hidden[0], 3)
    assert head.stats.screened_tokens == 0
    head.top_k(hidden[0], 3)
    head.top_k(torch.zeros(WIDTH), 3)
    head.top_k(hidden[0], 3)
    assert head.stats.screened_tokens == 2


def test_numpy_copies_and_a_changed_weight():
    weight, hidden = (tensor.numpy() for tensor in layer())
    head = oarlock.PreparedHead(weight)
    first = head.top_k(hidden, 4)
    assert isinstance(first.values, np.ndarray) and first.indices.dtype == np.int64
    for twin in (copy.deepcopy(head), pickle.loads(pickle.dumps(head))):
        np.testing.assert_array_equal(twin.top_k(hidden, 4).indices, first.indices)
    weight[1234] = hidden[0]
    assert head.top_k(hidden[0], 1).indices == [1234]
    weight[:, 5] = 100 * np.sign(hidden[0, 5]) * np.arange(CLASSES)
    assert head.top_k(hidden[0], 1).indices == [CLASSES - 1]


def test_a_counted_write_and_a_cycle():
    weight, hidden = layer()
    weight.head = oarlock.PreparedHead(weight)
    weight[77, 5] = 100 / hidden[0, 5]
    assert weight.head.top_k(hidden[0], 1).indices == 77
    alive = weakref.ref(weight)
    del weight
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("options", [each for each in DRAWS if each != {"top_p": 0.8}])
@pytest.mark.parametrize("change", [-100.0, 1.0])
def test_a_draw_holds_after_the_best_classes_are_adjusted(options, change):
    weight, hidden = layer()
    head = oarlock.PreparedHead(weight)
    dense = head.logits(hidden)
    adjusted = dense.topk(60).indices.repeat(1, 2)
    for seed in range(10):
        seeded = options | {"seed": seed}
        sparse = head._current().logits_to_sample(hidden, adjusted, seeded)
        assert sparse.isinf().float().mean() > 0.75
        ours, expected = (
            z.scatter(1, adjusted, z.gather(1, adjusted) + change) for z in (sparse, dense)
        )
        assert_same_bits(oarlock.sample(ours, **seeded), oarlock.sample(expected, **seeded))


def test_threads_share_a_head():
    weight, _ = layer()
    head, hidden = oarlock.PreparedHead(weight), torch.randn(4, 25, WIDTH)
    expected = oarlock.top_k(head.logits(hidden), 5).indices
    found = torch.zeros_like(expected)

    def decode(thread):
        for step in range(25):
            found[thread, step] = head.top_k(hidden[thread, step], 5).indices

    threads = [threading.Thread(target=decode, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(found, expected)


W, H = np.ones((6, 4), np.float32), np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: oarlock.PreparedHead(None), ValueError, "PreparedHead: linear_weight: expected"),
        (
            lambda: oarlock.PreparedHead(H),
            ValueError,
            r"linear_weight: .*\[classes, width\].*\[4\]",
        ),
        (lambda: oarlock.PreparedHead(W[:0]), ValueError, r"neither 0, got \[0, 4\]"),
        (lambda: oarlock.PreparedHead(W.astype(int)), TypeError, "linear_weight: .*got int64"),
        (lambda: oarlock.PreparedHead(W, H), ValueError, r"linear_bias: expected shape \[6\]"),
        (lambda: oarlock.PreparedHead(W, calibration=W.T), ValueError, r"calibration: .*\[4, 6\]"),
        (lambda: oarlock.PreparedHead(W, softcap=-1), ValueError, "softcap: .*got -1"),
        (lambda: oarlock.PreparedHead(W, logit_scale="2"), TypeError, "logit_scale: .*got str"),
        (lambda: oarlock.PreparedHead(W).top_k(H, 7), ValueError, "top_k: k: .*6 classes, got 7"),
        (lambda: oarlock.PreparedHead(W).top_k(H, -1), ValueError, "top_k: k: .*got -1"),
        (lambda: oarlock.PreparedHead(W).top_k(H[:3], 1), ValueError, r"input: .*4\].*got \[3\]"),
        (lambda: oarlock.PreparedHead(W).logits(None), ValueError, "logits: input: expected"),
        (lambda: oarlock.PreparedHead(W).logits([1.0] * 4), TypeError, "input: .*got list"),
        (lambda: oarlock.PreparedHead(W).sample(H, top_p=2), ValueError, "sample: top_p: .*got 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
