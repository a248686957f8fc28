"""Ops on a device for which Oarlock has no kernels, made of the framework's own ops.

This code stands where a kernel would, so autograd and the front ends work as on any other device.
It never reads a value on the host, and makes float64 only from float64. So it cannot raise an error
for a bad value: as on CUDA, a bad label gives NaN.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from oarlock._adapter import Options, Tensor, Tensors, Wanted
from oarlock._core import Extent, Op
from oarlock._errors import ArgumentError
from oarlock._foreign import decoding, head, multilabel, scaling
from oarlock._foreign.library import Library, compute_type
from oarlock._lowered import evaluate, lower

_DECODING = {"top_k": decoding.top_k, "sample": decoding.sample}
_MAY_BE_NUMBERS = (Extent.SCALAR, Extent.LOSS, Extent.PER_ROW, Extent.TARGET)
_announced: set[tuple[str, str]] = set()


def run(
    library: Library,
    op: Op,
    inputs: Tensors,
    options: Options,
    wanted: Wanted,
    wide: bool,
    out: Tensor | None,
) -> tuple[Any, ...]:
    """As `Op.run`, but the results may have any strides. Autocast and autograd must be off.

    Unless the first result is `out` itself, the caller must copy it there.
    """
    inputs = _on_one_device(library, op, inputs)
    if op.name in _DECODING:
        has_no_seed = options.get("seed", 0) is None  # see `decoding.sample`
        op.check(library.types_of(inputs), options | {"seed": 0} if has_no_seed else options)
        return _DECODING[op.name](library, inputs, op.defaults | options)
    if op.projection >= 0:
        return head.run(library, op, inputs, options, wanted, wide)
    if op.name.startswith("multilabel_margin_loss"):
        return multilabel.run(library, op, inputs, options, wanted, wide)
    if op.name == "scale_gradient":
        return (scaling.run(library, op, inputs, out),)
    program = lower(op, library.types_of(inputs), options, wanted, wide)
    return evaluate(program, library.primitives, inputs)


def announce(library: Library, device: str) -> None:
    """Warn once for each kind of device, so that nobody takes this route's speed for a kernel's."""
    if (library.name, device) in _announced:
        return
    _announced.add((library.name, device))
    warnings.warn(
        f"Oarlock has no kernels for {device} here, so it runs its ops there as {library.name}'s "
        "own. The results follow Oarlock's conventions, and the head's memory stays bounded, but "
        f"an op may be slower than {library.name}'s. `oarlock info` lists Oarlock's devices.",
        stacklevel=2,
    )


def _on_one_device(library: Library, op: Op, inputs: Sequence[Any]) -> Tensors:
    """Make tensors of any numbers, and refuse a tensor that is elsewhere."""
    primary, operands = inputs[op.primary], op.inputs
    device = library.device_of(primary)

    def placed(value: Any, place: int) -> Tensor | None:
        operand = operands[place]
        if type(value) in (int, float) and operand.extent in _MAY_BE_NUMBERS:
            is_real = isinstance(value, float) or operand.extent is Extent.LOSS
            dtype = compute_type(library.type_of(primary)[0]) if is_real else "int64"
            return library.number(primary, value, dtype)
        if value is not None and (own := library.device_of(value)) != device:
            prefix = f"{op.label}: " if op.label else ""
            raise ArgumentError(
                f"{prefix}{operand.label}: expected a tensor on device {device}, as "
                f"{operands[op.primary].label} is, got one on {own}"
            )
        return value

    return tuple(placed(value, place) for place, value in enumerate(inputs))
