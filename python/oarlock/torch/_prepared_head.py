"""`PreparedHead` for PyTorch's tensors."""

from typing import Any, cast

import torch
from torch import Tensor

import oarlock
from oarlock.torch._decoding import TopK, draw_seed
from oarlock.torch._dense_head import DenseHead

__all__ = ["PreparedHead"]

_CPU = torch.device("cpu")


class PreparedHead(oarlock.PreparedHead):
    """An output layer, made ready for decoding. See `oarlock.PreparedHead`.

    The weight may be a parameter. Results have no gradient, and `torch.compile` leaves the calls
    out of its graphs. Only the CPU reads a fraction of the weight. Any other device makes every
    logit with PyTorch's product, and gives those to `top_k` or `sample`.
    """

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()
    def top_k(self, input: Tensor, k: int) -> TopK:
        """Return the `values` and `indices` of the k largest logits of each hidden state."""
        return TopK(*super().top_k(input, k))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()
    def sample(
        self,
        input: Tensor,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: Any = None,
    ) -> Any:
        """Return one int64 class for each hidden state, as `oarlock.torch.sample` would."""
        if seed is None:
            is_argmax = isinstance(temperature, (int, float)) and temperature == 0
            seed = 0 if is_argmax else draw_seed(self._device())
        if isinstance(seed, Tensor) and seed.numel() == 1 and self._device() is _CPU:
            seed = seed.item()
        return super().sample(
            input, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed
        )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()
    def logits(self, input: Tensor) -> Any:
        """Return every logit, from the whole weight, in float32 or a wider input's type."""
        return super().logits(input)

    def _device(self) -> torch.device:
        weight = self._arrays[0]
        has_data = isinstance(weight, Tensor) and not weight.is_meta
        return weight.device if has_data and not weight.is_cpu else _CPU

    def _current(self, sample_weight: bool = True) -> Any:
        """The weight may have been moved to another device since the last call."""
        head: Any = self._head
        if self._device() is not _CPU:
            if not isinstance(head, DenseHead):
                head = DenseHead(*self._arrays[:2], self._options)
                self._head = cast(Any, head)
            return head
        if isinstance(head, DenseHead):
            self._head = None
        with torch.no_grad():
            return super()._current(sample_weight)
