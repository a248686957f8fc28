"""Tensors whose values are computed only if something reads them.

The laziness lies below autograd. A lazy tensor has the shape, the dtype and the autograd history
of the real one, so whatever is done to it gives the stock result and the stock gradient.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from oarlock._errors import UnsupportedError

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.addmm, _aten.bmm)
# What the steps of a `Formula` come down to, and `detach`, with which autograd saves a result.
_STEPS = (
    *(_aten.view, _aten._unsafe_view, _aten._reshape_alias, _aten.slice, _aten.select),
    *(_aten.squeeze, _aten.unsqueeze, _aten.alias, _aten.detach, _aten.clone, _aten._to_copy),
    *(_aten.mul, _aten.div, _aten.add, _aten.tanh, _aten.mul_, _aten.div_, _aten.add_, _aten.tanh_),
)


@dataclass(eq=False)
class _Slot:
    """Where a value will be. A tape that held the lazy tensor itself would make a cycle."""

    value: Tensor | None = None


class _Input:
    """A real tensor that a recorded op reads, with the means to notice that it has changed."""

    def __init__(self, tensor: Tensor, thorough: bool) -> None:
        self._tensor = tensor
        self._thorough = thorough
        self._version = self._current_version()
        self._bytes = tensor.untyped_storage().nbytes()
        # A write through `.data`, as some optimizers make, leaves the version as it was.
        self._sample = self._current_sample().clone()

    def has_changed(self) -> bool:
        return (
            self._tensor.untyped_storage().nbytes() < self._bytes
            or self._current_version() != self._version
            or not torch.allclose(self._current_sample(), self._sample, 0, 0, equal_nan=True)
        )

    def _current_version(self) -> int:
        return 0 if self._tensor.is_inference() else self._tensor._version

    def _current_sample(self) -> Tensor:
        tensor = self._tensor
        if tensor.dim() != 2:
            return tensor
        if not self._thorough:
            return tensor.diagonal()
        # Along the dense axis, one thread makes each sum, so the same values give the same bits.
        return torch.cat([tensor.diagonal(), tensor.sum(int(tensor.stride(1) == 1))])


class Tape:
    """The ops that have been put off, in order. Reading any result replays all of them."""

    def __init__(self) -> None:
        self.in_inference_mode = torch.is_inference_mode_enabled()
        # An evaluation returns its lazy logits, so it pays for one more read of the weight.
        self._checks_thoroughly = not torch.is_grad_enabled()
        self.is_bypassed = False  # whether a loss has a gradient that does not pass through here
        self.reader: str | None = None  # the name of the op that first needed the values
        self._ops: deque[tuple[Any, Any, Any, _Slot]] = deque()
        self._inputs: list[_Input] = []

    def record(self, op: Any, arguments: Any, options: dict[str, Any]) -> "LazyTensor":
        tensors = [value for value in tree_leaves(arguments) if isinstance(value, Tensor)]
        with _disable_current_modes():  # profilers and the like are to see only real work
            real = [tensor for tensor in tensors if not isinstance(tensor, LazyTensor)]
            self._inputs += [_Input(tensor, self._checks_thoroughly) for tensor in real]
            on_meta = options | {"device": "meta"} if "device" in options else options
            model = op(*tree_map_only(Tensor, _on_meta, arguments), **on_meta)
        if op._schema.is_mutable:
            result: LazyTensor = arguments[0]
        else:
            result = LazyTensor(model, options.get("device") or tensors[0].device, self)
        slots = tree_map_only(LazyTensor, lambda tensor: tensor.slot, arguments)
        self._ops.append((op, slots, options, result.slot))
        return result

    def replay(self, reader: str) -> None:
        if self.reader is not None:
            return
        if any(input.has_changed() for input in self._inputs):
            raise UnsupportedError(
                "patch: logits: expected to be read before the model's weights change, got a "
                "later read. Patch the model with keep_logits=True to keep them."
            )
        self.reader, self._inputs = reader, []
        with (
            torch.inference_mode(self.in_inference_mode),
            torch._C._AutoDispatchBelowAutograd(),
            torch._C._DisableAutocast(),
        ):
            while self._ops:  # one at a time, so that a value goes once nothing needs it
                op, slots, options, result = self._ops.popleft()
                result.value = op(*tree_map_only(_Slot, lambda slot: slot.value, slots), **options)


@contextmanager
def recording(tape: Tape) -> Iterator[None]:
    """Within this, a matrix product and the steps after it give lazy tensors."""
    with ExitStack() as stack:
        # A saved-tensor hook that keeps a step's own result makes a cycle. A backward pass through
        # that step would break it, but none may come, so the hook gets a detached tensor.
        if hooks := torch._C._autograd._top_saved_tensors_default_hooks(False):
            pack, unpack = hooks
            stack.enter_context(saved_tensors_hooks(lambda t: pack(t.detach()), unpack))
        stack.enter_context(_Recorder(tape))
        yield


class _Recorder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, tape: Tape) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tape = tape

    # The base class also saves and restores global flags. Calls on several threads could leave
    # those set, and torch.compile would then skip every function.
    def __enter__(self) -> "_Recorder":
        torch._C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *_: object) -> None:
        torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(
        self, op: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        with self:  # in inference mode, an op such as `linear` has not been taken apart yet
            result = op.decompose(*arguments, **options)
        if result is not NotImplemented:
            return result
        operands = arguments[: 1 if op._schema.is_mutable else 2]
        is_step = op.overloadpacket in _STEPS and any(isinstance(x, LazyTensor) for x in operands)
        if self._tape.reader is None and (is_step or op.overloadpacket in _PRODUCTS):
            return self._tape.record(op, arguments, options)
        return op(*arguments, **options)


def _reading_memory(name: str) -> Callable[..., Any]:
    """For a method that goes to a tensor's memory without the dispatcher."""

    def method(self: "LazyTensor", *arguments: Any, **options: Any) -> Any:
        self.tape.replay(name)
        real = _aten.alias(self)
        if not self.requires_grad:
            real = real.detach()  # a view cannot be copied or pickled apart from its base
        return getattr(real, name)(*arguments, **options)

    return method


