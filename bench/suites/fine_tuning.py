"""A whole step of fine-tuning a real model, stock beside patched."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.floors import products
from bench.harness.case import OURS, STOCK, Call, Case, Faster, Problem, Suite, Tolerance

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 3


def _steps(dtype: torch.dtype, sequences: int, length: int, patched: bool) -> list[Call]:
    # Imported here, so that the other suites run without Transformers.
    import transformers

    import oarlock.transformers
    from bench.sampling import text

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    if patched:
        oarlock.transformers.patch(model)
    # A rate of 0 takes the same work, and leaves the two models' results comparable at any step.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0, fused=True)
    tokens = text.pieces(length, MODEL)[:sequences]

    def step(batch: Tensor) -> list[Tensor]:
        loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        results = [loss.detach().float(), model.model.norm.weight.grad]
        optimizer.step()
        optimizer.zero_grad()
        return results

    step(tokens[:1, :8])  # makes the optimizer's state
    return [partial(step, tokens)]


def _case(dtype: torch.dtype, sequences: int, length: int, agreement: float) -> Case:
    def make() -> Problem:
        ours, stock = (_steps(dtype, sequences, length, patched) for patched in (True, False))
        return Problem({OURS: lambda: ours, STOCK: lambda: stock}, expected=stock[0])

    name = f"{str(dtype).removeprefix('torch.')} step, {sequences} x {length} tokens"
    tolerance = Tolerance(relative=0, of_largest=agreement)
    return Case(name, make, Faster(1, [STOCK]), tolerance, long_rounds=ROUNDS)


# Without bfloat16 kernels, PyTorch would take minutes for the other layers of either model.
_BFLOAT16_BATCH = (4, 512) if products.has_bfloat16_kernels() else (1, 64)

SUITE = Suite(
    "fine-tuning",
    "A step of fine-tuning SmolLM2-135M with AdamW",
    [OURS, STOCK],
    [
        _case(torch.float32, 4, 256, agreement=1e-3),
        # The stock model rounds its logits and their gradient, so every gradient differs a little.
        _case(torch.bfloat16, *_BFLOAT16_BATCH, agreement=0.02),
    ],
)
