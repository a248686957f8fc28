"""A PyTorch device, "standin", that is defined in Python and is no kinder than a real one.

Its tensors are plain `torch.Tensor`s with the PrivateUse1 key, as Ascend's are. The CPU's kernels
do the arithmetic. Like Apple's mps, it has no float64, and lacks every op for which PyTorch lists
no mps kernel. It refuses CPU tensors beside its own, and outside `transfers()` also any copy to or
from the host, and any op that would make the host wait. An index out of range is an error.

A process can have only one such device, and cannot get rid of it, so import this in a subprocess.
"""

import re
import weakref
from contextlib import contextmanager
from pathlib import Path

import torch
import torchgen
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("standin", _Module())
DEVICE = torch.device("standin", 0)

_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_WAITING_OPS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"}
_host_storages = {}  # by address


class State:
    allows_transfers = False
    bytes = 0
    peak_bytes = 0


@contextmanager
def transfers():
    before, State.allows_transfers = State.allows_transfers, True
    try:
        yield
    finally:
        State.allows_transfers = before


def upload(tensor):
    with transfers():
        return tensor.detach().to(DEVICE).requires_grad_(tensor.requires_grad)


def download(tensor):
    with transfers():
        return tensor.detach().cpu()


def _ops_that_mps_lacks():
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = table.read_text().split("\n- func: ")[1:]
    lacking = [e for e in entries if "dispatch:" in e and not re.search(r"\bMPS\b|Composite", e)]
    return {entry.split("(")[0] for entry in lacking if "structured_delegate" not in entry}


_LACKING = _ops_that_mps_lacks()


def _free(address):
    State.bytes -= _host_storages.pop(address).nbytes()


def _storage_for(host):
    if host.nbytes() == 0:
        host = torch.UntypedStorage(1)  # so that it has an address of its own
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), DEVICE, host.nbytes())
    _host_storages[host.data_ptr()] = host
    State.bytes += host.nbytes()
    State.peak_bytes = max(State.peak_bytes, State.bytes)
    weakref.finalize(storage, _free, host.data_ptr())
    return storage


def _point(tensor, host):
    """Make a tensor of the device a view of this CPU tensor's memory."""
    layout = (host.storage_offset(), host.shape, host.stride())
    storage = _storage_for(host.untyped_storage())
    return aten.set_.source_Storage_storage_offset.redispatch(_CPU_KEYS, tensor, storage, *layout)


def _on_device(host):
    if host.dtype in (torch.float64, torch.complex128):
        raise TypeError("the stand-in device has no float64")
    return _point(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def _on_host(tensor):
    if tensor.is_cpu:
        return tensor
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    layout = (tensor.storage_offset(), tensor.shape, tensor.stride())
    storage = _host_storages[tensor.untyped_storage().data_ptr()]
    return torch.empty(0, dtype=tensor.dtype).set_(storage, *layout)


def _copy(source, destination, non_blocking=False):
    if source.device != destination.device and not State.allows_transfers:
        raise RuntimeError(f"a copy from {source.device} to {destination.device}")
    _on_host(destination).copy_(_on_host(source))
    return destination


def _check(op, tensors):
    name = op.__name__.removesuffix(".default")
    if name in _LACKING:
        raise NotImplementedError(f"the stand-in device lacks {name}, as mps does")
    if name.split(".")[0] in _WAITING_OPS and not State.allows_transfers:
        raise RuntimeError(f"{name} would wait for the device")
    if any(tensor.is_cpu and tensor.dim() > 0 for tensor in tensors):
        raise RuntimeError(f"{name}: expected all tensors on one device, got standin and cpu")


def _run(op, *arguments, **keywords):
    if op.is_view:  # the CPU's kernels for these read no memory
        return op.redispatch(_CPU_KEYS, *arguments, **keywords)
    if op is aten._copy_from.default:
        return _copy(*arguments, **keywords)
    tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
    _check(op, tensors)
    if op is getattr(aten.random_, "from") and arguments[2] > 2**31:
        raise RuntimeError("the stand-in device draws integers in 32 bits, as mps does")
    if "device" in keywords:
        keywords["device"] = torch.device("cpu")
    if op is aten.resize_.default:
        return _point(arguments[0], torch.empty(arguments[1], dtype=arguments[0].dtype))
    twins = {id(tensor): _on_host(tensor) for tensor in tensors}
    originals = {id(twins[id(tensor)]): tensor for tensor in tensors}
    arguments, keywords = tree_map_only(torch.Tensor, lambda t: twins[id(t)], (arguments, keywords))

    def returned(host):
        original = originals.get(id(host))
        if original is None:
            return _on_device(host)
        return original if original.shape == host.shape else _point(original, host)

    with torch.autocast("cpu", enabled=False):
        return tree_map_only(torch.Tensor, returned, op(*arguments, **keywords))


def _in_low_precision(op):
    def run(*arguments):
        dtype = torch.get_autocast_dtype("standin")
        with torch.autocast("standin", enabled=False):
            return op(*tree_map_only(torch.Tensor, lambda t: t.to(dtype), arguments))

    return run


_FALLBACKS = torch.library.Library("_", "IMPL")
_FALLBACKS.fallback(_run, "PrivateUse1")
_FALLBACKS.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_AUTOCAST = torch.library.Library("aten", "IMPL")
for _name in ("linear", "matmul", "mm", "addmm", "bmm"):
    _AUTOCAST.impl(_name, _in_low_precision(getattr(aten, _name).default), "AutocastPrivateUse1")
