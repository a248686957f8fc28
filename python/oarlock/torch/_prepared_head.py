"""`PreparedHead` for PyTorch's tensors."""

from typing import Any

import torch
from torch import Tensor

import oarlock
from oarlock import _core
from oarlock.torch._decoding import TopK, draw_seed

__all__ = ["PreparedHead"]


class PreparedHead(oarlock.PreparedHead):
    """An output layer on the CPU, made ready for decoding. See `oarlock.PreparedHead`.

    The weight may be a parameter. Results have no gradient, and `torch.compile` leaves the calls
    out of its graphs.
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
            seed = 0 if is_argmax else draw_seed(torch.device("cpu"))
        if isinstance(seed, Tensor) and seed.numel() == 1:
            seed = seed.item()
        return super().sample(
            input, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed
        )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()
    def logits(self, input: Tensor) -> Any:
        """Return every logit, from the whole weight, in float32 or a wider input's type."""
        return super().logits(input)

    def _current(self, sample_weight: bool = True) -> _core.PreparedHead:
        with torch.no_grad():
            return super()._current(sample_weight)
