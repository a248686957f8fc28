"""`PreparedHead` for a weight on a device. It has no screen there, and makes every logit."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oarlock import _core
from oarlock._errors import ArgumentError
from oarlock.torch._conventions import check_tensor
from oarlock.torch._decoding import TopK, sample, top_k
from oarlock.torch._primitives import type_of

# This op takes the same layer and options, and so checks them for us.
_TOKEN_SCORES = _core.ops["token_scores"].relabelled("PreparedHead", {})
# A 16-bit weight is widened this many elements at a time.
_BLOCK_ELEMENTS = 2**24


class DenseHead:
    """It has the methods of the extension's `PreparedHead`, and keeps no copy of the weight."""

    def __init__(self, weight: Tensor, bias: Tensor | None, options: dict[str, Any]) -> None:
        self._weight, self._bias, self._options = weight, bias, options
        self._tokens = 0
        self._check(weight.new_empty((0, *weight.shape[-1:])))

    def top_k(self, input: Tensor, options: dict[str, Any]) -> TopK:
        return top_k(self.logits(input), **options)

    def sample(self, input: Tensor, options: dict[str, Any]) -> Tensor:
        return sample(self.logits(input), **options)

    def logits(self, input: Tensor) -> Tensor:
        self._check(input)
        self._tokens += input.shape[:-1].numel()
        weight, dtype = self._weight, torch.promote_types(input.dtype, torch.float32)
        rows = len(weight) if weight.dtype == dtype else _BLOCK_ELEMENTS // max(weight.shape[1], 1)
        with torch._C._DisableAutocast():
            hidden = input.to(dtype)
            blocks = [
                F.linear(hidden, block.to(dtype)) for block in torch.split(weight, max(rows, 1))
            ]
            logits = torch.cat(blocks, -1)
            if self._bias is not None:
                logits += self._bias.to(dtype)
            scale, cap = self._options["logit_scale"], self._options["softcap"]
            if scale == 1 and cap is None:
                return logits
            changed = logits * scale if cap is None else cap * torch.tanh(logits * (scale / cap))
            return torch.where(logits.isinf(), logits, changed)  # a masked class stays masked

    def stats(self) -> tuple[int, int, int, int]:
        return 0, self._tokens, 0, 0

    def _check(self, input: Tensor) -> None:
        weight, bias = self._weight, self._bias
        for name, tensor in (("input", input), ("linear_bias", weight if bias is None else bias)):
            check_tensor("PreparedHead", name, tensor)
            if tensor.device != weight.device:
                raise ArgumentError(
                    f"PreparedHead: {name}: expected a tensor on device {weight.device}, as "
                    f"linear_weight is, got one on {tensor.device}"
                )
        labels = ("int64", tuple(input.shape[:-1]))
        types = [type_of(input), type_of(weight), labels, None if bias is None else type_of(bias)]
        _TOKEN_SCORES.check(types, self._options)
