"""The cpu's bfloat16 products, for the forms of the head that Python drives step by step."""

from dataclasses import dataclass

from oarlock import _core
from oarlock._adapter import Adapter, Options, Tensor

# With fewer classes, `restore_labels` would take longer than bfloat16 saves.
_FEWEST_CLASSES = 256


def multiplies_in_bfloat16(
    adapter: Adapter, input: Tensor, weight: Tensor, options: Options
) -> bool:
    """Tell whether the fused op would, on the cpu."""
    allowed = options.get("allow_bfloat16") or input.dtype == weight.dtype == adapter.bfloat16
    eligible = adapter.is_on_host(input) and input.dtype != adapter.float64
    return bool(allowed and eligible and _core.bfloat16_kernel())


@dataclass(frozen=True)
class Rounding:
    """Which of a layer's products round their factors to bfloat16."""

    forward: bool = False
    backward: bool = False
    labels: Tensor | None = None  # [tokens, 1], if `backward`

    @classmethod
    def to_bfloat16(cls, weight: Tensor, labels: Tensor | None) -> "Rounding":
        """`labels` has an int64 for each row of the logits, which may be outside their classes."""
        backward = len(weight) >= _FEWEST_CLASSES
        if not backward or labels is None:
            return cls(True, backward)
        # Restoring another element than the label's does no harm.
        return cls(True, True, labels.clip(0, len(weight) - 1).reshape([-1, 1]))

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
            of_hidden.add_(lost * adapter.cast(rows, adapter.float32))
        if of_weight is not None:
            adapter.add_rows(of_weight, labels[:, 0], lost * adapter.cast(hidden, adapter.float32))
