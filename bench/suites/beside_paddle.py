"""Through `oarlock.paddle`, beside the same call of `paddle.nn.functional`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.harness.case import OURS, Call, Case, Faster, Problem, Suite, Tolerance

PADDLE = "Paddle"
ELEMENTS = 4 * 2**20
# Paddle sums in float32, in order: a row of 50,257 terms or a mean of millions drifts.
FLOAT32 = Tolerance(relative=1e-3, of_largest=1e-6)


class _AsTorch(Sequence[Tensor]):
    """Paddle's results, converted only when they are read: that takes as long as a small call."""

    def __init__(self, results: list[Any]) -> None:
        self._results = results

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, place: Any) -> Any:
        return torch.utils.dlpack.from_dlpack(self._results[place].get_tensor()._to_dlpack())


def _problem(
    name: str, x: Tensor, label: Tensor | None, gradient: bool = True, **options: Any
) -> Problem:
    # Late, so that the other suites run without Paddle in the process.
    import paddle

    import oarlock.paddle

    paddle.base.core.set_num_threads(oarlock.get_num_threads())
    inputs = [paddle.to_tensor(tensor.numpy()) for tensor in (x, label) if tensor is not None]
    inputs[0].stop_gradient = not gradient

    def drop_gradient() -> None:
        inputs[0].clear_gradient(False)

    def step(module: Any) -> list[Call]:
        function = getattr(module, name)

        def call() -> Sequence[Tensor]:
            results = [function(*inputs, **options)]
            if gradient:
                drop_gradient()
                results[0].backward()
                results.append(inputs[0].grad)
            return _AsTorch(results)

        return [call]

    return Problem(
        {OURS: lambda: step(oarlock.paddle), PADDLE: lambda: step(paddle.nn.functional)},
        reset=drop_gradient,
        expected=step(paddle.nn.functional)[0],
    )


def _case(name: str, make: Callable[[], Problem]) -> Case:
    return Case(f"Paddle {name}", make, Faster(1, [PADDLE]), FLOAT32)


def _title(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) if len(shape) == 2 else f"{list(shape)}, axis 1"


def _softmax(*shape: int) -> Case:
    def make() -> Problem:
        return _problem("softmax", torch.randn(shape).mul_(2), None, False, axis=1)

    return _case(f"softmax {_title(shape)}", make)


def _cross_entropy(*shape: int) -> Case:
    def make() -> Problem:
        labels = torch.randint(shape[1], (shape[0], *shape[2:]))
        return _problem("cross_entropy", torch.randn(shape).mul_(2), labels, axis=1)

    return _case(f"cross_entropy {_title(shape)}", make)


def _binary(title: str, name: str, squash: bool) -> Case:
    def make() -> Problem:
        x = torch.randn(ELEMENTS).mul_(2)
        return _problem(name, x.sigmoid_() if squash else x, torch.randint(2, x.shape).float())

    return _case(f"{title} 4M", make)


def _small(name: str, gradient: bool) -> Case:
    def make() -> Problem:
        labels = None if name == "softmax" else torch.randint(10, (32,))
        return _problem(name, torch.randn(32, 10).mul_(2), labels, gradient)

    title = f"Paddle {name} 32 x 10, {'with gradient' if gradient else 'forward'}"
    return Case(title, make, Faster(1 / 1.5, [PADDLE]), FLOAT32)


SHAPES = [(1024, 50257), (12288, 512), (256, 1000), (65536, 10), (8, 21, 128, 128)]
SUITE = Suite(
    "paddle",
    "Beside Paddle: softmax forward, and each loss with `.backward()`",
    [OURS, PADDLE],
    [
        *(_softmax(*shape) for shape in SHAPES),
        *(_cross_entropy(*shape) for shape in SHAPES),
        _binary("BCE with logits", "binary_cross_entropy_with_logits", False),
        _binary("BCE", "binary_cross_entropy", True),
        _small("softmax", gradient=False),
        _small("cross_entropy", gradient=False),
        _small("cross_entropy", gradient=True),
    ],
)
