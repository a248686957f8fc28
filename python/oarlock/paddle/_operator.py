"""Runs any declared op on Paddle's tensors, with autograd."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from paddle import Tensor, _C_ops

from oarlock import _core
from oarlock._early import EarlyLoss
from oarlock._links import Links
from oarlock._lowered import lower
from oarlock.paddle import _foreign
from oarlock.paddle._adapter import ADAPTER, relabelled
from oarlock.paddle._adapter import run as _run
from oarlock.paddle._conventions import (
    cast,
    deliver,
    keep_retained_gradient,
    needs_gradient,
    widened,
)
from oarlock.paddle._derivative import fitted, record_program
from oarlock.paddle._function import require
from oarlock.paddle._primitives import types_of
from oarlock.paddle._saved import Held, Packed, Tensors, has_hooks, save
from oarlock.paddle._tape import Recorder, Reviver, record

Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs


class Operator:
    """One declared op and its gradient op."""

    def __init__(self, name: str, early: type[EarlyLoss] | None = None, /, **labels: str) -> None:
        """With `early`, a reduced loss may make its gradients in the forward pass.

        `labels` has the function's parameter for an operand or an option, where it is unusual.
        """
        self.op = relabelled(_core.ops[name], **labels)
        self.gradient_op = relabelled(_core.ops[self.op.gradient], **labels)
        self.links = Links(self.op)
        # The extension makes a new list at each reading of `op.inputs`.
        self._no_inputs = (None,) * len(self.op.inputs)
        self._no_outputs = (False,) * len(self.op.outputs)
        self.early = early(ADAPTER, self.op) if early else None

    def __call__(self, inputs: Tensors, options: Options, wide: bool = False) -> Tensor:
        """Return the first output."""
        inputs += self._no_inputs[len(inputs) :]
        for tensor in inputs:
            if tensor is not None and not tensor.stop_gradient:
                return self.run(inputs, options, (True,), wide)[0]
        if _foreign.lacks_kernels(inputs[0]):
            return self.run(inputs, options, (True,), wide)[0]
        # As `run` would, in two Python calls less.
        return self.op.run(inputs, options, (True,), wide, None, None, None, True, True)[0]

    def run(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool = False
    ) -> Sequence[Any]:
        """As `Op.run`, but optional inputs at the end may be left out."""
        inputs += self._no_inputs[len(inputs) :]
        op, links = self.op, self.links
        if not any(needed := [t is not None and needs_gradient(t) for t in inputs]):
            return _run(op, inputs, options, wanted, wide)
        for place, name in links.constants:
            require(not needed[place], name, "a tensor that needs no gradient", "one that does")
        places = [i for i, keep in enumerate(wanted) if keep and links.has_upstream[i]]
        wanted += self._no_outputs[len(wanted) :]
        sources = list(compress(inputs, needed))
        backward = _Backward(self, inputs, options, needed, places)
        early = None if any(wanted[1:]) else self.early
        if early and (computed := early.plan(inputs, options)):
            outputs = backward.forward_early(early, inputs, computed, wide)
        else:
            computed = wanted if links.needs_no_stats(inputs) else links.with_saved(wanted)
            outputs = backward.forward(inputs, computed, wide)
        results = record(sources, [outputs[i] for i in places], backward, backward.hooked)
        for place, result in zip(places, results, strict=True):
            outputs[place] = result
        return outputs

    def overwrite(self, x: Tensor, options: Options) -> Tensor:
        """Put the first output into the first input, and return that."""
        if not needs_gradient(x):
            _run(self.op, (x, *self._no_inputs[1:]), options, (True,), False, x)
            return x
        require(not x.is_leaf, "x", "a tensor that can be overwritten", "a leaf with a gradient")
        result = self((x.clone() if self.links.saves_primary else x,), options)
        keep_retained_gradient(x)
        return deliver(result, x)


class _Backward:
    """What one call saves in its forward pass, and its backward pass."""

    def __init__(
        self,
        operator: Operator,
        inputs: Tensors,
        options: Options,
        needed: list[bool],
        places: list[int],
    ) -> None:
        self.hooked = has_hooks()
        self._operator = operator
        self._options = options
        self._needed = needed
        self._places = places
        self._forms = [(t.shape, t.dtype) for t in compress(inputs, needed) if t is not None]
        self._early: tuple[EarlyLoss, Wanted, bool] | None = None

    def forward(self, inputs: Tensors, computed: Wanted, wide: bool) -> list[Any]:
        operator = self._operator
        outputs = _run(operator.op, inputs, self._options, computed, wide)
        self._saved = self._save(operator.links.pick_saved((*inputs, *outputs)))
        self._first = (outputs[0].shape, outputs[0].dtype)
        return list(outputs)

    def forward_early(
        self, early: EarlyLoss, inputs: Tensors, computed: Wanted, wide: bool
    ) -> list[Any]:
        inputs = tuple([None if t is None else t.detach() for t in inputs])
        outputs = early.forward(inputs, self._options, computed, wide)
        self._early = (early, computed, wide)
        self._saved = self._save(inputs + outputs[1:] if self.hooked else inputs)
        self._made = None if self.hooked else outputs[1:]
        return [outputs[0], *[None] * (len(computed) - 1)]

    def __call__(self, upstreams: Sequence[Tensor | None]) -> tuple[list[Tensor], Recorder]:
        saved = self._saved.unpack()
        if self._early is None:
            gradients = self._compute(saved, upstreams)
        else:
            gradients = self._from_early(*self._early, saved, upstreams[0])
        present = [gradient for gradient in gradients if gradient is not None]
        present = [_fit(each, *form) for each, form in zip(present, self._forms, strict=True)]
        return present, partial(self._recorded, saved, present)

    def _recorded(
        self,
        saved: Tensors,
        gradients: list[Tensor],
        revive: Reviver,
        upstreams: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """Return the gradients as results of the gradient op, for a second derivative."""
        operator, links, count = self._operator, self._operator.links, len(self._needed)
        # The next pass comes through this call again, and `recompute` unpacks a tensor only once.
        self._saved = Held(operator.op.name, saved)
        operands: list[Any] = [None] * (count + len(links.has_upstream))
        places = range(count) if self._early else links.pick_saved(range(len(operands)))
        for i, tensor in zip(places, saved, strict=False):
            operands[i] = tensor
        # An input that was not saved only needs its shape here, which its gradient has too.
        sources = []
        for place, i in enumerate(compress(range(count), self._needed)):
            operands[i] = revive(place, gradients[place] if operands[i] is None else operands[i])
            sources.append(operands[i])
        # A saved output, such as tanh's, depends on the inputs through this same backward pass.
        for place in self._places:
            if (output := operands[count + place]) is not None:
                backward = partial(self._from_one_output, place)
                (operands[count + place],) = record(sources, [output], backward, has_hooks())
        inputs = self._gradient_inputs(links.pick_saved(operands), upstreams)
        wanted = links.pick_wanted(self._needed)
        program = lower(operator.gradient_op, types_of(inputs), self._options, wanted)
        results = compress(links.pick_gradients((*program.results, None)), self._needed)
        program = fitted(program, tuple(results), types_of(gradients))
        return record_program(operator.op.name, program, inputs, gradients)

    def _from_one_output(
        self, place: int, upstreams: Sequence[Tensor | None]
    ) -> tuple[list[Tensor], Recorder]:
        def spread(given: Sequence[Tensor | None]) -> list[Tensor | None]:
            return [given[0] if other == place else None for other in self._places]

        gradients, recorder = self(spread(upstreams))
        return gradients, lambda revive, given: recorder(revive, spread(given))

    def _save(self, tensors: Tensors) -> Held | Packed:
        return save(self._operator.op.name, tensors, self.hooked)

    def _from_early(
        self,
        early: EarlyLoss,
        computed: Wanted,
        wide: bool,
        saved: Tensors,
        upstream: Tensor | None,
    ) -> Tensors:
        inputs, made = saved[: len(self._needed)], saved[len(self._needed) :]
        if not self.hooked:
            # Paddle does not tell whether another pass will follow. So the first one takes the
            # gradients, and a later one makes them again in the same way, for the same bits.
            made = self._made or early.forward(inputs, self._options, computed, wide)[1:]
            self._made = None
        owned = not self.hooked  # a hook may keep or share what it was given
        gradients = early.backward(inputs, self._options, computed, made, upstream, owned)
        if gradients is not None:
            return gradients
        return self._compute(self._operator.links.pick_saved((*inputs, None, *made)), [upstream])

    def _compute(self, saved: Tensors, upstreams: Sequence[Tensor | None]) -> Tensors:
        operator, links = self._operator, self._operator.links
        inputs = self._gradient_inputs(saved, upstreams)
        outputs = _run(operator.gradient_op, inputs, self._options, links.pick_wanted(self._needed))
        return links.pick_gradients((*outputs, None))

    def _gradient_inputs(self, saved: Tensors, upstreams: Sequence[Tensor | None]) -> Tensors:
        links = self._operator.links
        by_output: list[Tensor | None] = [None] * len(links.has_upstream)
        for place, upstream in zip(self._places, upstreams, strict=True):
            by_output[place] = upstream
        if by_output[0] is None:
            other = next(upstream for upstream in upstreams if upstream is not None)
            by_output[0] = _C_ops.full(self._first[0], 0.0, self._first[1], other.place)
        return links.pick_inputs((*saved, *by_output))


def _fit(gradient: Tensor, shape: list[int], dtype: Any) -> Tensor:
    """Sum over the axes along which the input was broadcast. Paddle does not."""
    if gradient.shape != shape:
        padded = [1] * (gradient.ndim - len(shape)) + list(shape)
        axes = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
        gradient = (widened(gradient).sum(axes) if axes else gradient).reshape(shape)
    return cast(gradient, dtype)
