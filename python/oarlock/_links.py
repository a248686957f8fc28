"""How an op's operands feed its gradient op, for any framework's autograd."""

from collections.abc import Callable, Sequence
from operator import itemgetter, or_
from typing import Any

from oarlock._core import Extent, LinkKind, Op


class Links:
    """The `pick_` members rearrange one tuple into another."""

    def __init__(self, op: Op) -> None:
        def linked(kind: LinkKind) -> list[int]:
            return [link.forward_operand for link in op.links if link.kind is kind]

        saved, differentiated = linked(LinkKind.SAVED), linked(LinkKind.GRADIENT)
        inputs = range(len(op.inputs))
        outputs = range(len(inputs), len(inputs) + len(op.outputs))
        sources = [output.gradient_of for output in op.outputs]

        self.saves_primary = op.primary in saved
        self.has_upstream = [i in linked(LinkKind.UPSTREAM) for i in outputs]
        # The places and names of the inputs that have no gradient.
        self.constants = [(i, op.inputs[i].label) for i in inputs if i not in differentiated]
        # For each input, the forward op's output that is its gradient for an upstream of 1, if any.
        self.early = [sources.index(i) if i in sources else None for i in inputs]
        self._is_saved = [i in saved for i in outputs]
        # Whether the only outputs that are saved are statistics, which spare the gradient a pass.
        extents = [op.outputs[i - len(inputs)].extent for i in saved if i in outputs]
        self._saves_stats = extents == [Extent.ROW_STATS]
        # Those gradients, from (*the outputs but the first, None).
        self.pick_early = _picker([-1 if place is None else place - 1 for place in self.early])
        # What to save, from (*inputs, *outputs).
        self.pick_saved = _picker(saved)
        # Which outputs of the gradient op are wanted, from which inputs need a gradient.
        self.pick_wanted = _picker(differentiated)
        # The gradient op's inputs, from (*saved tensors, *gradients of the outputs).
        self.pick_inputs = _picker(
            [
                saved.index(link.forward_operand)
                if link.kind is LinkKind.SAVED
                else len(saved) + outputs.index(link.forward_operand)
                for link in op.links
                if link.kind is not LinkKind.GRADIENT
            ]
        )
        # A gradient for each input, from (*the gradient op's outputs, None).
        self.pick_gradients = _picker(
            [differentiated.index(i) if i in differentiated else -1 for i in inputs]
        )

    def needs_no_stats(self, inputs: Sequence[Any]) -> bool:
        """Rows without elements have no pass to spare, and may be too many to keep numbers for."""
        # PyTorch's nested tensors have no shape. The call itself refuses them, in clearer words.
        first = inputs[0]
        return self._saves_stats and not getattr(first, "is_nested", False) and 0 in first.shape

    def with_saved(self, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
        """Return the outputs that the caller or the backward pass needs."""
        return tuple(map(or_, wanted, self._is_saved))


def _picker(places: list[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """Return an `itemgetter` that always gives a tuple. A loop would show in a small call."""
    if len(places) > 1:
        return itemgetter(*places)
    return (lambda items: (items[places[0]],)) if places else (lambda _: ())
