"""The extension's view of PyTorch's state, which tells whether a call may take a direct route."""

from torch.compiler import is_compiling

from oarlock import _core
from oarlock.torch._direct import Tensors, run_directly
from oarlock.torch._saved import saveable

FRONT_END = _core.TorchFrontEnd(run_directly, saveable)


def is_unwatched(tensors: Tensors) -> bool:
    return not is_compiling() and not FRONT_END.is_watched(tensors)
