"""The cpu's bfloat16 products, for the forms of the head that Python drives step by step."""

from dataclasses import dataclass

from oarlock import _core
from oarlock._adapter import Adapter, Options, Tensor

# As in the fused op: with fewer classes, rounding would gain little time.
_FEWEST_CLASSES = 256


def rounds_to_bfloat16(adapter: Adapter, input: Tensor, weight: Tensor, options: Options) -> bool:
    """Tell whether the fused op would round this layer's factors, and its logits' gradient."""
    allowed = options.get("allow_bfloat16") or input.dtype == weight.dtype == adapter.bfloat16
    eligible = adapter.is_on_host(input) and input.dtype != adapter.float64
    return bool(allowed and eligible and len(weight) >= _FEWEST_CLASSES and _core.bfloat16_kernel())


@dataclass(frozen=True)
class Rounding:
    """Whether a layer's products round their factors to bfloat16."""

    enabled: bool = False
    labels: Tensor | None = None  # [tokens, 1], if enabled
    is_shard: bool = False  # of the classes, so that a label may be another shard's

    @classmethod
    def to_bfloat16(
        cls, weight: Tensor, labels: Tensor | None, is_shard: bool = False
    ) -> "Rounding":
        """`labels` has an int64 for each row of the logits, counted from the weight's first row."""
        if labels is None:
            return cls(True)
        # Restoring another element than the label's does no harm.
        return cls(True, labels.clip(0, len(weight) - 1).reshape([-1, 1]), is_shard)

    def restore_labels(
        self,
        adapter: Adapter,
        of_logits: Tensor,
        factors: tuple[Tensor, Tensor],
        gradients: tuple[Tensor | None, Tensor | None],
        chunk: slice = slice(None),
    ) -> None:
        """Add to the float32 gradients of the hidden states and the weight what the labels lost.

        Under a mean, the logits' gradient at the label is nearly the same number for every token,
        and is as large as the rest of its row together. So its error would not average out.
        """
        if self.labels is None or of_logits.dtype != adapter.float32:
            return
        (hidden, weight), (of_hidden, of_weight) = factors, gradients
        labels = self.labels[chunk]
        exact = adapter.gather(of_logits, labels)
        lost = exact - adapter.cast(adapter.cast(exact, adapter.bfloat16), adapter.float32)
        if of_hidden is not None:
            rows = adapter.take_rows(weight, labels[:, 0])
            # What the rest of the row has lost multiplies whatever the weight's rows have in
            # common, and the label's row stands for that. Another shard's label has no row here.
            factor = lost if self.is_shard else _lost_in_rows(adapter, of_logits)
            of_hidden.add_(factor * adapter.cast(rows, adapter.float32))
        if of_weight is not None:
            adapter.add_rows(of_weight, labels[:, 0], lost * adapter.cast(hidden, adapter.float32))


def _lost_in_rows(adapter: Adapter, matrix: Tensor) -> Tensor:
    """Return what rounding takes from each row's sum, without a rounded copy of the matrix."""
    rows, columns = matrix.shape
    ones = adapter.empty(matrix, [columns, 1], adapter.float32).fill_(1)
    exact, rounded = (adapter.empty(matrix, [rows, 1], adapter.float32) for _ in range(2))
    _core.multiply(matrix, ones, exact, False, False)
    _core.multiply(matrix, ones, rounded, False, True)
    return exact - rounded
