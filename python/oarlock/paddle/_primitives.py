"""The primitives of a lowered op as Paddle's own ops.

They never read a value, so they run on any device without waiting for it. They expect AMP to be
off, and are not for autograd to differentiate: see oarlock/_derivatives.py.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle import Tensor, _C_ops

from oarlock._lowered import Primitives, Step, Type

DTYPES = {
    name: getattr(paddle, name)
    for name in ("float64", "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool")
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Below these, exp is no longer a normal number.
_LEAST_EXPONENTS = {"float32": -126 * math.log(2), "float64": -1022 * math.log(2)}
_MOST_SERIAL_TERMS = 1024


def type_of(tensor: Tensor) -> Type:
    dtype = tensor.dtype
    return _NAMES.get(dtype) or str(dtype).removeprefix("paddle."), tuple(tensor.shape)


def types_of(tensors: Sequence[Tensor | None]) -> tuple[Type | None, ...]:
    return tuple(None if tensor is None else type_of(tensor) for tensor in tensors)


def number(like: Tensor, value: float, dtype: str) -> Tensor:
    return _C_ops.full([], value, DTYPES[dtype], like.place)


def arange(like: Tensor, count: int) -> Tensor:
    """Paddle's own takes its bounds as tensors, and copies them to the host."""
    ones = _C_ops.full([count], 1, paddle.int64, like.place)
    return _C_ops.subtract(ones.cumsum(0), ones) if count else ones


def where(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """The op itself does not broadcast."""
    shape = paddle.broadcast_shape(condition.shape, paddle.broadcast_shape(yes.shape, no.shape))
    return _C_ops.where(*[_expanded(tensor, shape) for tensor in (condition, yes, no)])


def equal(a: Tensor, b: Tensor) -> Tensor:
    """Paddle's own takes floats as equal if their difference is tiny."""
    if not a.is_floating_point():
        return _C_ops.equal(a, b)
    return _C_ops.logical_and(_C_ops.less_equal(a, b), _C_ops.greater_equal(a, b))


def _expanded(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == list(shape) else _C_ops.expand(x, list(shape))


def _filled(step: Step, like: Tensor, value: float) -> Tensor:
    return _C_ops.full(list(step.shape), value, DTYPES[step.dtype], like.place)


def _times(step: Step, a: Tensor, b: Tensor) -> Tensor:
    zero = number(a, 0, step.dtype)
    is_zero = _C_ops.logical_or(equal(a, zero), equal(b, zero))
    return where(is_zero, zero, _C_ops.multiply(a, b))


def _exp(step: Step, x: Tensor) -> Tensor:
    """On the CPU, Paddle's exp(-inf) is 3e-39, which would give a masked class a probability."""
    is_small = _C_ops.less_than(x, number(x, _LEAST_EXPONENTS[step.dtype], step.dtype))
    return where(is_small, number(x, 0, step.dtype), _C_ops.exp(x))


def _sum(step: Step, x: Tensor) -> Tensor:
    """The CPU adds one term after another along an outer axis, which float32 would not bear."""
    terms = math.prod(x.shape[axis] for axis in step.integers)
    is_widened = terms > _MOST_SERIAL_TERMS and step.dtype == "float32" and x.place.is_cpu_place()
    wide = _C_ops.cast(x, paddle.float64) if is_widened else x
    total = wide.sum(list(step.integers), keepdim=len(step.shape) == x.ndim)
    return _C_ops.cast(total, x.dtype) if is_widened else total


def _matmul(_: Step, a: Tensor, b: Tensor) -> Tensor:
    """Paddle would copy a transposed factor, which may be the head's weight."""
    flags = [x.ndim == 2 and not x.is_contiguous() for x in (a, b)]
    a, b = [x.T if is_transposed else x for x, is_transposed in zip((a, b), flags, strict=True)]
    return _C_ops.matmul(a, b, *flags)


def _reshape(step: Step, x: Tensor, *_: Tensor) -> Tensor:
    return _C_ops.reshape(x, list(step.shape))


def _expand(step: Step, x: Tensor, *_: Tensor) -> Tensor:
    return _expanded(x, step.shape)


def _gather(step: Step, x: Tensor, positions: Tensor) -> Tensor:
    if x.ndim == 1:
        return _reshape(step, _C_ops.index_select(x, _C_ops.reshape(positions, [-1]), 0))
    return _C_ops.take_along_axis(x, positions, step.integers[0])


def _scatter(step: Step, x: Tensor, positions: Tensor, terms: Tensor) -> Tensor:
    terms = _expanded(terms, positions.shape)
    return _C_ops.put_along_axis(x, positions, terms, step.integers[0], "add", True)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


_OF_NONEMPTY_TENSORS: Primitives = {
    "cast": lambda step, x: _C_ops.cast(x, DTYPES[step.dtype]),
    "add": _plain(_C_ops.add),
    "subtract": _plain(_C_ops.subtract),
    "multiply": _plain(_C_ops.multiply),
    "times": _times,
    "divide": _plain(_C_ops.divide),
    "exp": _exp,
    "log": _plain(_C_ops.log),
    "tanh": _plain(_C_ops.tanh),
    "erf": _plain(_C_ops.erf),
    "less": _plain(_C_ops.less_than),
    "equal": _plain(equal),
    "select": _plain(where),
    "sum": _sum,
    "max": lambda step, x: _C_ops.max(x, list(step.integers), True),
    "matmul": _matmul,
    "transpose": lambda _, x: _C_ops.transpose(x, [1, 0]),
    "reshape": _reshape,
    "unsqueeze": _reshape,
    "broadcast": _expand,
    "expand": _expand,
    "gather": _gather,
    "scatter": _scatter,
    "half": lambda step, x: _C_ops.split_with_num(x, 2, step.integers[0])[step.integers[1]],
    "concat": lambda step, a, b: _C_ops.concat([a, b], step.integers[0]),
    "copy": lambda _, x: _C_ops.assign(x) if x.is_contiguous() else x.detach().contiguous(),
}


def _for_any_size(name: str) -> Callable[..., Tensor]:
    """Few of Paddle's kernels take an empty tensor, and `reshape` reads a size of 0 as "keep"."""
    function = _OF_NONEMPTY_TENSORS[name]

    def primitive(step: Step, *inputs: Tensor) -> Any:
        present = [tensor for tensor in inputs if 0 not in tensor.shape]
        if 0 not in step.shape and len(present) == len(inputs):
            return function(step, *inputs)
        if 0 not in step.shape and name in ("scatter", "concat"):  # the rest adds nothing
            return _OF_NONEMPTY_TENSORS["copy"](step, present[0])
        return _filled(step, inputs[0], -math.inf if name == "max" else 0)

    return primitive


PRIMITIVES: Primitives = {
    "constant": lambda step, like: _filled(step, like, step.value),
    "indices": lambda step, x: arange(x, step.shape[0]),
    **{name: _for_any_size(name) for name in _OF_NONEMPTY_TENSORS},
}