class LazyTensor(Tensor):
    """A result on a tape. Any op on it gives ordinary tensors."""

    tape: Tape
    slot: _Slot

    @staticmethod
    def __new__(cls, model: Tensor, device: torch.device, tape: Tape) -> "LazyTensor":
        self = Tensor._make_wrapper_subclass(
            cls,
            model.shape,
            model.stride(),
            model.storage_offset(),
            dtype=model.dtype,
            device=device,
        )
        # An extension that asks for the address then raises, where it would have got null.
        torch._C._set_throw_on_mutable_data_ptr(self)
        self.tape, self.slot = tape, _Slot()
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        first = arguments[0]
        # Accelerate widens every output under mixed precision, whether it is read or not.
        widens = op is _aten._to_copy.default and options == {"dtype": torch.float32}
        same_mode = widens and first.tape.in_inference_mode == torch.is_inference_mode_enabled()
        if same_mode and first.tape.reader is None:
            return first.tape.record(op, arguments, options)

        def read(tensor: LazyTensor) -> Tensor | None:
            tensor.tape.replay(op.overloadpacket.__name__)
            return tensor.slot.value

        real_arguments, real_options = tree_map_only(cls, read, (arguments, options))
        result = op(*real_arguments, **real_options)
        if isinstance(first, cls) and torch.Tag.inplace_view in op.tags:  # such as `squeeze_`
            with no_dispatch():
                first.set_(real_arguments[0])
        return result

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, value: Tensor) -> None:
        self.tape.replay("data")
        self.slot.value = value.detach()
        Tensor.data.__set__(self, self.slot.value)  # type: ignore[attr-defined]

    def register_hook(self, hook: Callable[..., Any]) -> Any:
        if self.tape.is_bypassed and not only_signals(hook):
            refuse_gradient("register_hook")
        return super().register_hook(hook)  # type: ignore[no-untyped-call]

    def retain_grad(self) -> None:
        if self.tape.is_bypassed:
            refuse_gradient("retain_grad")
        super().retain_grad()

    data_ptr = _reading_memory("data_ptr")
    untyped_storage = _reading_memory("untyped_storage")
    as_subclass = _reading_memory("as_subclass")
    numpy = _reading_memory("numpy")
    tolist = _reading_memory("tolist")
    __array__ = _reading_memory("__array__")
    __dlpack__ = _reading_memory("__dlpack__")
    __deepcopy__ = _reading_memory("__deepcopy__")
    __reduce_ex__ = _reading_memory("__reduce_ex__")
    __repr__ = _reading_memory("__repr__")  # type: ignore[assignment]


def only_signals(hook: Callable[..., Any]) -> bool:
    """FSDP hooks a module's output to learn when its backward pass starts, and reads no value."""
    module: str = getattr(getattr(hook, "func", hook), "__module__", None) or ""
    return module.startswith("torch.distributed.fsdp.")


def refuse_gradient(call: str) -> NoReturn:
    raise UnsupportedError(
        f"patch: logits: expected {call} before their loss, got it after the fused loss, whose "
        "gradient does not pass through them. Patch the model with keep_logits=True."
    )


def _on_meta(tensor: Tensor) -> Tensor:
    size, strides, offset = tensor.shape, tensor.stride(), tensor.storage_offset()
    reach = offset + 1 + sum(max(n - 1, 0) * step for n, step in zip(size, strides, strict=True))
    return torch.empty(reach, dtype=tensor.dtype, device="meta").as_strided(size, strides, offset)
