"""Loss modules. Each is a subclass of PyTorch's, where every supported version has one."""

import math
from typing import Any

from torch import Tensor, nn

from oarlock.torch import _head, _losses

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
        self, input: Tensor, target: Tensor, *, divisor: Tensor | float | None = None
    ) -> Tensor:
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
        return _losses.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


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
        return _losses.binary_cross_entropy_with_logits(
            input,
            target,
            self.weight,
            reduction=self.reduction,
            pos_weight=self.pos_weight,
            ignore_value=self.ignore_value,
        )


class HingeLoss(nn.Module):
    """`hinge_loss` as a module."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return _losses.hinge_loss(input, target, self.reduction)
