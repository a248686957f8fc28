"""Inputs from inference mode, in code that Dynamo traces. It is imported only then.

A compiled graph saves an op's inputs as they come, and autograd refuses those from inference mode.
The compiler would drop a plain `clone`, so they are copied by an op that it cannot see into.
"""

import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InstructionTranslator

from oarlock.torch._direct import Tensors


@torch.library.custom_op("oarlock_autograd::copy", mutates_args=())
def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone()


_copy.register_fake(torch.empty_like)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _inference_sizes() -> tuple[int, ...]:
    """Return the element counts of the graph's inputs that come from inference mode.

    A traced tensor does not tell. Dynamo compiles again when an input changes in this respect.
    """
    graph = InstructionTranslator.current_tx().output.root_tracer.graph
    arguments = [node.meta.get("grapharg") for node in graph.find_nodes(op="placeholder")]
    examples = [argument.example for argument in arguments if argument is not None]
    return tuple(t.numel() for t in examples if isinstance(t, Tensor) and t.is_inference())


def saveable(inputs: Tensors, is_weight: list[bool]) -> Tensors:
    """Copy each input without a gradient, since it may be a view or a function of such a tensor.

    A head's weight is large, and is copied only if it has the size of one.
    """
    if not (sizes := _inference_sizes()):
        return inputs
    return tuple(
        t if t is None or t.requires_grad or (weight and t.numel() not in sizes) else _copy(t)
        for t, weight in zip(inputs, is_weight, strict=True)
    )
