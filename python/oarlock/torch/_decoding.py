"""Choosing the next token from its logits."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from oarlock.torch._conventions import check_tensor
from oarlock.torch._direct import Options
from oarlock.torch._front_end import is_unwatched
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._operator import Operator, applier

__all__ = ["sample", "top_k"]

_TOP_K = Operator("top_k")
_SAMPLE = Operator("sample")


class TopK(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


def top_k(input: Tensor, k: int, dim: int = -1) -> TopK:
    """Return the k largest `values` along `dim`, largest first, and their `indices`.

    As in `torch.topk`, the values are differentiable and NaN counts as the largest. Ties take the
    lowest index.
    """
    if isinstance(input, Proxy):
        return recorded(top_k, locals())
    options = {"k": k, "axis": dim}
    if not is_unwatched((input,)):
        # A gather gives compilers and transforms every kind of derivative.
        check_tensor("top_k", "input", input)
        indices = _TOP_K.run((input.detach(),), options, (True, True))[1]
        return TopK(input.gather(dim, indices), indices)
    if input is not None and input.requires_grad and torch.is_grad_enabled():
        return TopK(*_record_top_k(input, options))
    return TopK(*_TOP_K.run((input,), options, (True, True)))


def sample(
    logits: Tensor,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    seed: Tensor | int | None = None,
    dim: int = -1,
) -> Tensor:
    """Return one int64 class for each row, drawn from the softmax of `logits` along `dim`.

    The options apply in this order, as in Transformers. A temperature of 0 is argmax. `seed` is an
    integer or a tensor of one int64, and by default is drawn from PyTorch's generator.

    Without a `seed`, `torch.manual_seed` repeats a run, compiled code and CUDA graphs draw a new
    one each time, and `vmap` follows its `randomness`.
    """
    if isinstance(logits, Proxy):
        return recorded(sample, locals())
    check_tensor("sample", "logits", logits)
    if seed is None:
        is_argmax = isinstance(temperature, (int, float)) and temperature == 0
        seed = 0 if is_argmax else draw_seed(logits.device)
    elif isinstance(seed, int) and 2**63 <= seed < 2**64:  # a compiled op takes only int64
        seed -= 2**64
    seed_tensor = seed if isinstance(seed, Tensor) else None
    options = {
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "seed": seed if seed_tensor is None else 0,
        "axis": dim,
    }
    inputs = (logits.detach() if logits.requires_grad else logits, seed_tensor)
    indices: Tensor = _SAMPLE.run(inputs, options)[0]
    return indices


def draw_seed(device: torch.device) -> Tensor:
    """The seed stays a tensor, so a compiled graph or a CUDA graph draws a new one at each run."""
    if device.type in ("cpu", "cuda"):
        return torch.randint(2**62, (), device=device)
    halves = torch.randint(2**31 - 1, (2,), device=device)  # mps draws integers in 32 bits
    return halves[0] * 2**31 + halves[1]


def _forward(ctx: Any, input: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """A gather would save the input. Like `torch.topk`, this saves only the indices."""
    values, indices = _TOP_K.run((input,), options, (True, True))
    ctx.save_for_backward(indices)
    ctx.set_materialize_grads(False)
    ctx.shape, ctx.dim = input.shape, options["axis"]
    return values, indices


def _backward(ctx: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, None]:
    if upstream is None:
        return None, None
    (indices,) = ctx.saved_tensors
    return upstream.new_zeros(ctx.shape).scatter_(ctx.dim, indices, upstream), None


_record_top_k = applier("top_k", _forward, _backward)
