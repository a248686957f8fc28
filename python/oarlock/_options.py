"""The extension's rule against True for a number, for the callers that would hide it.

An option that is off by default, such as `z_loss`, looks like a switch, but True would count as 1.
The extension refuses it. A custom op and a graph make it a number before the extension sees it.
"""

from collections.abc import Iterable, Mapping

from oarlock._core import Op, OptionKind
from oarlock._errors import ArgumentTypeError


def off_by_default(op: Op) -> list[str]:
    reals = (OptionKind.REAL, OptionKind.OPTIONAL_REAL)
    return [o.name for o in op.options if o.kind in reals and not op.defaults[o.name]]


def refuse_true(prefix: str, names: Iterable[str], options: Mapping[str, object]) -> None:
    for name in names:
        if options.get(name) is True:
            raise ArgumentTypeError(f"{prefix}{name}: expected a number, got True")
