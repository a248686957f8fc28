"""A tensor in a graph."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from oarlock._runtime.call import ArrayLike

if TYPE_CHECKING:
    from oarlock.graph._graph import Graph

# An array or a number becomes a constant.
Operand: TypeAlias = "Value | ArrayLike | float"


def _operator(name: str, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        result: Value = self._graph.op(name, *((other, self) if reflected else (self, other)))
        return result

    return method


class Value:
    """A tensor in a graph. `+`, `-`, `*`, `/`, `@` and `.T` add the glue ops."""

    __module__ = "oarlock.graph"
    __slots__ = ("_graph", "_id")
    __array_ufunc__ = None  # so that `array * value` comes here

    _graph: "Graph"
    _id: int

    def __init__(self) -> None:
        raise TypeError("a Value is made by a Graph, not by calling the class")

    @property
    def dtype(self) -> str:
        """The element type's name, such as "float32"."""
        return self._graph._core.type(self._id)[0]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The size of each dimension, or None where it depends on the batch."""
        return tuple(None if size < 0 else size for size in self._sizes)

    @property
    def _sizes(self) -> tuple[int, ...]:
        """A size of -k is k times the batch."""
        return self._graph._core.type(self._id)[1]

    @property
    def T(self) -> "Value":
        """The transpose of a matrix."""
        result: Value = self._graph.op("transpose", self)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)

    def __neg__(self) -> "Value":
        return self * -1

    def __repr__(self) -> str:
        return f"<Value {self.dtype}{list(self.shape)}>"
