"""What the extension needs to know about each library's arrays. It asks once for each type."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from oarlock._runtime import array as _array
from oarlock._versions import NEWEST_INSPECTED_TORCH, OLDEST, release_of

Sizes = tuple[int, ...]
# In the order of the C++ DType.
_DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool")


@dataclass(frozen=True)
class Framework:
    """The checks raise TypeError or ValueError, and the extension adds the op and the argument."""

    library: str
    # Takes an input, a dtype's name, a shape, and the strides in elements that keep that input's
    # memory order; these are None for an output that is not shaped like it.
    allocate: Callable[[Any, str, Sizes, Sizes | None], Any]
    # The library's own functions, which spare most CPU results the time of `allocate`. The first
    # takes a shape, strides and one of `dtypes`; the second a shape, one of `dtypes` and `cpu`.
    empty_strided: Callable[[Sizes, Sizes, Any], Any] | None = None
    empty_row_major: Callable[[Sizes, Any, Any], Any] | None = None
    dtypes: tuple[Any, ...] | None = None
    cpu: Any = None
    # A library may have one of these two, to put a large new array on a buffer of our cache. The
    # first gives the address of its c10::StorageImpl, or None if it should keep its memory. The
    # second returns a new array of the same dtype and layout, in memory that NumPy allocates.
    storage_address: Callable[[Any], int | None] | None = None
    remake_with_numpy: Callable[[Any], Any] | None = None
    # Returns the array to read: the same one, unless its memory does not hold its values.
    check_input: Callable[[Any], Any] | None = None
    check_output: Callable[[Any], object] | None = None
    # Called only when an array could not be read, to say why in better words than its library's.
    check_dense: Callable[[Any], None] | None = None
    # Makes an array's DLPack capsule, in place of `__dlpack__`, if its type has no exchange table.
    to_capsule: Callable[[Any], object] | None = None
    # Called after each reading of an array through that table.
    after_exchange: Callable[[], object] | None = None
    mark_written: Callable[[Any], None] | None = None
    # The stream that the library is using for this array's device, as a number.
    current_stream: Callable[[Any], int] | None = None
    # Whether the library's arrays are only ever used on the device's default stream. A call waits
    # for its kernels if it has an array whose stream is known in neither way.
    on_default_stream: bool = False
    # Whether the library is now set to make its float32 matrix products on CUDA in TF32.
    allows_tf32: Callable[[], bool] | None = None
    # Takes an input, a number and a dtype's name, and makes a 0-d array on that input's device.
    # Without it, `allocate` serves host memory only, and a device's results are our own arrays.
    constant: Callable[[Any, float, str], Any] | None = None
    prefers_buffer: bool = False
    # The addresses of torch_parallel_for and torch_get_num_threads, which lend us threads.
    threads: tuple[int, int] | None = None


def framework_of(kind: type) -> Framework:
    if issubclass(kind, np.ndarray | np.generic):
        # NumPy's DLPack export refuses read-only arrays before 2.1.
        numpy = Framework(
            "numpy", _new_ndarray, remake_with_numpy=np.empty_like, prefers_buffer=True
        )
        if _is_subclass(kind, "numpy.ma", "MaskedArray"):
            return replace(numpy, check_input=_refuse_masked, check_output=_refuse_masked)
        return numpy
    if _is_subclass(kind, "torch", "Tensor"):
        return _pytorch(sys.modules["torch"], kind)
    if _is_subclass(kind, "paddle", "Tensor"):
        return _paddle(sys.modules["paddle"])
    return Framework(
        "other",
        _new_array,
        remake_with_numpy=_array.empty_like,
        on_default_stream=kind is _array.Array,
    )


def _is_subclass(kind: type, module: str, name: str) -> bool:
    """Import nothing: whoever holds such an array has already imported its module."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def _new_ndarray(_like: object, dtype: str, shape: Sizes, strides: Sizes | None) -> NDArray[Any]:
    element = np.dtype(dtype)
    if strides is None or 0 in shape:
        return np.empty(shape, element)
    return np.ndarray(shape, element, strides=[step * element.itemsize for step in strides])


def _new_array(like: object, dtype: str, shape: Sizes, strides: Sizes | None) -> _array.Array:
    return _array.wrap(_new_ndarray(like, _array.stored_dtype(dtype), shape, strides), dtype)


