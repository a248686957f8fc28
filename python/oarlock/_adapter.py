"""What the code that is shared by PyTorch and Paddle needs from either.

That code also calls the tensor methods that both spell alike, such as `reshape` and `masked_fill`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from oarlock._core import Op

Tensor = Any
DType = Any
Tensors = tuple[Tensor | None, ...]
Options = dict[str, Any]
Wanted = tuple[bool, ...]  # for each of an op's outputs


class Run(Protocol):
    def __call__(
        self,
        op: Op,
        inputs: Tensors,
        options: Options,
        wanted: Wanted,
        wide: bool,
        out: Tensor | None = None,
    ) -> Tensors:
        """As `Op.run`."""


@dataclass
class Adapter:
    bfloat16: DType
    float16: DType
    float32: DType
    float64: DType
    int64: DType
    run: Run
    needs_gradient: Callable[[Tensor], bool]
    is_on_host: Callable[[Tensor], bool]
    # Whether ops on its device are made of the framework's own. See oarlock/_foreign.
    lacks_kernels: Callable[[Tensor], bool]
    nbytes: Callable[[Tensor], int]
    strides: Callable[[Tensor], Sequence[int]]
    # Takes a tensor on the device that is meant, a shape and a dtype.
    empty: Callable[[Tensor, list[int], DType], Tensor]
    # Returns the tensor itself if it has that dtype.
    cast: Callable[[Tensor, DType], Tensor]
    concatenate: Callable[[list[Tensor]], Tensor]
    # Takes a matrix and indices into each of its rows.
    gather: Callable[[Tensor, Tensor], Tensor]
    # Takes the same and values, and returns the matrix with those added.
    scatter_add: Callable[[Tensor, Tensor, Tensor], Tensor]
    # Takes a matrix and indices of its rows.
    take_rows: Callable[[Tensor, Tensor], Tensor]
    # Takes the same and a row for each index, and adds those in place.
    add_rows: Callable[[Tensor, Tensor, Tensor], object]
    # Takes a tensor on the host, a 0-d factor that is not to be rounded first, and whether to work
    # in place.
    scale: Callable[[Tensor, Tensor, bool], Tensor]
    # Takes two matrices on a device, and writes their product into a third.
    multiply: Callable[[Tensor, Tensor, Tensor], None]
    # Inside it, the framework casts no operand on its own.
    without_autocast: Callable[[], AbstractContextManager[object]]

    def compute_type(self, tensor: Tensor) -> DType:
        return self.float64 if tensor.dtype == self.float64 else self.float32
