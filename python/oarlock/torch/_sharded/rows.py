"""What the sharded loss and head share: the core's three ops, and the reduction."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from oarlock import _core
from oarlock._errors import ArgumentError, UnsupportedError
from oarlock.torch._direct import Options, run_directly
from oarlock.torch._operands import needs_gradient
from oarlock.torch._saved import saveable
from oarlock.torch._sharded.group import Shards, gather

# <oarlock/shards.h> explains them.
MAX, LOG_SUM, SHARE, GAP, ENTROPY, ARGMAX_HIGH, ARGMAX_LOW = range(7)
ARGMAX_RADIX = 2**24

_STATS, _MERGE, _BACKWARD = (
    _core.ops[name] for name in ("shard_stats", "merge_shard_stats", "shard_backward")
)


class Rows:
    """The ops on this rank's classes. `weight` has all classes."""

    def __init__(self, op: str, shards: Shards, weight: Tensor | None, options: Options) -> None:
        if weight is not None and weight.shape != (shards.total_classes,):
            raise ArgumentError(
                f"{op}: weight: expected shape [{shards.total_classes}], for the classes of all "
                f"ranks, got {list(weight.shape)}"
            )
        self.group = shards.group
        (self.weight,) = saveable((None if weight is None else weight[shards.own_classes],))
        place = {"first_class": shards.own_classes.start, "total_classes": shards.total_classes}
        self._options = {o: options[o] for o in _STATS.defaults if o in options} | place
        self._merging = {o: options[o] for o in _MERGE.defaults if o in options} | {"axis": 0}

    def measure(self, logits: Tensor, target: Tensor) -> Tensor:
        inputs = (logits, target, self.weight)
        stats: Tensor = run_directly(_STATS, inputs, self._options, (True,), False, vetted=False)[0]
        return stats

    def merge(self, own: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The one collective. Return the statistics of all classes, and each row's loss.

        Every rank merges the same numbers in the same order, and so gets the same bits.
        """
        inputs = (
            gather(self.group, own).flatten(0, 1),
            None if target.is_floating_point() else target,
        )
        stats, losses = run_directly(_MERGE, inputs, self._merging, (True, True), False)
        return stats, losses

    def differentiate(
        self,
        upstream: Tensor,
        logits: Tensor,
        target: Tensor,
        stats: Tensor,
        entropy_upstream: Tensor | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        inputs = (upstream, logits, target, stats, self.weight, entropy_upstream)
        gradient: Tensor = run_directly(
            _BACKWARD, inputs, self._options, (True,), False, out, vetted=False
        )[0]
        return gradient


class Reduction:
    """Turns the rows' losses into a result of `dtype`, and its gradient into theirs."""

    def __init__(
        self,
        rows: torch.Size,
        target: Tensor,
        weight: Tensor | None,
        divisor: Tensor | None,
        options: Options,
        dtype: torch.dtype,
    ) -> None:
        self.reduces = options["reduction"] != "none"
        self._rows, self._dtype = rows, dtype
        found: Tensor | float | None = 1.0
        if options["reduction"] == "mean":
            found = options["divisor"] if divisor is None else divisor
        self._scale: Tensor | None = None
        if found is None and target.is_floating_point():
            found = rows.numel()
        elif found is None:
            found = total = _kept_weight(target, weight, options)
            if weight is not None and options["z_loss"] != 0:
                found = _kept_weight(target, None, options)
                self._scale = (found / total).masked_fill(total == 0, 0)
        # A copy, since the caller may count on in the same tensor before the backward pass.
        self._divisor = (
            torch.as_tensor(found, dtype=torch.float64).to(target.device, copy=True).reshape(())
        )

    def scale_weights(self, rows: Rows) -> None:
        """Make the kept rows' class weights average 1, if this is a mean with a z-loss.

        That term's mean is over the kept rows and the other's over their weights, but the shard ops
        take one upstream gradient for both.
        """
        if rows.weight is not None and self._scale is not None:
            rows.weight = rows.weight.detach().double() * self._scale

    def result(self, losses: Tensor) -> Tensor:
        if self._scale is not None:  # a scale of 0 stands for a division by 0
            losses = losses.masked_fill(self._scale == 0, torch.nan)
        return (_total(losses) / self._divisor if self.reduces else losses).to(self._dtype)

    def upstream(self, given: Tensor | float, dtype: torch.dtype) -> Tensor:
        """A mean over nothing has gradient 0."""
        factor = self._divisor.reciprocal().masked_fill(self._divisor == 0, 0)
        wide = given.double() if isinstance(given, Tensor) else given
        return (factor * wide).to(dtype).expand(self._rows)


def terms_of(options: Options, **tensors: Tensor | None) -> dict[str, object]:
    """What must agree among the ranks, for them to make the same collectives and results."""

    def describe(tensor: Tensor | None) -> str | None:
        if tensor is None:
            return None
        return f"{tensor.dtype}{' with a gradient' if needs_gradient(tensor) else ''}"

    weight = tensors.get("weight")
    shape = None if weight is None else list(weight.shape)
    return options | {name: describe(t) for name, t in tensors.items()} | {"weight's shape": shape}


def stand_in(tensor: Any, *shape: int) -> Any:
    """The unsharded op checks options, types and devices on these, and gives the result's type."""
    return None if tensor is None else tensor.new_zeros(shape, requires_grad=tensor.requires_grad)


def check_shape(op: str, name: str, tensor: Tensor, expected: torch.Size, input: Tensor) -> None:
    if tensor.shape != expected:
        raise ArgumentError(
            f"{op}: {name}: expected shape {list(expected)} for input of shape "
            f"{list(input.shape)}, got {list(tensor.shape)}"
        )


def refuse_second_derivative(op: str) -> None:
    if torch.is_grad_enabled():
        raise UnsupportedError(
            f"{op}: expected create_graph=False, since there are no second derivatives for sharded "
            "classes, got True"
        )


def refuse_forward_mode(op: str) -> None:
    if forward_ad._current_level >= 0:
        raise UnsupportedError(
            f"{op}: expected reverse-mode autograd for sharded classes, got a call in forward mode"
        )


def _kept_weight(labels: Tensor, weight: Tensor | None, options: Options) -> Tensor:
    labels = labels.long()
    kept = labels != options["ignore_index"]
    return kept.sum() if weight is None else _total(weight[labels[kept]])


def _total(values: Tensor) -> Tensor:
    """On a CPU, the order of `sum` depends on the thread count, which may differ among ranks."""
    if values.is_cpu and values.numel() > 0:
        return values.flatten().cumsum(0, dtype=torch.float64)[-1]
    return values.sum(dtype=torch.float64)
