"""Puts a call with a backward function of our own on Paddle's tape.

`PyLayer` is meant for this, but in Paddle 3.3 its node works once: a second backward pass, as after
`retain_graph=True`, crashes the process. So the call is recorded as a few of Paddle's own nodes,
which carry only a placeholder scalar ("the number"), and gradient hooks do the real work:

    inputs -> inlets -> sum -> square -> outlets -> outputs

The hook on each outlet collects an output's upstream gradient, the hook on the square calls our
backward function, and the hook on each inlet replaces the number's gradient with the input's real
one. The first and the last arrow are views, which copy nothing in either direction. For a
single float32 output, the square is the outlet too.

Under `create_graph=True` the gradients must depend on the inputs in their turn. For that the hooks
keep each input's "history": a view of it whose memory has been let go.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from paddle import Tensor, _C_ops, float32
from paddle.base import core

from oarlock.paddle._conventions import is_amp, without_amp

# Takes an input's place and a value of its shape and dtype. It returns that value as a tensor whose
# gradient goes to the input.
Reviver = Callable[[int, Any], Tensor]
# Takes that function and the upstream gradients, and puts a backward pass's gradients on the tape.
Recorder = Callable[[Reviver, Sequence[Tensor | None]], Sequence[Tensor]]
Backward = Callable[[Sequence[Tensor | None]], tuple[Sequence[Tensor], Recorder]]

_CPU = core.CPUPlace()
_PLACEHOLDER = Tensor(value=np.zeros((), np.float32), place=_CPU)


def record(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], backward: Backward, hooked: bool
) -> list[Tensor]:
    """Return views of the outputs that depend on the inputs, all of which need a gradient.

    `backward` takes a gradient or None for each output. It returns one for each input, in that
    input's shape and dtype, and their `Recorder`. `hooked` says that saved-tensor hooks are on.
    """
    if is_amp():  # it could cast even a view
        with without_amp():
            return record(inputs, outputs, backward, hooked)
    number = _C_ops.full([], 0.0, float32, inputs[0].place)
    hooks = _Hooks(_tie(backward, number, hooked), list(map(_history_of, inputs)), len(outputs))
    inlets = [_inlet(t, number, partial(hooks.at_inlet, i)) for i, t in enumerate(inputs)]
    total = reduce(_C_ops.add, inlets)
    number._share_underline_tensor_to(total)
    square = _C_ops.square(total)  # its node saves the number
    if len(outputs) == 1 and outputs[0].dtype is float32:
        return [_through(square, outputs[0], hooks.at_only_outlet)]
    square._register_grad_hook(hooks.at_square)
    return [
        _through(_C_ops.cast(square, tensor.dtype), tensor, partial(hooks.at_outlet, place))
        for place, tensor in enumerate(outputs)
    ]


def _through(outlet: Tensor, output: Tensor, hook: Callable[[Tensor], Tensor]) -> Tensor:
    output._share_underline_tensor_to(outlet)
    outlet._register_grad_hook(hook)
    return _view(outlet)  # so that the caller's hooks come before ours


def _inlet(input: Tensor, number: Tensor, hook: Callable[[Tensor], Tensor]) -> Tensor:
    if 0 in input.shape:  # no hook: Paddle would drop the empty gradient that it returns
        return _C_ops.cast(input, float32).sum()
    inlet = _view(input)
    inlet._register_grad_hook(hook)
    if input.dtype == float32:
        number._share_underline_tensor_to(inlet)
        return inlet
    # Cast explicitly. The backward pass would cast the gradient by itself, but its cast is not
    # recorded, which would disconnect the graph that create_graph=True builds.
    _C_ops.full([], 0.0, input.dtype, input.place)._share_underline_tensor_to(inlet)
    return _C_ops.cast(inlet, float32)


def _view(tensor: Tensor) -> Tensor:
    return _C_ops.transpose(tensor, list(range(tensor.ndim)))


def _history_of(input: Tensor) -> Tensor:
    history = _view(input)
    _PLACEHOLDER._share_underline_tensor_to(history)
    return history


class _Memory(np.ndarray[Any, Any]):
    backward: Backward


def _tie(backward: Backward, number: Tensor, hooked: bool) -> Callable[[], Any]:
    """Make `backward`, and so its saved tensors, live just as long as the number's memory.

    The square's node saves the number, so Paddle frees it when it frees its own saved tensors: in a
    backward pass that does not retain the graph. This works only on the CPU, and not under
    saved-tensor hooks, which may drop the number's memory at once. In those cases `backward` lives
    as long as the graph. Returns a function that gives `backward`.
    """
    if hooked or not number.place.is_cpu_place():
        return lambda: backward
    # Allocate the memory here. If this array were a view, it would be passed over for the array
    # that owns the memory, and nothing would keep `backward` alive.
    memory = _Memory((), np.float32)
    memory.fill(0)
    memory.backward = backward
    # Avoid DLPack here. Its deleter holds a lock while it frees the memory, and that frees the
    # saved tensors, whose own deleters may need the same lock.
    number.get_tensor().set(memory, _CPU, zero_copy=True)
    return weakref.ref(backward)


class _Hooks:
    """The gradient hooks of one recorded call, in the order in which a backward pass runs them."""

    def __init__(
        self, backward: Callable[[], Backward], histories: list[Tensor], outputs: int
    ) -> None:
        self._backward = backward
        self._histories = histories
        self._upstreams: list[Tensor | None] = [None] * outputs
        self._pending: dict[int, Tensor] = {}
        self._unrecorded: tuple[Recorder, list[Tensor | None]] | None = None

    def at_outlet(self, place: int, upstream: Tensor) -> Tensor:
        self._upstreams[place] = upstream
        return _C_ops.full([], 0.0, upstream.dtype, upstream.place)

    def at_square(self, _: Tensor) -> None:
        upstreams, self._upstreams = self._upstreams, [None] * len(self._upstreams)
        detached = [None if upstream is None else upstream.detach() for upstream in upstreams]
        gradients, recorder = self._backward()(detached)
        self._pending, self._unrecorded = dict(enumerate(gradients)), (recorder, upstreams)

    def at_only_outlet(self, upstream: Tensor) -> Tensor:
        number = self.at_outlet(0, upstream)
        self.at_square(number)
        return number

    def at_inlet(self, place: int, number: Tensor) -> Tensor:
        unrecorded, self._unrecorded = self._unrecorded, None
        # Nothing else tells a hook of create_graph=True: the number's gradient is then no leaf.
        if unrecorded is not None and not number.is_leaf:
            recorder, upstreams = unrecorded
            with without_amp():
                self._pending = dict(enumerate(recorder(self._revive, upstreams)))
        return self._pending.pop(place)

    def _revive(self, place: int, value: Tensor) -> Tensor:
        history = self._histories[place]
        value._share_underline_tensor_to(history)
        revived = _view(history)
        _PLACEHOLDER._share_underline_tensor_to(history)
        return revived
