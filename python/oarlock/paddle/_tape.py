"""Puts a call with a backward function of our own on Paddle's tape.

`PyLayer` is meant for this, but in Paddle 3.3 its node works once: a second backward pass, as after
`retain_graph=True`, crashes the process. So the call is recorded as a few of Paddle's own nodes,
which carry only a placeholder scalar ("the number"), and gradient hooks do the real work:

    inputs -> inlets -> sum -> square -> outlets -> outputs

The hook on each outlet collects an output's upstream gradient, the hook on the square calls our
backward function, and the hook on each inlet replaces the number's gradient with the input's real
one. The first and the last arrow are views, which copy nothing in either direction. For a
single float32 output, the square is the outlet too.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from paddle import Tensor, _C_ops, float32
from paddle.base import core

from oarlock.paddle._adapter import ADAPTER
from oarlock.paddle._conventions import is_amp
from oarlock.paddle._saved import has_hooks

Backward = Callable[[Sequence[Tensor | None]], Sequence[Tensor]]

_CPU = core.CPUPlace()


def record(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], backward: Backward, hooked: bool
) -> list[Tensor]:
    """Return views of the outputs that depend on the inputs, all of which need a gradient.

    `backward` takes a gradient or None for each output. It returns one for each input, in that
    input's shape and dtype. `hooked` says that saved-tensor hooks are on.
    """
    if is_amp():  # it could cast even a view
        with ADAPTER.without_autocast():
            return record(name, inputs, outputs, backward, hooked)
    number = _C_ops.full([], 0.0, float32, inputs[0].place)
    hooks = _Hooks(name, _tie(backward, number, hooked), len(outputs))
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

    def __init__(self, name: str, backward: Callable[[], Backward], outputs: int) -> None:
        self._name = name
        self._backward = backward
        self._upstreams: list[Tensor | None] = [None] * outputs
        self._pending: dict[int, tuple[Tensor, list[Tensor | None]]] = {}

    def at_outlet(self, place: int, upstream: Tensor) -> Tensor:
        self._upstreams[place] = upstream
        return _C_ops.full([], 0.0, upstream.dtype, upstream.place)

    def at_square(self, _: Tensor) -> None:
        upstreams, self._upstreams = self._upstreams, [None] * len(self._upstreams)
        gradients = self._backward()([None if u is None else u.detach() for u in upstreams])
        self._pending = {place: (gradient, upstreams) for place, gradient in enumerate(gradients)}

    def at_only_outlet(self, upstream: Tensor) -> Tensor:
        number = self.at_outlet(0, upstream)
        self.at_square(number)
        return number

    def at_inlet(self, place: int, number: Tensor) -> Tensor:
        gradient, upstreams = self._pending.pop(place)
        if number.is_leaf:
            return gradient
        # Under create_graph=True, the number's gradient depends on the inputs. Record the real
        # gradient as depending on it, so that a second derivative raises an error.
        sources = [number, *(u for u in upstreams if u is not None and not u.stop_gradient)]
        return record(self._name, sources, [gradient], partial(_refuse, self._name), has_hooks())[0]


def _refuse(name: str, _: object) -> Sequence[Tensor]:
    raise NotImplementedError(f"{name}: second derivatives are not supported")
