"""The size of Oarlock's own thread pool."""

import numbers

from oarlock import _core

__all__ = ["get_num_threads", "set_num_threads"]


def set_num_threads(count: int) -> None:
    """Set how many threads Oarlock's own pool uses, the caller's included.

    0 restores the default: OARLOCK_NUM_THREADS, or else what the process's CPU affinity and quota
    allow. Calls on PyTorch tensors use PyTorch's threads, and follow `torch.set_num_threads`.
    """
    expected = f"set_num_threads: count: expected an integer from 0 to {_core.max_threads}"
    if not isinstance(count, numbers.Integral):
        raise TypeError(f"{expected}, got {type(count).__name__}")
    if not 0 <= int(count) <= _core.max_threads:
        raise ValueError(f"{expected}, got {count}")
    _core.set_num_threads(int(count))


def get_num_threads() -> int:
    """Return how many threads Oarlock's own pool uses."""
    return _core.get_num_threads()
