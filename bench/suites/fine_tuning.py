"""A whole step of fine-tuning a real model in bfloat16, stock beside patched."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.floors import products
from bench.harness.case import EAGER, OURS, Call, Case, Faster, Problem, Suite, Tolerance

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The stock model rounds its logits and their gradient, so every gradient differs a little.
AGREEMENT = Tolerance(relative=0, of_largest=0.02)

# Without bfloat16 kernels, PyTorch would take minutes for the other layers of either model.
_IS_FULL = products.has_bfloat16_kernels()
SEQUENCES, LENGTH, ROUNDS = (4, 512, 5) if _IS_FULL else (1, 64, 3)


def _steps(patched: bool) -> list[Call]:
    # Imported here, so that the other suites run without Transformers.
    import transformers

    import oarlock.transformers
    from bench.sampling import text

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    if patched:
        oarlock.transformers.patch(model)
    # A rate of 0 takes the same work, and leaves the two models' results comparable at any step.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0, fused=True)
    tokens = text.pieces(LENGTH, MODEL)[:SEQUENCES]

    def step(batch: Tensor) -> list[Tensor]:
        loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        results = [loss.detach().float(), model.model.norm.weight.grad]
        optimizer.step()
        optimizer.zero_grad()
        return results

    step(tokens[:1, :8])  # makes the optimizer's state
    return [partial(step, tokens)]


def _problem() -> Problem:
    return Problem({OURS: partial(_steps, patched=True), EAGER: partial(_steps, patched=False)})


def _note() -> str:
    note = (
        "`eager` is the stock model. A step is the forward and backward passes and AdamW, and its "
        "memory is the peak beyond the weights and the optimizer's state."
    )
    if _IS_FULL:
        return note
    return (
        f"{note} PyTorch has no bfloat16 kernels for this processor, so both models get a small "
        "batch instead of 4 x 512 tokens, which would take minutes."
    )


SUITE = Suite(
    "fine-tuning",
    f"A step of fine-tuning `{MODEL}` in bfloat16",
    [OURS, EAGER],
    [
        Case(
            f"step of {SEQUENCES} x {LENGTH} tokens",
            _problem,
            Faster(1, [EAGER]),
            AGREEMENT,
            long_rounds=ROUNDS,
        )
    ],
    note=_note,
)
