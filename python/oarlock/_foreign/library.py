"""What this package needs from PyTorch or Paddle, beyond the primitives of the lowering.

It also uses the operators and methods that both spell alike, such as `*`, `exp` and `reshape`. With
a Python number it uses them on floats only, since Paddle would round a large integer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock._adapter import Tensor
from oarlock._lowered import Primitives, Type


@dataclass
class Library:
    """Dtypes go by name. The functions that work on rows take the last axis, and keep it."""

    name: str
    primitives: Primitives
    type_of: Callable[[Tensor], Type]
    device_of: Callable[[Tensor], str]
    # Takes a tensor on the device that is meant, a value and a dtype, and returns a 0-d tensor.
    number: Callable[[Tensor, float, str], Tensor]
    # Takes such a tensor and a count, and returns 0, 1, ... as int64.
    arange: Callable[[Tensor, int], Tensor]
    cast: Callable[[Tensor, str], Tensor]
    equal: Callable[[Tensor, Tensor], Tensor]  # exactly, which Paddle's `==` is not for floats
    where: Callable[[Tensor, Tensor, Tensor], Tensor]
    permute: Callable[[Tensor, list[int]], Tensor]
    concatenate: Callable[[list[Tensor], int], Tensor]
    # Adds the product of the second and third matrices to the first, in place, and returns that.
    add_product: Callable[[Tensor, Tensor, Tensor], Tensor]
    gather: Callable[[Tensor, Tensor], Tensor]
    max: Callable[[Tensor], Tensor]
    argmax: Callable[[Tensor], Tensor]  # the first of equal maxima
    # Takes a tensor and whether to descend, and returns values and indices. It is stable.
    sort: Callable[[Tensor, bool], tuple[Tensor, Tensor]]
    # Takes a tensor, and returns one like it of numbers from [0, 1), from the library's generator.
    uniform: Callable[[Tensor], Tensor]

    def types_of(self, tensors: Sequence[Tensor | None]) -> list[Type | None]:
        return [None if tensor is None else self.type_of(tensor) for tensor in tensors]

    def is_zero(self, x: Tensor) -> Tensor:
        return self.equal(x, self.number(x, 0, self.type_of(x)[0]))

    def select(self, condition: Tensor, yes: float, no: Tensor) -> Tensor:
        return self.where(condition, self.number(no, yes, self.type_of(no)[0]), no)


def compute_type(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"
