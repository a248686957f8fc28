"""Loss modules. Each is a subclass of PyTorch's, where every supported version has one."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oarlock.torch import _head, _losses
from oarlock.torch._conventions import is_dtensor
from oarlock.torch._fallback import are_ours, is_scripting
from oarlock.torch._operands import needs_gradient

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HingeLoss",
    "LinearCrossEntropyLoss",
]


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`cross_entropy` as a module. `divisor` changes with each batch, so `forward` takes it."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        logit_scale: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.logit_scale = logit_scale
        self.softcap = softcap
        self.z_loss = z_loss

    def forward(
        self, input: Tensor, target: Tensor, divisor: Tensor | float | None = None
    ) -> Tensor:
        is_extended = (
            self.logit_scale != 1
            or self.softcap is not None
            or self.z_loss != 0
            or divisor is not None
        )
        if not is_scripting() and (is_extended or self._is_ours(input, target)):
            return _losses.cross_entropy(
                input,
                target,
                self.weight,
                ignore_index=self.ignore_index,
                reduction=self.reduction,
                label_smoothing=self.label_smoothing,
                logit_scale=self.logit_scale,
                softcap=self.softcap,
                z_loss=self.z_loss,
                divisor=divisor,
            )
        if is_extended:
            raise NotImplementedError(
                "CrossEntropyLoss: TorchScript runs PyTorch's loss, which has no logit_scale, "
                "softcap, z_loss or divisor"
            )
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )

    @torch.jit.unused
    def _is_ours(self, input: Tensor, target: Tensor) -> bool:
        if needs_gradient(self.weight):  # only PyTorch has one for the class weights
            return False
        if not is_dtensor(input):
            return are_ours([input, target])
        split = [p for p in input.placements if not p.is_replicate()]  # type: ignore[attr-defined]
        return len(split) == 1 and split[0].is_shard(min(1, input.dim() - 1))


class LinearCrossEntropyLoss(nn.Module):
    """`linear_cross_entropy` as a module, which holds the output layer as `linear`.

    It loads the state dict of PyTorch's module, but is not a subclass of it.
    """

    weight: Tensor | None

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: object = None,
        logit_scale: float = 1.0,
        softcap: float | None = None,
        z_loss: float = 0.0,
        scratch_bytes: int = 0,
        gradient_sampling: float | None = None,
    ) -> None:
        super().__init__()
        outputs = num_classes * math.prod(out_features)
        self.linear = nn.Linear(in_features, outputs, bias, device, dtype)
        self.register_buffer("weight", weight)
        self.num_classes = num_classes
        self.out_features = out_features
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.label_smoothing = label_smoothing
        self.options = options
        self.logit_scale = logit_scale
        self.softcap = softcap
        self.z_loss = z_loss
        self.scratch_bytes = scratch_bytes
        self.gradient_sampling = gradient_sampling

    def forward(
        self, input: Tensor, target: Tensor, *, divisor: Tensor | float | None = None
    ) -> Tensor:
        shape = (self.num_classes, *self.out_features)
        bias: Tensor | None = self.linear.bias
        return _head.linear_cross_entropy(
            input,
            self.linear.weight.reshape(*shape, self.linear.in_features),
            target,
            linear_bias=None if bias is None else bias.reshape(shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            logit_scale=self.logit_scale,
            softcap=self.softcap,
            z_loss=self.z_loss,
            divisor=divisor,
            scratch_bytes=self.scratch_bytes,
            gradient_sampling=self.gradient_sampling,
        )


class BCELoss(nn.BCELoss):
    """`binary_cross_entropy` as a module."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and are_ours([input, target]):
            return _losses.binary_cross_entropy(
                input, target, self.weight, reduction=self.reduction
            )
        return F.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class BCEWithLogitsLoss(nn.BCEWithLogitsLoss):
    """`binary_cross_entropy_with_logits` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        *,
        ignore_value: float | None = None,
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction, pos_weight)
        self.ignore_value = ignore_value

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting() and (self.ignore_value is not None or are_ours([input, target])):
            return _losses.binary_cross_entropy_with_logits(
                input,
                target,
                self.weight,
                reduction=self.reduction,
                pos_weight=self.pos_weight,
                ignore_value=self.ignore_value,
            )
        if self.ignore_value is not None:
            raise NotImplementedError(
                "BCEWithLogitsLoss: ignore_value: TorchScript runs PyTorch's loss, which has none"
            )
        return F.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class HingeLoss(nn.Module):
    """`hinge_loss` as a module."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return _losses.hinge_loss(input, target, self.reduction)
