"""Early gradients: those that a reduced loss makes in its forward pass, for an upstream of 1.

The head then needs three matrix products in all, and cross-entropy one exponential for each logit.
Their gradient ops would repeat the first. This module decides when to make such gradients, and
whether they can serve a given upstream gradient. The framework saves them as it saves any tensor.

Outside the head, they are made for a float32 or float64 CPU input of up to 32 MiB. The backward
pass scales them, which in bfloat16 is one more rounding. It works in place, and an empty `.grad`
takes the buffer without a copy, unless the graph is retained or a saved-tensor hook may hold that
buffer. Every backward pass gives the same bits.

Where scaling would give another result, the backward pass makes the gradients anew: for an upstream
gradient that is 0, infinite or NaN, and after an overflow or underflow that the scale would have
avoided. It also does so for small gradients, and outside the head for a scale above 1. On a GPU,
reading the upstream gradient would wait for the stream, so the head always scales. An upstream
gradient of 0 still gives 0 there, but a gradient that has left the range of its type is not brought
back.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import _core, _few_tokens
from oarlock._adapter import Adapter, Options, Tensor, Tensors, Wanted
from oarlock._links import Links

# For smaller gradients, the gradient op is quicker than checking their range and scaling them.
_LEAST_BYTES_TO_SCALE = 16 * 2**10
# A kernel may flush values below 2**-126 to 0. Within these limits, what was flushed is still
# negligible after scaling, both in itself and beside the rest of the gradient.
_LARGEST_SCALE = 2.0**32
_SMALLEST_MEAN = 2.0**-80

_L1_LOSS = _core.ops["l1_loss"]
_SCALE_GRADIENT = _core.ops["scale_gradient"]


class EarlyLoss:
    """For any loss but the head's."""

    def __init__(self, adapter: Adapter, op: _core.Op) -> None:
        links = Links(op)
        self._adapter = adapter
        self._op = op
        self._places = links.early
        self._pick_early = links.pick_early
        self._loss_alone = (True, *[False] * (len(op.outputs) - 1))

    def plan(self, inputs: Tensors, options: Options) -> Wanted | None:
        """Return the outputs for `forward`, or None if the gradients should be made late."""
        if options["reduction"] == "none":
            return None
        computed, needs_gradient = [*self._loss_alone], self._adapter.needs_gradient
        for i, tensor in enumerate(inputs):
            if tensor is not None and needs_gradient(tensor):
                place = self._places[i]
                if place is None or not self._pays(tensor):
                    return None
                computed[place] = True
        return tuple(computed)

    def forward(self, inputs: Tensors, options: Options, computed: Wanted, wide: bool) -> Tensors:
        """Return the op's outputs, and perhaps more. All but the first are to be saved."""
        return self._adapter.run(self._op, inputs, options, computed, wide)

    def backward(
        self,
        inputs: Tensors,
        options: Options,
        computed: Wanted,
        made: Tensors,
        upstream: Tensor,
        owned: bool,
    ) -> Tensors | None:
        """Return a gradient for each input, or None if the gradient op must make them.

        `made` is what `forward` gave to be saved. It is changed or handed on only if `owned`.
        """
        gradients, scale = self._pick_early((*made, None)), upstream.item()
        if scale == 1:
            return gradients if owned else _copies(gradients)
        # Each element has a range of its own here, so any of them may have underflowed.
        return _times(self._adapter, gradients, upstream, owned) if abs(scale) < 1 else None

    def _pays(self, tensor: Tensor) -> bool:
        return self._adapter.is_on_host(tensor) and _core.early_gradient_pays(tensor)


class EarlyHead(EarlyLoss):
    """For the head. After the op's outputs, it saves the logits' gradient and `nan_flag`."""

    def __init__(self, adapter: Adapter, op: _core.Op) -> None:
        super().__init__(adapter, op)
        self._objective = _few_tokens.OBJECTIVES[op.name]
        # From the places of the hidden states, the weight and any bias to their gradients' places.
        self._factors = {i: place for i, place in enumerate(self._places) if place is not None}

    def plan(self, inputs: Tensors, options: Options) -> Wanted | None:
        computed = EarlyLoss.plan(self, inputs, options)
        # Where few tokens would keep the logits' gradient, a sampled call keeps nothing: its
        # products are cheap enough to make in the backward pass.
        if computed and options.get("gradient_sampling") is not None:
            return computed if self._kept_type(inputs, options, computed) is None else None
        return computed

    def forward(self, inputs: Tensors, options: Options, computed: Wanted, wide: bool) -> Tensors:
        adapter = self._adapter
        of_logits = None
        if (dtype := self._kept_type(inputs, options, computed)) is None:
            outputs: Sequence[Any] = adapter.run(self._op, inputs, options, computed, wide)
        else:
            with adapter.without_autocast():
                dry_loss = self._objective.dry_run(adapter, inputs, options, wide)
                head = self._objective(adapter, inputs, options)
                loss, gradients, of_logits = head.forward(dry_loss, dtype, self._wanted(computed))
            outputs = [loss, *[None] * (len(computed) - 1)]
            for place, gradient in zip(self._factors.values(), gradients, strict=False):
                outputs[place] = gradient
        return (*outputs, of_logits, nan_flag(adapter, outputs[0]))

    def backward(
        self,
        inputs: Tensors,
        options: Options,
        computed: Wanted,
        made: Tensors,
        upstream: Tensor,
        owned: bool,
    ) -> Tensors | None:
        adapter = self._adapter
        of_logits, is_nan = made[-2:]
        ignored = None if is_nan is None else self._objective.ignored(adapter, inputs, options)
        pending = (self._pick_early((*made, None)), of_logits, is_nan)
        if (found := scaled(adapter, pending, ignored, upstream, owned)) is None:
            return None
        gradients, of_logits = found
        if of_logits is None:
            return gradients
        early = [gradients[i] for i in self._factors]
        wanted = _few_tokens.still_wanted(self._wanted(computed), early)
        with adapter.without_autocast():
            late = self._objective(adapter, inputs, options).backward(of_logits, wanted)
        by_input = dict(zip(self._factors, late, strict=False))
        return tuple(by_input.get(i) if g is None else g for i, g in enumerate(gradients))

    def _pays(self, tensor: Tensor) -> bool:
        return survives_loss_scaling(self._adapter, tensor)

    def _wanted(self, computed: Wanted) -> Wanted:
        """For the hidden states, the weight and the bias."""
        return (*[computed[place] for place in self._factors.values()], False)[:3]

    def _kept_type(self, inputs: Tensors, options: Options, computed: Wanted) -> Any:
        """Return the dtype in which to keep the logits' gradient, or None to keep the inputs'."""
        waiting = 0
        for i, place in self._factors.items():
            if computed[place]:
                waiting += self._adapter.nbytes(inputs[i])
        if waiting < _few_tokens.LEAST_BYTES or not self._objective.fits(inputs, options, computed):
            return None
        input: Tensor = inputs[0]
        if self._adapter.lacks_kernels(input):  # `_few_tokens` needs float64
            return None
        tokens = math.prod(input.shape[:-1])
        wanted = self._wanted(computed)
        return _few_tokens.kept_type(self._adapter, tokens, input, inputs[1], wanted, waiting)


