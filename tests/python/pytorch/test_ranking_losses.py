"""The cosine, triplet and multilabel margin losses, where PyTorch is wrong or is no guide."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch import nn
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot

pytestmark = pytest.mark.kernels

# The squares of these overflow or vanish.
EXTREMES = [
    (torch.float16, 2.0**10),
    (torch.bfloat16, 2.0**100),
    (torch.float32, 2.0**100),
    (torch.float64, 2.0**900),
    (torch.float32, 2.0**-100),
    (torch.float64, 2.0**-900),
]
ONE = torch.tensor([1])


def vector(*values, dtype=torch.float32, scale=1.0):
    return (torch.tensor([values], dtype=torch.float64) * scale).to(dtype).requires_grad_()


def loss_and_gradients(function, *inputs, **options):
    loss = function(*inputs, **options)
    gradients = torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])
    return loss.item(), [gradient[0].tolist() for gradient in gradients]


@pytest.mark.parametrize(("dtype", "scale"), EXTREMES, ids=str)
def test_a_cosine_ignores_the_lengths(dtype, scale):
    x, other = (vector(*v, dtype=dtype, scale=scale).detach() for v in ((3, 4), (4, 3)))
    tolerance = 4 * torch.finfo(dtype).eps
    assert oarlock.cosine_embedding_loss(x, other, -ONE, eps=0).item() == pytest.approx(
        0.96, rel=tolerance
    )
    gradient = oarlock.cosine_embedding_loss_grad(1.0, x, other, -ONE, eps=0)
    assert (gradient[0].double() * scale).tolist() == pytest.approx(
        [0.0448, -0.0336], rel=4 * tolerance
    )


@pytest.mark.parametrize(("dtype", "scale"), EXTREMES, ids=str)
@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_a_distance_needs_no_square_to_be_in_range(dtype, scale, p):
    points = [(0, 0), (3, 4), (0, 1)]
    ours = [vector(*point, dtype=dtype, scale=scale) for point in points]
    plain = [vector(*point, dtype=torch.float64) for point in points]
    margin = 1e-300
    loss, gradients = loss_and_gradients(ot.triplet_margin_loss, *ours, margin=margin, p=p, eps=0)
    expected, slopes = loss_and_gradients(F.triplet_margin_loss, *plain, margin=margin, p=p, eps=0)
    tolerance = 8 * torch.finfo(dtype).eps
    assert loss / scale == pytest.approx(expected, rel=tolerance)
    assert_close(gradients, slopes, rtol=0, atol=tolerance)


def test_equal_vectors_have_no_cosine_loss():
    x = torch.randn(100, 37)
    assert not ot.cosine_embedding_loss(x, x, ONE, reduction="none").any()


def test_a_zero_vector_in_float16():
    x, other = vector(0, 0, dtype=torch.float16), vector(3, 4, dtype=torch.float16)
    assert loss_and_gradients(ot.cosine_embedding_loss, x.detach(), other, ONE) == (1, [[0, 0]])


def test_a_row_with_another_target_is_ignored():
    inputs = vector(math.nan, 1), vector(math.inf, 1), torch.tensor([0])
    assert loss_and_gradients(ot.cosine_embedding_loss, *inputs) == (0, [[0, 0]] * 2)


@pytest.mark.parametrize("p", [1, 2, 3, math.inf])
def test_zero_and_infinite_distances(p):
    def run(*points, **options):
        inputs = [vector(*point) for point in points]
        return loss_and_gradients(ot.triplet_margin_loss, *inputs, p=p, eps=0, **options)

    assert run((1, 2), (1, 2), (1, 2), swap=True) == (1, [[0, 0]] * 3)
    assert run((1, 2), (0, 0), (math.inf, 2)) == (0, [[0, 0]] * 3)
    assert run((1, 2), (math.inf, 0), (0, 0))[0] == math.inf
    assert run((0, 0), (0, 1), (0, 2)) == (0, [[0, 0]] * 3)  # on the margin
    loss, gradients = run((0, 0), (0, 1), (math.nan, 9))
    assert torch.tensor(gradients).isnan().all() and math.isnan(loss)


def test_ties_share_the_gradient_as_in_pytorch():
    inputs = [vector(0, 0), vector(0, 0), vector(1, -1)]
    options = {"margin": 2.0, "p": math.inf, "eps": 0, "swap": True}
    ours = loss_and_gradients(ot.triplet_margin_loss, *inputs, **options)
    assert ours == (1, [[0.25, -0.25], [0.25, -0.25], [-0.5, 0.5]])


def test_a_distance_module_is_called_only_if_that_could_be_seen(monkeypatch):
    inputs = [torch.randn(4, 3, requires_grad=True) for _ in range(3)]
    ours, expected = ot.TripletMarginWithDistanceLoss(), nn.TripletMarginWithDistanceLoss()(*inputs)
    assert ours(*inputs).grad_fn.name() == "OarlockTripletMarginLossBackward"
    assert_close(torch.compile(ours, backend="eager", fullgraph=True)(*inputs), expected)
    seen = []
    ours.distance_function.register_forward_hook(lambda *_: seen.append(1))
    assert_close(ours(*inputs), expected)
    assert len(seen) == 2


def test_labels_count_as_often_as_they_are_listed_and_end_at_the_first_minus_one():
    x, target = vector(0.5, 0, 1, -3), torch.tensor([[0, 0, -1, 99]])
    assert loss_and_gradients(ot.multilabel_margin_loss, x, target) == (1, [[-1, 0.5, 0.5, 0]])


def test_many_long_rows_of_labels():
    """More rows than the workspace has room for at once."""
    x = torch.randn(70, 4100, dtype=torch.float64, requires_grad=True)
    target = torch.randint(4100, x.shape).index_fill(1, torch.tensor([3]), -1)
    assert_close(
        *[
            results_and_gradients(lambda x, m=m: m.multilabel_margin_loss(x, target), [x])
            for m in (ot, F)
        ]
    )


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (nn.CosineEmbeddingLoss(), [(3, 4), (3, 1)]),
        (nn.CosineEmbeddingLoss(-0.5, reduction="none"), [(1, 1), (3, 4)]),
        (nn.TripletMarginLoss(eps=-0.3, swap=True), [(3, 4)] * 3),
        (
            nn.TripletMarginWithDistanceLoss(distance_function=nn.PairwiseDistance(eps=-0.3)),
            [(3, 4)] * 3,
        ),
    ],
)
def test_convert_keeps_odd_calls_that_pytorch_accepts(module, shapes):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    inputs += [torch.tensor([1, -1, 1])] if len(shapes) == 2 else []
    expected = results_and_gradients(module, inputs)
    converted = ot.convert(copy.deepcopy(module))
    assert type(converted) is not type(module)
    assert_close(results_and_gradients(converted, inputs), expected)


X = torch.zeros(2, 3)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        (
            "multilabel_margin_loss",
            (X, torch.tensor([[0, -1, 9], [1, 3, -1]])),
            r"target: expected a class in \[0, 3\) or -1, got 3 at place 1 in row \[1\]",
        ),
        ("multilabel_margin_loss", (X, torch.full((2, 3), -2)), "target: .* got -2 at place 0"),
        ("cosine_embedding_loss", (X, X[:, :2], ONE), r"input1, input2, target: expected shapes"),
        ("cosine_embedding_loss", (X, X, torch.ones(5)), "input1, .* shapes that broadcast"),
        ("triplet_margin_loss", (X, X, X, 0.0), "margin: expected a number above 0, got 0.0"),
        ("triplet_margin_loss", (X, X, X, 1.0, math.nan), "p: expected"),
        ("triplet_margin_with_distance_loss", (X, X[0], X), "anchor, .* got 2, 1 and 2"),
    ],
)
def test_errors(name, inputs, message):
    with pytest.raises(ValueError, match=f"^{name}: {message}"):
        getattr(ot, name)(*inputs)
