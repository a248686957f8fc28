"""Runs any declared op on Paddle's tensors, with autograd."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from paddle import Tensor, _C_ops, is_grad_enabled

from oarlock import _core
from oarlock._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from oarlock._links import Links
from oarlock.paddle._conventions import cast, needs_gradient, widened
from oarlock.paddle._function import require
from oarlock.paddle._tape import record

Tensors = tuple[Tensor | None, ...]
Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs


class Operator:
    """One declared op and its gradient op."""

    def __init__(self, name: str, early: Callable[[Tensor], bool] | None = None) -> None:
        """`early` tells whether a reduced loss should make an input's gradient at once."""
        self.op = _core.ops[name]
        self.gradient_op = _core.ops[self.op.gradient]
        self.links = Links(self.op)
        self._early = early

    def __call__(self, inputs: Tensors, options: Options, wide: bool = False) -> Tensor:
        """Return the first output."""
        return self.run(inputs, options, (True,), wide)[0]

    def run(
        self, inputs: Tensors, options: Options, wanted: Wanted, wide: bool = False
    ) -> Sequence[Any]:
        """As `Op.run`, but optional inputs at the end may be left out."""
        op, links = self.op, self.links
        inputs += (None,) * (len(op.inputs) - len(inputs))
        if not is_grad_enabled() or not any(needed := [needs_gradient(t) for t in inputs]):
            return _run(op, inputs, options, wanted, wide)
        for place, name in links.constants:
            require(not needed[place], name, "a tensor that needs no gradient", "one that does")
        wanted += (False,) * (len(op.outputs) - len(wanted))
        early = self._early_outputs(inputs, needed, options, wanted)
        computed = tuple(keep or i in early for i, keep in enumerate(links.with_saved(wanted)))
        outputs = list(_run(op, inputs, options, computed, wide))

        places = [i for i, keep in enumerate(wanted) if keep and links.has_upstream[i]]
        sources = [t for t, need in zip(inputs, needed, strict=True) if need and t is not None]
        backward = _Backward(self, (*inputs, *outputs), options, needed, places, early)
        results = record(op.name, sources, [outputs[i] for i in places], backward)
        for place, result in zip(places, results, strict=True):
            outputs[place] = result
        return outputs

    def overwrite(self, x: Tensor, options: Options) -> Tensor:
        """Put the first output into the first input, and return that."""
        if not needs_gradient(x):
            _run(self.op, (x,) + (None,) * (len(self.op.inputs) - 1), options, (True,), False, x)
            return x
        require(not x.is_leaf, "x", "a tensor that can be overwritten", "a leaf with a gradient")
        _C_ops.assign_out_(self((x.clone() if self.links.saves_primary else x,), options), x)
        return x

    def _early_outputs(
        self, inputs: Tensors, needed: list[bool], options: Options, wanted: Wanted
    ) -> list[int]:
        """Return the output that holds each needed gradient, or none at all."""
        if self._early is None or options["reduction"] == "none" or any(wanted[1:]):
            return []
        places = []
        for tensor, need, place in zip(inputs, needed, self.links.early, strict=True):
            if need and tensor is not None:
                if place is None or not self._early(tensor):
                    return []
                places.append(place)
        return places


class _Backward:
    """What one call saves, and its backward pass."""

    def __init__(
        self,
        operator: Operator,
        operands: Tensors,
        options: Options,
        needed: list[bool],
        places: list[int],
        early: list[int],
    ) -> None:
        outputs: Sequence[Any] = operands[len(needed) :]
        saved = operator.links.pick_saved(operands)
        self._operator = operator
        self._options = options
        self._needed = needed
        self._places = places
        self._saved = tuple(None if t is None else t.detach() for t in saved)
        self._versions = self._saved_versions()
        self._early = [outputs[place] for place in early]
        self._first = (outputs[0].shape, outputs[0].dtype)
        self._forms = [
            (i, t.shape, t.dtype) for i, t in enumerate(operands[: len(needed)]) if t is not None
        ]

    def __call__(self, upstreams: Sequence[Tensor | None]) -> list[Tensor]:
        if self._saved_versions() != self._versions:
            raise RuntimeError(
                f"{self._operator.op.name}: a tensor that the backward pass needs has been changed "
                "in place"
            )
        gradients = self._take_early(upstreams[0]) or self._compute(upstreams)
        forms = [form[1:] for form in self._forms if self._needed[form[0]]]
        return [_fit(gradient, *form) for gradient, form in zip(gradients, forms, strict=True)]

    def _saved_versions(self) -> list[int]:
        return [tensor.inplace_version for tensor in self._saved if tensor is not None]

    def _take_early(self, upstream: Tensor | None) -> list[Tensor]:
        """They serve one pass, since Paddle may then add to them."""
        early, self._early = self._early, []
        if not early or upstream is None or not math.isfinite(scale := upstream.item()):
            return []  # and under an infinite scale, an ignored row's 0 must stay 0
        if scale != 1:
            for gradient in early:
                _C_ops.scale_(gradient, scale, 0.0, True)
        return early

    def _compute(self, upstreams: Sequence[Tensor | None]) -> list[Tensor]:
        operator, links = self._operator, self._operator.links
        by_output: list[Tensor | None] = [None] * len(links.has_upstream)
        for place, upstream in zip(self._places, upstreams, strict=True):
            by_output[place] = upstream
        if by_output[0] is None:
            other = next(upstream for upstream in upstreams if upstream is not None)
            by_output[0] = _C_ops.full(self._first[0], 0.0, self._first[1], other.place)
        inputs = links.pick_inputs((*self._saved, *by_output))
        outputs = _run(operator.gradient_op, inputs, self._options, links.pick_wanted(self._needed))
        return [g for g in links.pick_gradients((*outputs, None)) if g is not None]


def _fit(gradient: Tensor, shape: list[int], dtype: Any) -> Tensor:
    """Sum over the axes along which the input was broadcast. Paddle does not."""
    if gradient.shape != shape:
        padded = [1] * (gradient.ndim - len(shape)) + list(shape)
        axes = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
        gradient = (widened(gradient).sum(axes) if axes else gradient).reshape(shape)
    return cast(gradient, dtype)


def _run(
    op: _core.Op,
    inputs: Tensors,
    options: Options,
    wanted: Wanted,
    wide: bool = False,
    out: Tensor | None = None,
) -> tuple[Any, ...]:
    try:
        return op.run(inputs, options, wanted, wide, out, None, None, True, contiguous=True)
    except (ArgumentError, ArgumentTypeError, UnsupportedError) as error:
        error.args = (str(error).removeprefix(f"{op.name}: "),)  # `function` names the function
        raise
