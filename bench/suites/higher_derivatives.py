"""Training steps that differentiate a gradient, on a stock model and after `convert`."""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

import oarlock.torch
from bench.harness.case import OURS, STOCK, Call, Case, Faster, Problem, Suite, Tolerance

WITHIN = Tolerance(relative=1e-3, of_largest=1e-4)


def _slopes(values: Tensor, points: Tensor) -> Tensor:
    return torch.autograd.grad(values.sum(), points, create_graph=True)[0]


def _critic_loss(critic: nn.Module, samples: Tensor) -> Tensor:
    real, fake = samples.chunk(2)
    mixed = torch.lerp(real, fake, 0.5).requires_grad_()
    penalty = (_slopes(critic(mixed), mixed).norm(dim=1) - 1).square().mean()
    loss: Tensor = critic(fake).mean() - critic(real).mean() + 10 * penalty
    return loss


def _burgers_loss(network: nn.Module, samples: Tensor) -> Tensor:
    """The equation has a second derivative, so training takes a third."""
    points = samples.detach().requires_grad_()
    u = network(points).squeeze(1)
    u_t, u_x = _slopes(u, points).unbind(1)
    u_xx = _slopes(u_x, points)[:, 1]
    loss: Tensor = (u_t + u * u_x - 0.01 * u_xx).square().mean()
    return loss


def _case(
    name: str,
    loss_of: Callable[[nn.Module, Tensor], Tensor],
    activation: Callable[[], nn.Module],
    rows: int,
    widths: tuple[int, ...],
) -> Case:
    def make() -> Problem:
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
        stock = nn.Sequential(*layers, nn.Linear(widths[-1], 1, bias=False))
        converted = oarlock.torch.convert(copy.deepcopy(stock))
        samples = torch.randn(rows, widths[0])

        def step(model: nn.Module) -> Call:
            def call() -> list[Tensor]:
                loss = loss_of(model, samples)
                return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]

            return call

        contenders = {OURS: lambda: [step(converted)], STOCK: lambda: [step(stock)]}
        return Problem(contenders, expected=step(stock))

    return Case(name, make, Faster(1, [STOCK]), WITHIN)


SUITE = Suite(
    "derivatives",
    "A training step with higher derivatives, after `convert`",
    [OURS, STOCK],
    [
        _case("WGAN-GP critic", _critic_loss, lambda: nn.LeakyReLU(0.2), 128, (784, 512, 256)),
        _case("physics-informed network, tanh", _burgers_loss, nn.Tanh, 2048, (2, 64, 64, 64)),
        _case("physics-informed network, gelu", _burgers_loss, nn.GELU, 2048, (2, 64, 64, 64)),
    ],
)
