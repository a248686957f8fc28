"""Asks the graph that torch.compile is building what has been done to some tensors.

While it traces, it does not show every op to a torch function mode. It hides `logits[i] = x`, for
one, and a fused loss that missed such a write would be wrong.
"""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime

# A function that runs at compile time cannot return a value, so it leaves its answer here.
_answers: list[str] = []


def other_use(tensors: list[Tensor]) -> str:
    """The name of an op that takes one of these tensors and makes none of them, or else ""."""
    comptime(_inspect_graph)
    answer: str = _take_answer()
    return answer


def _inspect_graph(context: Any) -> None:
    nodes = [proxy.node for proxy in context.get_local("tensors").as_proxy()]
    for node in nodes:
        for user in node.users:
            is_size = isinstance(user.meta.get("example_value"), int | torch.SymInt | torch.Size)
            if user not in nodes and not is_size:
                _answers.append(getattr(user.target, "__name__", str(user.target)))
                return


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _take_answer() -> str:
    return _answers.pop() if _answers else ""