# What waits for the head's backward pass: the inputs' gradients, that of the hidden states first;
# the logits' gradient, from which any others are still to be made; and the loss's `nan_flag`.
Pending = tuple[Tensors, Any, Any]


def survives_loss_scaling(adapter: Adapter, tensor: Tensor) -> bool:
    """The scale comes too late for a gradient that float16 has already flushed to 0."""
    return bool(tensor.dtype != adapter.float16)


def nan_flag(adapter: Adapter, loss: Tensor) -> Tensor | None:
    """Only a device needs it. The loss itself cannot be saved, since its caller may change it."""
    return None if adapter.is_on_host(loss) else loss.isnan()


def scaled(
    adapter: Adapter, pending: Pending, ignored: Tensor | None, upstream: Tensor, owned: bool
) -> tuple[Tensors, Tensor | None] | None:
    """Return the inputs' and the logits' gradients times `upstream`, or None if that is wrong.

    On a device, `ignored` is True for the rows of the first gradient that must stay 0.
    """
    gradients, of_logits, is_nan = pending
    tensors: Tensors | None
    if is_nan is not None:
        tensors = _times_on_device(adapter, pending, ignored, upstream, owned)
    elif upstream.item() == 1:
        return (gradients if owned else _copies(gradients)), of_logits
    else:
        tensors = _times(adapter, (*gradients, of_logits), upstream, owned)
    return None if tensors is None else (tensors[:-1], tensors[-1])


def _times(adapter: Adapter, tensors: Tensors, upstream: Tensor, owned: bool) -> Tensors | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if sum(map(adapter.nbytes, present)) < _LEAST_BYTES_TO_SCALE:
        return None
    scale = abs(upstream.item())
    if not all(_can_be_scaled(tensor, scale) for tensor in present):
        return None
    return tuple([None if t is None else adapter.scale(t, upstream, owned) for t in tensors])


def _can_be_scaled(gradient: Tensor, scale: float) -> bool:
    """Not if the gradient has overflowed, or underflowed where the scale would have saved it."""
    if not 0 < scale <= _LARGEST_SCALE:
        return False
    zeros = _zeros(tuple(gradient.shape))
    inputs = (gradient, zeros, None)
    total = _L1_LOSS.run(inputs, {"reduction": "sum"}, (True,), True, None, None, None, True)[0]
    return bool((_SMALLEST_MEAN * zeros.size if scale > 1 else 0) <= total.item() < math.inf)


@functools.lru_cache(maxsize=16)
def _zeros(shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(np.float32(0), shape)


def _times_on_device(
    adapter: Adapter, pending: Pending, ignored: Tensor, upstream: Tensor, owned: bool
) -> Tensors:
    """Reading a number would wait for the stream, and break a graph's capture. So it is the kernel
    that finds out whether the upstream gradient is 1, and then leaves an owned tensor untouched.
    Masks restore the zeros that the gradient op gives where scaling multiplies 0 by an infinity.
    """
    gradients, of_logits, is_nan = pending
    tensors = (*gradients, of_logits)
    # Unless the loss is NaN, only an overflow can have made a gradient infinite or NaN.
    any_kept = ((upstream != 0) | is_nan) & ~ignored.all()
    kept_rows = any_kept & ~ignored

    def times(tensor: Tensor, by_token: bool) -> Tensor:
        mask = kept_rows.reshape([*tensor.shape[:-1], 1]) if by_token else any_kept
        inputs, out = (tensor, upstream, mask), tensor if owned else None
        return adapter.run(_SCALE_GRADIENT, inputs, {}, (True,), False, out)[0]

    by_token = (0, len(tensors) - 1)
    return tuple([None if t is None else times(t, i in by_token) for i, t in enumerate(tensors)])


def _copies(tensors: Tensors) -> Tensors:
    return tuple([None if tensor is None else tensor.clone() for tensor in tensors])
