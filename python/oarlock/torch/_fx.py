"""Makes a public function one node in `torch.fx.symbolic_trace`, as PyTorch's own are.

A function cannot be traced through, since it branches on dtypes and shapes. So each starts with

    if isinstance(input, Proxy):
        return recorded(function, locals())

A decorator would slow every call. `torch.fx.wrap` would miss a name that a program has imported.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch.fx import Proxy as Proxy

_Result = TypeVar("_Result")


def recorded(function: Callable[..., _Result], arguments: dict[str, Any]) -> _Result:
    """Add a call to the graph that is being traced. `arguments` has one for each parameter."""
    options = dict(arguments)
    first = options.pop(function.__code__.co_varnames[0])
    tracer = next(value.tracer for value in arguments.values() if isinstance(value, Proxy))
    return cast(_Result, tracer.create_proxy("call_function", function, (first,), options))
