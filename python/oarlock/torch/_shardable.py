"""The ops that also have a sharded form, and the steps that both forms take.

`_sharded` imports them from here, since `_head` and `_losses` import `_sharded`.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oarlock._early import EarlyHead
from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import is_autocast
from oarlock.torch._early import EarlyOperator
from oarlock.torch._operator import Operator

CROSS_ENTROPY = EarlyOperator("cross_entropy")
LINEAR_CROSS_ENTROPY = EarlyOperator("linear_cross_entropy", EarlyHead)
TOKEN_SCORES = Operator("token_scores")


def needs_logits(inputs: tuple[Any, ...]) -> bool:
    _, linear_weight, target = inputs[:3]
    soft = isinstance(target, Tensor) and target.is_floating_point()
    return soft or (isinstance(linear_weight, Tensor) and linear_weight.dim() > 2)


def full_logits(input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None) -> Tensor:
    compute = torch.promote_types(input.dtype, torch.float32)
    matrix = linear_weight.flatten(0, -2).to(compute)
    bias = None if linear_bias is None else linear_bias.flatten().to(compute)
    with torch.autocast("cpu" if input.is_meta else input.device.type, enabled=False):
        product = F.linear(input.to(compute), matrix, bias)
    return torch.unflatten(product, -1, linear_weight.shape[:-1])


def narrowed(loss: Tensor, inputs: tuple[Any, ...]) -> Tensor:
    input = inputs[0]
    floats = [t for t in inputs[:-1] if t is not None and t.is_floating_point()]
    mixed = any(tensor.dtype != input.dtype for tensor in floats)
    return loss if mixed or is_autocast(input) else loss.to(input.dtype)


def check_product(
    name: str, input: Tensor, linear_weight: Tensor, linear_bias: Tensor | None
) -> None:
    operands = {"input": input, "linear_weight": linear_weight, "linear_bias": linear_bias}
    for argument, tensor in operands.items():
        if tensor is not None and not tensor.is_floating_point():
            raise ArgumentTypeError(f"{name}: {argument}: expected floats, got {tensor.dtype}")
    if input.dim() < 1:
        raise ArgumentError(f"{name}: input: expected shape [..., width], got []")
    shape = list(linear_weight.shape)
    if len(shape) < 2 or shape[-1] != input.shape[-1]:
        raise ArgumentError(
            f"{name}: linear_weight: expected shape [classes, ..., {input.shape[-1]}] for input of "
            f"shape {list(input.shape)}, got {shape}"
        )
    if linear_bias is not None and list(linear_bias.shape) != shape[:-1]:
        raise ArgumentError(
            f"{name}: linear_bias: expected shape {shape[:-1]} for linear_weight of shape {shape}, "
            f"got {list(linear_bias.shape)}"
        )
