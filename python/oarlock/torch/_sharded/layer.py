"""One rank's rows of the output layer, applied to the kept tokens a chunk at a time."""

import math
from collections.abc import Iterator
from itertools import compress

import torch
from torch import Tensor

from oarlock import _core
from oarlock._rounding import Rounding
from oarlock.torch._adapter import ADAPTER, multiply_with_torch
from oarlock.torch._conventions import HALF_TYPES

_CPU_SCRATCH_BYTES = 64 * 2**20
_CUDA_SCRATCH_BYTES = 2**30
_PANEL_ELEMENTS = 1024 * 512  # what a product on the CPU packs at a time
_MOST_CPU_TOKENS = 512  # these already hide the time to read the weight
_TOKEN_STEP = 16


class Tokens:
    """The tokens that are not ignored, and their chunks, which are the same on every rank."""

    def __init__(
        self, input: Tensor, target: Tensor, ignore_index: int, classes: int, scratch_bytes: int
    ) -> None:
        """`classes` is the size of the largest shard."""
        self.shape = target.shape
        self.compute = torch.promote_types(input.dtype, torch.float32)
        self._places = (target.long() != ignore_index).nonzero(as_tuple=True)
        self.labels = self.kept(target)
        self.count = len(self.labels)

        size = self.compute.itemsize
        token_bytes = size * (classes + input.shape[-1] + 1)
        if input.is_cpu:
            budget = (scratch_bytes or _CPU_SCRATCH_BYTES) - size * _PANEL_ELEMENTS
            most = min(budget // token_bytes, _MOST_CPU_TOKENS)
        else:
            narrowed = 2 * classes if input.dtype in HALF_TYPES else 0
            most = (scratch_bytes or _CUDA_SCRATCH_BYTES) // (token_bytes + narrowed)
        steps = math.ceil(max(self.count, 1) / _TOKEN_STEP)
        chunks = math.ceil(steps / max(most // _TOKEN_STEP, 1))
        self.chunk_size = math.ceil(steps / chunks) * _TOKEN_STEP

    def chunks(self) -> Iterator[slice]:
        """Without any token, one empty chunk still writes the gradients' zeros."""
        for first in range(0, max(self.count, 1), self.chunk_size):
            yield slice(first, min(first + self.chunk_size, self.count))

    def kept(self, tensor: Tensor, chunk: slice = slice(None)) -> Tensor:
        """From [tokens..., ...] to [kept tokens, ...]."""
        batched = tensor if self.shape else tensor.unsqueeze(0)
        return batched[tuple(place[chunk] for place in self._places)]

    def spread(self, kept: Tensor, ignored: int = 0) -> Tensor:
        """The other way."""
        if self.count < self.shape.numel():
            every = kept.new_full((*(self.shape or [1]), *kept.shape[1:]), ignored)
            kept = every.index_put_(self._places, kept)
            return kept if self.shape else kept[0]
        return kept.view((*self.shape, *kept.shape[1:]))


class Layer:
    """Makes a chunk's logits, and takes their gradient back to the layer's inputs."""

    def __init__(
        self,
        tokens: Tokens,
        rounding: Rounding,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        wanted: tuple[bool, ...] = (False, False, False),
    ) -> None:
        self._tokens, self._input, self._weight, self._bias = tokens, input, weight, bias
        self._rounding = rounding

        def new(*shape: int) -> Tensor:
            return input.new_empty(shape, dtype=tokens.compute)

        self._logits = new(min(tokens.chunk_size, tokens.count), len(weight))
        shapes = _gradient_shapes(tokens, weight)
        self.gradients = [
            new(*shape) if want else None for shape, want in zip(shapes, wanted, strict=True)
        ]

    def logits(self, chunk: slice) -> Tensor:
        """They last until the next call."""
        self._hidden = self._tokens.kept(self._input, chunk)
        logits = self._logits[: len(self._hidden)]
        multiply(self._hidden, self._weight.T, logits, False, self._rounding.enabled)
        return logits if self._bias is None else logits.add_(self._bias)

    def pass_back(self, chunk: slice, gradient: Tensor) -> None:
        """`gradient` is that of the last `logits`."""
        of_input, of_weight, of_bias = self.gradients
        later = chunk.start > 0
        if not gradient.is_cpu and self._input.dtype == self._weight.dtype:
            gradient = gradient.to(self._input.dtype)  # the tensor cores need two 16-bit factors
        rounding, factors = self._rounding, (self._hidden, self._weight)
        if of_input is not None:
            of_input = of_input[chunk]
            multiply(gradient, self._weight, of_input, False, rounding.enabled)
        if of_weight is not None:
            multiply(gradient.T, self._hidden, of_weight, later, rounding.enabled)
        rounding.restore(ADAPTER, gradient, factors, (of_input, of_weight), chunk)
        if of_bias is not None:
            multiply(gradient.new_ones(1, len(gradient)), gradient, of_bias[None], add=later)


def gradient_bytes(tokens: Tokens, weight: Tensor, wanted: tuple[bool, ...]) -> int:
    """Return the memory that a `Layer`'s gradients take."""
    shapes = compress(_gradient_shapes(tokens, weight), wanted)
    return sum(map(math.prod, shapes)) * tokens.compute.itemsize


def _gradient_shapes(tokens: Tokens, weight: Tensor) -> list[tuple[int, ...]]:
    """For the kept tokens, the weight and the bias."""
    classes, width = weight.shape
    return [(tokens.count, width), (classes, width), (classes,)]


def multiply(
    left: Tensor, right: Tensor, result: Tensor, add: bool, in_bfloat16: bool = False
) -> None:
    """Summed in the result's type."""
    if result.is_cpu:
        _core.multiply(left.detach(), right.detach(), result, add, in_bfloat16)
    else:
        multiply_with_torch(left, right, result, add)
