"""Ops on a device for which Oarlock has no kernels, as Paddle's own. See oarlock/_foreign."""

from typing import Any

import paddle
from paddle import Tensor, _C_ops

from oarlock import _foreign
from oarlock._adapter import Options, Tensors, Wanted
from oarlock._core import Op
from oarlock._foreign.library import Library
from oarlock._runtime.devices import has_back_end
from oarlock.paddle import _primitives
from oarlock.paddle._conventions import cast, without_amp

# DLPack's device types, by which a back end says whose memory it takes. Paddle gives Kunlun's
# memory the type of Intel's, and gives a custom device's none.
_GPU_MEMORY = 10 if paddle.is_compiled_with_rocm() else 2
_XPU_MEMORY = 14

_LIBRARY = Library(
    name="Paddle",
    primitives=_primitives.PRIMITIVES,
    type_of=_primitives.type_of,
    device_of=lambda tensor: str(tensor.place).removeprefix("Place(").removesuffix(")"),
    number=_primitives.number,
    arange=_primitives.arange,
    cast=lambda tensor, dtype: cast(tensor, _primitives.DTYPES[dtype]),
    equal=_primitives.equal,
    where=_primitives.where,
    permute=_C_ops.transpose,
    concatenate=_C_ops.concat,
    add_product=lambda total, left, right: _C_ops.addmm_(total, left, right, 1.0, 1.0),
    gather=lambda tensor, indices: _C_ops.take_along_axis(tensor, indices, tensor.ndim - 1),
    max=lambda tensor: _C_ops.max(tensor, [-1], True),
    argmax=lambda tensor: paddle.argmax(tensor, -1, keepdim=True),
    sort=lambda tensor, descending: _C_ops.argsort(tensor, -1, descending, True),
    uniform=lambda like: _C_ops.uniform(like.shape, like.dtype, 0.0, 1.0, 0, like.place),
)


def lacks_kernels(tensor: Tensor) -> bool:
    place = tensor.place
    if place.is_cpu_place():
        return False
    if place.is_gpu_place():
        return not has_back_end(_GPU_MEMORY)
    if place.is_xpu_place():
        return not has_back_end(_XPU_MEMORY)
    return bool(place.is_custom_place())


def run(
    op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool, out: Tensor | None
) -> tuple[Any, ...]:
    """As `Op.run`."""
    _foreign.announce(_LIBRARY, _LIBRARY.device_of(inputs[op.primary]).partition(":")[0])
    inputs = tuple(value.detach() if isinstance(value, Tensor) else value for value in inputs)
    memory = None if out is None else out.detach()
    with without_amp():
        results = _foreign.run(_LIBRARY, op, inputs, options, wanted, wide, memory)
        if memory is None:
            return tuple(None if result is None else result.contiguous() for result in results)
        if results[0] is not memory:
            memory[...] = results[0]
    return (out, *results[1:])
