"""The cpu's bfloat16 products, for the forms of the head that Python drives step by step."""

from dataclasses import dataclass

from oarlock import _core
from oarlock._adapter import Adapter, Options, Tensor

# As in the fused op: with fewer classes, rounding would gain little time.
_FEWEST_CLASSES = 256
# As in the fused op: the evenly spaced classes that take back what rounding took from a row.
_CORRECTED_CLASSES = 32


def rounds_to_bfloat16(
    adapter: Adapter, input: Tensor, weight: Tensor, options: Options, classes: int | None = None
) -> bool:
    """Tell whether the fused op would round this layer's factors, and its logits' gradient.

    If `weight` is a shard, give the `classes` of the whole layer.
    """
    allowed = options.get("allow_bfloat16") or input.dtype == weight.dtype == adapter.bfloat16
    eligible = adapter.is_on_host(input) and input.dtype != adapter.float64
    pays = (len(weight) if classes is None else classes) >= _FEWEST_CLASSES
    return bool(allowed and eligible and pays and _core.bfloat16_kernel())


@dataclass(frozen=True)
class Rounding:
    """Whether a layer's products round their factors to bfloat16."""

    enabled: bool = False
    labels: Tensor | None = None  # [tokens, 1], if enabled and the loss has labels

    @classmethod
    def to_bfloat16(cls, weight: Tensor, labels: Tensor | None) -> "Rounding":
        """`labels` has an int64 for each row of the logits, counted from the weight's first row."""
        if labels is None or len(weight) == 0:
            return cls(True)
        # A label may be another shard's. Restoring another element in its place does no harm.
        return cls(True, labels.clip(0, len(weight) - 1).reshape([-1, 1]))

    def restore(
        self,
        adapter: Adapter,
        of_logits: Tensor,
        factors: tuple[Tensor, Tensor],
        gradients: tuple[Tensor | None, Tensor | None],
        chunk: slice = slice(None),
    ) -> None:
        """Add to the float32 gradients of the hidden states and the weight what rounding took.

        An exact row of the logits' gradient sums to 0, and a rounded one does not. So whatever the
        weight's rows have in common would no longer cancel from the hidden states' gradient, unless
        we give each row its sum back.

        Under a mean, the gradient at the label is also nearly the same number for every token, and
        is as large as the rest of its row together. Its error would not average out, so we restore
        that element in full.
        """
        if not self.enabled or of_logits.dtype != adapter.float32 or 0 in of_logits.shape:
            return
        (hidden, weight), (of_hidden, of_weight) = factors, gradients
        if self.labels is None:
            if of_hidden is not None:
                _give_back(_lost_in_rows(adapter, of_logits), of_logits, weight, of_hidden)
            return
        labels = self.labels[chunk]
        exact = adapter.gather(of_logits, labels)
        lost = exact - adapter.cast(adapter.cast(exact, adapter.bfloat16), adapter.float32)
        if of_hidden is not None:
            others = _lost_in_rows(adapter, of_logits) - lost
            left = _give_back(others, of_logits, weight, of_hidden)
            # A class without a gradient may be masked, and then its row may hold anything.
            factor = lost + left.masked_fill(exact == 0, 0)
            rows = adapter.take_rows(weight, labels[:, 0])
            of_hidden.add_(factor * adapter.cast(rows, adapter.float32))
        if of_weight is not None:
            adapter.add_rows(of_weight, labels[:, 0], lost * adapter.cast(hidden, adapter.float32))


def _give_back(lost: Tensor, of_logits: Tensor, weight: Tensor, of_hidden: Tensor) -> Tensor:
    """Add `lost` times an average of some rows of the weight, and return what could not be added.

    An average keeps what the rows have in common and little else, which one row would not. Each
    row counts by the size of its class's gradient, so a masked class does not count at all.
    """
    chosen = slice(None, None, max(len(weight) // _CORRECTED_CLASSES, 1))
    sizes = of_logits[:, chosen].abs()
    total = sizes.sum(1).reshape([-1, 1])
    all_masked = total == 0
    corrections = sizes / total.masked_fill(all_masked, 1) * lost
    _core.multiply(corrections, weight[chosen].detach(), of_hidden, True, True)
    return lost.masked_fill(~all_masked, 0)


def _lost_in_rows(adapter: Adapter, matrix: Tensor) -> Tensor:
    """Return what rounding takes from each row's sum, without a rounded copy of the matrix."""
    rows, columns = matrix.shape
    ones = adapter.empty(matrix, [columns, 1], adapter.float32).fill_(1)
    exact, rounded = (adapter.empty(matrix, [rows, 1], adapter.float32) for _ in range(2))
    _core.multiply(matrix, ones, exact, False, False)
    _core.multiply(matrix, ones, rounded, False, True)
    return exact - rounded
