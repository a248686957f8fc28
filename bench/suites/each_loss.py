"""Each loss beyond cross-entropy and its gradients, through `oarlock.torch` and `.backward()`."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from bench.floors import native
from bench.harness.case import (
    BYTES,
    COMPILED,
    EAGER,
    OURS,
    Call,
    Case,
    FasterOrNearFloor,
    Problem,
    Suite,
    Tolerance,
)

Loss = Callable[..., Tensor]
Make = Callable[[], Tensor]
PEERS = (EAGER, COMPILED)
ROWS, CLASSES = SHAPE = (4096, 1024)
# Most gradients are differences, so small ones are accurate in absolute terms only.
FLOAT32 = Tolerance(relative=1e-4, of_largest=1e-6)


def _reals() -> Tensor:
    return torch.randn(SHAPE).mul_(2)


def _probabilities() -> Tensor:
    return _reals().sigmoid_()


def _log_probabilities() -> Tensor:
    return _reals().log_softmax(1)


def _distributions() -> Tensor:
    return _reals().softmax(1)


def _variances() -> Tensor:
    return torch.rand(SHAPE).add_(0.5)


def _counts() -> Tensor:
    return torch.poisson(torch.full(SHAPE, 3.0))


def _bits() -> Tensor:
    return torch.randint(2, SHAPE).float()


def _signs() -> Tensor:
    return _bits().mul_(2).sub_(1)


def _labels() -> Tensor:
    return torch.randint(CLASSES, (ROWS,))


def _row_signs() -> Tensor:
    return torch.randint(2, (ROWS,)).mul_(2).sub_(1)


def _label_lists() -> Tensor:
    """Each row has one to eight labels."""
    return torch.randint(CLASSES, SHAPE).where(
        torch.arange(CLASSES) <= torch.randint(8, (ROWS, 1)), -1
    )


def _learned(make: Make) -> Make:
    return lambda: make().requires_grad_()


def _problem(
    ours: Loss, eager: Loss, compilable: Loss | None, inputs: list[Tensor], reads: bool
) -> Problem:
    learned = [tensor for tensor in inputs if tensor.requires_grad]

    with torch.no_grad():
        unreduced = ours(*inputs).dim() > 0
    upstream = torch.rand(SHAPE) if unreduced else None

    def drop_gradients() -> None:
        for tensor in learned:
            tensor.grad = None

    def step(function: Loss) -> Call:
        def call() -> list[Tensor]:
            drop_gradients()
            loss = function(*inputs)
            loss.backward(upstream)  # type: ignore[no-untyped-call]
            return [loss, *(tensor.grad for tensor in learned if tensor.grad is not None)]

        return call

    def saving(*tensors: Tensor) -> Tensor:
        return (compilable or eager)(*tensors)

    # By default Inductor saves a mask for losses with kinks, which on a CPU is slower than
    # recomputing it.
    def recomputing(*tensors: Tensor) -> Tensor:
        return checkpoint(compilable or eager, *tensors, use_reentrant=False)

    def compiled() -> list[Call]:
        ways = (saving, recomputing)
        return [step(torch.compile(way, fullgraph=True, dynamic=False)) for way in ways]

    def floor() -> list[Call]:
        read = [tensor.detach() for tensor in inputs if reads and tensor.shape == SHAPE]
        read = [tensor for tensor in read if tensor.is_floating_point()]  # lists end early
        read += [] if upstream is None else [upstream]
        return native.moves(read, [torch.empty(SHAPE) for _ in range(len(learned) + unreduced)])

    return Problem(
        {
            OURS: lambda: [step(ours)],
            EAGER: lambda: [step(eager)],
            **({COMPILED: compiled} if compilable else {}),
            BYTES: floor,
        },
        reset=drop_gradients,
    )


def _case(
    name: str,
    first: Make,
    *rest: Make,
    formula: Loss | None = None,
    reads: bool = True,
    compiles: bool = True,
    **options: object,
) -> Case:
    """`formula` stands in where PyTorch has no such function, or cannot compile it whole."""

    def make() -> Problem:
        ours = partial(getattr(ot, name), **options)
        eager = partial(getattr(F, name), **options) if hasattr(F, name) else formula
        assert eager is not None
        inputs = [_learned(first)(), *(other() for other in rest)]
        return _problem(ours, eager, (formula or eager) if compiles else None, inputs, reads)

    return Case(name, make, FasterOrNearFloor(2, PEERS if compiles else (EAGER,)), FLOAT32)


def _gaussian(x: Tensor, target: Tensor, var: Tensor) -> Tensor:
    """Without the check for a negative variance, which would break the graph."""
    v = var + (var.clamp(min=1e-6) - var).detach()
    return (0.5 * (v.log() + (x - target) ** 2 / v)).mean()


def _focal(x: Tensor, y: Tensor) -> Tensor:
    entropy = F.binary_cross_entropy_with_logits(x, y, reduction="none")
    miss = torch.lerp(x.sigmoid(), 1 - x.sigmoid(), y)
    return (entropy * miss**2 * (0.75 - 0.5 * y)).mean()


def _log_loss(p: Tensor, y: Tensor) -> Tensor:
    return -y * (p + 1e-4).log() - (1 - y) * (1 - p + 1e-4).log()


SUITE = Suite(
    "each-loss",
    "Losses of 4M elements, forward and `.backward()`",
    [OURS, *PEERS, BYTES],
    [
        *(_case(f"{name}_loss", _reals, _reals) for name in ["mse", "l1", "smooth_l1", "huber"]),
        _case("soft_margin_loss", _reals, _signs),
        _case("hinge_embedding_loss", _reals, _signs),
        _case("margin_ranking_loss", _reals, _learned(_reals), _signs),
        _case("kl_div", _log_probabilities, _distributions, reduction="batchmean"),
        _case("poisson_nll_loss", _reals, _counts),
        _case("gaussian_nll_loss", _reals, _reals, _learned(_variances), formula=_gaussian),
        _case("sigmoid_focal_loss", _reals, _bits, formula=_focal, reduction="mean"),
        _case("log_loss", _probabilities, _bits, formula=_log_loss),
        # It reads one element of each row.
        _case("nll_loss", _log_probabilities, _labels, reads=False),
        _case("multi_margin_loss", _reals, _labels),
        _case("multilabel_soft_margin_loss", _reals, _bits),
        _case("cosine_embedding_loss", _reals, _learned(_reals), _row_signs),
        _case("triplet_margin_loss", _reals, _learned(_reals), _learned(_reals)),
        _case(
            "triplet_margin_with_distance_loss",
            _reals,
            _learned(_reals),
            _learned(_reals),
            swap=True,
        ),
        # Compiled, PyTorch pairs every class with every other, which is 4G terms here.
        _case("multilabel_margin_loss", _reals, _label_lists, compiles=False),
    ],
    allocating=[OURS, *PEERS],
)
