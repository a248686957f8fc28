"""Paddle's class labels: their shapes, their weights, and what a mean over them divides by."""

from typing import Any

import paddle
from paddle import Tensor

from oarlock.paddle._conventions import FLOAT_TYPES, cast, resolve_axis, size_of, widened
from oarlock.paddle._function import require
from oarlock.paddle._operator import Operator, Options

NLL_LOSS = Operator("nll_loss")
_LABEL_TYPES = frozenset([paddle.int64, paddle.int32])


class Labels:
    """A `label` argument as the core takes it. As in Paddle, it has no gradient."""

    def __init__(
        self,
        input: Tensor,
        label: Tensor,
        axis: int,
        is_soft: bool,
        ignore_index: int,
        smoothing: float = 0.0,
        input_name: str = "input",
    ) -> None:
        shape = list(input.shape)
        require(bool(shape), input_name, "at least one dimension", shape)
        self.axis = axis = resolve_axis(axis, input, input_name)
        self._classes = shape[axis]
        self._is_soft = is_soft
        self._ignore_index = ignore_index
        self._smoothing = smoothing
        label, given = label.detach(), list(label.shape)
        if is_soft:
            require(given == shape, "label", f"shape {shape} for soft labels", given)
            require(label.dtype in FLOAT_TYPES, "label", "floats for soft labels", str(label.dtype))
        else:
            if given != (rows := shape[:axis] + shape[axis + 1 :]):
                kept = [*shape[:axis], 1, *shape[axis + 1 :]]
                require(given == kept, "label", f"shape {rows} or {kept}", given)
                label = label.squeeze(axis)
            label = label if label.dtype in _LABEL_TYPES else cast(label, paddle.int64)
        self.values = label

    def options(self) -> Options:
        options = {"axis": self.axis, "label_smoothing": self._smoothing}
        return options if self._is_soft else options | {"ignore_index": self._ignore_index}

    def row_weights(self, weight: Tensor) -> Tensor:
        """Return the sum of label * weight over the classes, with a label as a one-hot row."""
        expected = [self._classes]
        require(weight.shape == expected, "weight", f"shape {expected}", list(weight.shape))
        weight = widened(weight)
        if self._smoothing > 0 and not self._is_soft:
            weight = (1 - self._smoothing) * weight + self._smoothing * weight.mean()
        if self._is_soft:
            along_axis = weight.reshape(expected + [1] * (self.values.ndim - 1 - self.axis))
            return (self._distribution(weight.dtype) * along_axis).sum(self.axis)
        # A label out of range is for the kernel to report.
        classes = self.values.clip(0, self._classes - 1).flatten()
        return weight.gather(classes).reshape(self.values.shape) * cast(self._kept(), weight.dtype)

    def mean_divisor(self, weight: Tensor | None, counts_ignored: bool) -> Tensor | float:
        """It is 1 in place of 0, so that the mean of ignored rows is 0."""
        if weight is not None:
            total = self.row_weights(weight).sum()
        elif self._is_soft:
            return size_of(self.values) // self._classes
        elif counts_ignored:
            return size_of(self.values)
        else:
            total = self._kept().sum()
        return total + cast(total == 0, total.dtype)

    def loss_of_probabilities(self, p: Tensor) -> Tensor:
        """Return -sum(label * log(p)) for each row. A term whose label is 0 is 0."""
        if self._is_soft:
            q = self._distribution(p.dtype)
            return -(q * paddle.where(q == 0, paddle.ones_like(p), p).log()).sum(self.axis)
        options = {"axis": self.axis, "ignore_index": self._ignore_index, "reduction": "none"}
        kept = self._kept()
        labelled = -NLL_LOSS((p, self.values), options)
        loss = -paddle.where(kept, labelled, paddle.ones_like(labelled)).log()
        if self._smoothing == 0:
            return loss
        uniform = -paddle.where(kept.unsqueeze(self.axis), p, paddle.ones_like(p)).log()
        return (1 - self._smoothing) * loss + self._smoothing * uniform.mean(self.axis)

    def _kept(self) -> Tensor:
        return self.values != self._ignore_index

    def _distribution(self, dtype: Any) -> Tensor:
        q = cast(self.values, dtype)
        if self._smoothing == 0:
            return q
        return (1 - self._smoothing) * q + self._smoothing / max(self._classes, 1)