def _refuse_masked(_masked: object) -> NoReturn:
    raise TypeError("expected a plain array, got a MaskedArray, whose mask would be ignored")


def why_not_dense(torch: Any, tensor: Any) -> str | None:
    """Return the complaint about a PyTorch tensor that is not a strided array, or else None."""
    if tensor.is_nested:
        kind = "nested"
    elif tensor.layout is not torch.strided:
        kind = str(tensor.layout).removeprefix("torch.").lstrip("_")
    elif tensor.is_quantized:
        kind = "quantized"
    elif type(tensor) is torch.Tensor:
        return None
    elif isinstance(tensor, torch.masked.MaskedTensor):
        kind = "masked"
    elif isinstance(tensor, torch.sparse.SparseSemiStructuredTensor):
        kind = "semi-structured sparse"
    else:
        return None
    return f"expected a dense array of numbers, got a {kind} tensor"


def torch_allows_tf32(torch: Any) -> bool:
    """Return whether PyTorch is now set to make float32 matrix products on CUDA in TF32."""
    matmul = torch.backends.cuda.matmul
    # From 2.9 on, `fp32_precision` reflects every way to set this, and `allow_tf32` raises an error
    # once a newer way has been used.
    precision = getattr(matmul, "fp32_precision", None)
    return bool(matmul.allow_tf32 if precision is None else precision == "tf32")


def _pytorch(torch: Any, kind: Any) -> Framework:
    dtypes = {name: getattr(torch, name) for name in _DTYPES}
    is_wrapper = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    is_plain = kind in (torch.Tensor, torch.nn.Parameter)
    is_inspected = OLDEST["torch"] <= release_of(torch.__version__) <= NEWEST_INSPECTED_TORCH

    def allocate(like: Any, dtype: str, shape: Sizes, strides: Sizes | None) -> Any:
        # PyTorch's own layout rule, which torch.compile can follow with symbolic sizes.
        if strides is None:
            return like.new_empty(shape, dtype=dtypes[dtype])
        return torch.empty_like(like, dtype=dtypes[dtype])

    def check_input(tensor: Any) -> Any:
        if is_wrapper or tensor.is_meta:
            check_dense(tensor)
            what = kind.__name__ if is_wrapper else "meta tensor"
            raise TypeError(f"expected a tensor that holds its own data, got a {what}")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "expected a tensor that needs no gradient, got one that requires grad; "
                "use oarlock.torch for autograd, or detach() it"
            )
        if tensor._is_zerotensor():  # a gradient of zeros without memory
            return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
        return tensor.resolve_neg() if tensor.is_neg() else tensor

    def check_dense(tensor: Any) -> None:
        if complaint := why_not_dense(torch, tensor):
            raise TypeError(complaint)

    def check_output(tensor: Any) -> None:
        if check_input(tensor) is not tensor:
            raise ValueError("expected a tensor that can be written, got a lazy negation or zero")
        if tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(
                "expected a tensor that can be written, got an inference tensor outside "
                "inference mode"
            )

    def current_stream(tensor: Any) -> int:
        if tensor.is_cuda:
            return int(torch._C._cuda_getCurrentRawStream(tensor.get_device()))
        if hasattr(torch.Stream, "native_handle"):  # a plug-in's device
            return int(torch.accelerator.current_stream(tensor.device).native_handle)
        raise TypeError(f"expected a tensor on the CPU or on CUDA, got one on {tensor.device}")

    return Framework(
        "torch",
        allocate,
        # What Inductor's code allocates with. It skips the argument parser and the dispatcher.
        empty_strided=(
            torch._C._dynamo.guards._empty_strided_cpu if is_plain and is_inspected else None
        ),
        dtypes=tuple(dtypes.values()),
        storage_address=_storage_finder(torch) if is_inspected else None,
        check_input=check_input,
        check_output=check_output,
        check_dense=check_dense,
        # Unlike `__dlpack__`, it takes a tensor that requires grad, and leaves the streams alone.
        to_capsule=torch.utils.dlpack.to_dlpack,
        mark_written=torch.autograd.graph.increment_version,
        current_stream=current_stream,
        allows_tf32=lambda: torch_allows_tf32(torch),
        constant=lambda like, value, dtype: like.new_full((), value, dtype=dtypes[dtype]),
        threads=_pytorchs_threads(torch),
    )


