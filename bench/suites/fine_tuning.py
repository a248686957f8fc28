"""A whole step of fine-tuning a real model, stock beside patched."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.floors import products
from bench.harness.case import OURS, STOCK, Call, Case, Faster, Problem, Suite, Tolerance

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 3
# Of the largest gradient. The stock model rounds its logits in bfloat16, and in float32 its sums
# over the vocabulary drift.
STOCK_ERROR = {torch.float32: 0.004, torch.bfloat16: 0.02}


def _load(dtype: torch.dtype) -> Any:
    # Imported here, so that the other suites run without Transformers.
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).train()


def _step(model: Any, tokens: Tensor) -> Call:
    # A rate of 0 takes the same work, and leaves the two models' results comparable at any step.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

    def step(batch: Tensor) -> list[Tensor]:
        loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        results = [loss.detach().float(), model.model.norm.weight.grad]
        optimizer.step()
        optimizer.zero_grad()
        return results

    step(tokens[:1, :8])  # makes the optimizer's state
    return partial(step, tokens)


def _with_exact_head(model: Any, tokens: Tensor) -> list[Tensor]:
    """The results of a step whose output layer and loss are in float64."""
    hidden = model.model(tokens, use_cache=False).last_hidden_state[:, :-1].flatten(0, 1)
    logits = F.linear(hidden.double(), model.lm_head.weight.detach().double())
    loss = F.cross_entropy(logits, tokens[:, 1:].flatten())
    return [loss.detach().float(), *torch.autograd.grad(loss, model.model.norm.weight)]


def _case(dtype: torch.dtype, sequences: int, length: int, agreement: float) -> Case:
    def make() -> Problem:
        import oarlock.transformers
        from bench.sampling import text

        tokens, model = text.pieces(length, MODEL)[:sequences], _load(dtype)
        ours, stock = _step(oarlock.transformers.patch(_load(dtype)), tokens), _step(model, tokens)
        expected = partial(_with_exact_head, model, tokens) if dtype == torch.float32 else stock
        return Problem({OURS: lambda: [ours], STOCK: lambda: [stock]}, expected=expected)

    return Case(
        f"{str(dtype).removeprefix('torch.')} step, {sequences} x {length} tokens",
        make,
        Faster(1, [STOCK]),
        Tolerance(relative=0, of_largest=agreement),
        coarse_peers={STOCK: Tolerance(relative=0, of_largest=STOCK_ERROR[dtype])},
        long_rounds=ROUNDS,
    )


# Without bfloat16 kernels, PyTorch would take minutes for the other layers of either model.
_BFLOAT16_BATCH = (4, 512) if products.has_bfloat16_kernels() else (1, 64)

SUITE = Suite(
    "fine-tuning",
    "A step of fine-tuning SmolLM2-135M with AdamW",
    [OURS, STOCK],
    [
        _case(torch.float32, 4, 256, agreement=1e-3),
        _case(torch.bfloat16, *_BFLOAT16_BATCH, agreement=STOCK_ERROR[torch.bfloat16]),
    ],
)
