"""The size of Oarlock's own thread pool."""

import numbers

from oarlock import _core

__all__ = ["get_num_threads", "set_num_threads"]


def set_num_threads(count: int) -> None:
    """Set how many threads Oarlock's own pool uses, the caller's included.

    0 restores the default: OARLOCK_NUM_THREADS, or else what the process's CPU affinity and quota
    allow. Calls on PyTorch tensors use PyTorch's threads, and follow `torch.set_num_threads`.

    The pool sleeps when it is idle. If a thread cannot be started, a call runs on fewer.

    A process may `fork` while other threads are in calls on the cpu, unless one is an op's very
    first call, or runs a graph's program that the child will use. The child starts a pool of its
    own. It cannot have PyTorch's threads, so that pool serves tensors too, within
    `torch.get_num_threads()`. PyTorch's own ops still need `torch.set_num_threads(1)` there, as in
    a `DataLoader`'s workers.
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
