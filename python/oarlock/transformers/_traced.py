"""Questions for torch.compile about the graph that it is building."""

from typing import Any

import torch
from torch import Tensor
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator

# A function that runs at compile time cannot return a value, so it leaves its answer here.
_answers: list[str] = []


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def must_be_one_graph() -> bool:
    """Whether it was given `fullgraph=True`."""
    return bool(InstructionTranslator.current_tx().one_graph)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """If Dynamo 2.8 traced this, it would say yes for torch.compile too."""
    return torch.compiler.is_exporting() or torch._C._is_tracing()


def other_use(tensors: list[Tensor]) -> str:
    """The name of an op that takes one of these tensors and makes none of them, or else "".

    A torch function mode does not see every op while it is traced. It misses `logits[i] = x`, for
    one, and a fused loss that missed such a write would be wrong.
    """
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
