"""Whole programs that differentiate a gradient give stock results after `convert`."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import oarlock.torch as ot


def converted(model):
    twin = ot.convert(copy.deepcopy(model))
    pairs = zip(twin.modules(), model.modules(), strict=True)
    assert any(type(ours) is not type(theirs) for ours, theirs in pairs)
    return twin


def train(model, losses, steps=3):
    """Return each step's losses, and the trained parameters. `losses` has one for each part."""
    torch.manual_seed(1)
    history = []
    for _ in range(steps):
        for part, loss_of in losses(model):
            model.zero_grad()
            history.append(loss_of())
            history[-1].backward()
            torch.optim.SGD(part.parameters(), lr=0.01).step()
    return history, model.state_dict()


@pytest.mark.parametrize("activation", [lambda: nn.LeakyReLU(0.2, inplace=True), nn.SiLU, nn.PReLU])
def test_wgan_gp(activation):
    generator = nn.Sequential(
        nn.Linear(4, 32), nn.ReLU(True), nn.Linear(32, 64), nn.Tanh(), nn.Unflatten(1, (1, 8, 8))
    )
    critic = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, 2, 1), activation(), nn.Conv2d(4, 8, 3, 2, 1), activation()),
        *(nn.Flatten(), nn.Linear(32, 1)),
    )

    def losses(model):
        generator, critic = model

        def of_critic():
            real, fake = torch.randn(6, 1, 8, 8), generator(torch.randn(6, 4)).detach()
            mixed = torch.lerp(real, fake, torch.rand(6, 1, 1, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
            penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
            return critic(fake).mean() - critic(real).mean() + 10 * penalty

        return [
            (critic, of_critic),
            (generator, lambda: -critic(generator(torch.randn(6, 4))).mean()),
        ]

    stock = nn.ModuleList([generator, critic])
    assert_close(train(converted(stock), losses), train(stock, losses))


@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU, nn.Softplus, nn.Mish, nn.ELU])
def test_a_physics_informed_network(activation):
    """Burgers' equation has a second derivative, so training takes a third."""
    network = nn.Sequential(
        nn.Linear(2, 16), activation(), nn.Linear(16, 16), activation(), nn.Linear(16, 1)
    )
    for layer in network[::2]:
        nn.init.zeros_(layer.bias)  # so that the origin puts every activation at exactly 0

    def losses(model):
        network, mse = model

        def slopes(u, points):
            return torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)

        def residual():
            points = torch.cat([torch.zeros(1, 2), 2 * torch.rand(31, 2) - 1]).requires_grad_()
            u = network(points).squeeze(1)
            u_t, u_x = slopes(u, points)
            u_xx = slopes(u_x, points)[1]
            return mse(u_t + u * u_x, 0.5 * u_xx) + mse(u, -torch.sin(torch.pi * points[:, 1]))

        return [(network, residual)]

    stock = nn.ModuleList([network, nn.MSELoss()])
    assert_close(train(converted(stock), losses), train(stock, losses))