def _storage_finder(torch: Any) -> Callable[[Any], int | None] | None:
    """Return PyTorch's `storage_address`, unless this build hides which allocator it is using."""
    library = ctypes.PyDLL(torch._C.__file__)  # unlike CDLL's, its calls keep the GIL
    try:
        current = library["_ZN3c1015GetCPUAllocatorEv"]
        default = library["_ZN3c1022GetDefaultCPUAllocatorEv"]
    except AttributeError:
        return None
    current.restype = default.restype = ctypes.c_void_p

    def storage_address(tensor: Any) -> int | None:
        # A program's own allocator may count on having made each storage's memory, and the profiler
        # accounts only for what PyTorch's has made.
        if current() != default() or torch.autograd._profiler_enabled():
            return None
        return int(torch._C._storage_address(tensor))

    return storage_address


def _pytorchs_threads(torch: Any) -> tuple[int, int] | None:
    # A lookup covers the libraries that one links, except on Windows. There a bare name finds the
    # DLL that PyTorch has loaded.
    library = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
    if not hasattr(library, "torch_parallel_for"):  # before PyTorch 2.10
        return None

    def address(name: str) -> int:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0

    return address("torch_parallel_for"), address("torch_get_num_threads")


def _paddle(paddle: Any) -> Framework:
    dtypes = {name: getattr(paddle, name) for name in _DTYPES}
    ops = paddle._C_ops

    def allocate(like: Any, dtype: str, shape: Sizes, strides: Sizes | None) -> Any:
        if strides is None or like.is_contiguous() or 0 in shape:
            return ops.empty(shape, dtypes[dtype], like.place)
        return in_order(shape, strides, lambda sizes: ops.empty(sizes, dtypes[dtype], like.place))

    def in_order(shape: Sizes, strides: Sizes, make_dense: Callable[[list[int]], Any]) -> Any:
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        dense = make_dense([shape[axis] for axis in order])
        return ops.transpose(dense, [order.index(axis) for axis in range(len(shape))])

    def remake_with_numpy(tensor: Any) -> Any:
        # Not by DLPack: Paddle finds such a tensor's deleter by its address, which a second import
        # of the same memory would take over.
        name = next(name for name, dtype in dtypes.items() if dtype == tensor.dtype)

        def make_dense(shape: list[int]) -> Any:
            memory = np.empty(shape, _array.stored_dtype(name))
            return paddle.Tensor(value=memory, place=tensor.place, zero_copy=True)

        if tensor.is_contiguous():
            return make_dense(list(tensor.shape))
        return in_order(tensor.shape, tensor.strides, make_dense)

    def check(tensor: Any) -> Any:
        if not tensor.stop_gradient and paddle.is_grad_enabled():
            raise ValueError(
                "expected a tensor that needs no gradient, got one with stop_gradient=False; "
                "use oarlock.paddle for autograd, or detach() it"
            )
        return tensor if tensor.stop_gradient else tensor.detach()

    def current_stream(tensor: Any) -> int:
        if tensor.place.is_gpu_place():
            return int(paddle.device.current_stream(tensor.place).stream_base.cuda_stream)
        if tensor.place.is_xpu_place():  # a plug-in's device
            return int(paddle.device.current_stream(tensor.place).stream_base.xpu_stream)
        raise TypeError(f"expected a tensor on the CPU or on CUDA, got one on {tensor.place}")

    return Framework(
        "paddle",
        allocate,
        empty_row_major=ops.empty,
        dtypes=tuple(dtypes.values()),
        cpu=paddle.CPUPlace(),
        remake_with_numpy=remake_with_numpy,
        check_input=check,
        check_output=check,
        # Paddle's exchange table changes this flag. Until its next op, Paddle would then not record
        # some of its own gradients under create_graph=True, and give wrong higher derivatives.
        after_exchange=partial(
            paddle.base.core.globals().__setitem__, "FLAGS_tensor_operants_mode", "eager"
        ),
        mark_written=lambda tensor: tensor._bump_inplace_version(),
        current_stream=current_stream,
        # Only Paddle's builds for GPUs have this flag.
        allows_tf32=lambda: bool(paddle.base.core.globals().get("FLAGS_cublas_allow_tf32", False)),
        constant=lambda like, value, dtype: ops.full([], value, dtypes[dtype], like.place),
    )
