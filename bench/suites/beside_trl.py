"""Our head beside TRL's own: alone, and in a whole step of two of its trainers."""

import importlib
import importlib.metadata
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.harness.case import OURS, Case, Faster, NoMoreScratch, Problem, Suite, Tolerance
from bench.suites.head import FLOAT32, Batch, draw, plain

TRL = "TRL"
ROWS, LENGTH, PROMPT = 4, 256, 64  # of a trainer's batch


def as_trl_calls_it(head: Callable[..., Any], outputs: tuple[str, ...]) -> Callable[..., Tensor]:
    chunk = importlib.import_module("trl.trainer.utils")._CHUNKED_LOGPROB_CHUNK_SIZE

    def loss(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
        results = head(hidden, weight, None, labels, 1.0, chunk, None, 1.0, outputs, None, None)
        logprob: Tensor = results[0]
        return -logprob.mean()

    return loss


def _in_float32(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Tensor:
    return plain(hidden.float(), weight.float(), labels, reduction)


def _head(tokens: int, width: int, classes: int, dtype: torch.dtype) -> Problem:
    from oarlock.transformers._trl_head import log_probs  # the other suites need no Transformers

    theirs = importlib.import_module("trl.kernels").ChunkedLogProbFunction.apply
    of_sft = ("log_probs", "entropy", "is_top1")
    losses = {OURS: as_trl_calls_it(log_probs, of_sft), TRL: as_trl_calls_it(theirs, of_sft)}
    # A first call maps code and starts threads, which is neither its time nor its scratch.
    small = Batch(torch.randn(64, 64), torch.randn(1024, 64), torch.randint(1024, (64,)))
    for loss in losses.values():
        small.to(dtype).train(loss)
    batch = draw(tokens, width, classes, dtype)
    return Problem(
        {
            OURS: lambda: [partial(batch.train, losses[OURS])],
            TRL: lambda: [partial(batch.train, losses[TRL])],
        },
        expected=partial(batch.train, _in_float32),
    )


def _trainer(kind: str, patched: bool) -> Any:
    import transformers

    import oarlock.transformers
    from bench.sampling import text

    trl, datasets = map(importlib.import_module, ("trl", "datasets"))
    datasets.disable_progress_bars()
    model, tokenizer = text.load_model(), transformers.AutoTokenizer.from_pretrained(text.MODEL)
    pieces = text.pieces(LENGTH)[:ROWS]
    if kind == "SFT":
        rows = [{"input_ids": piece} for piece in pieces.tolist()]
    else:
        parts = [
            (first[:PROMPT], first[PROMPT:], second[PROMPT:])
            for first, second in pieces.view(-1, 2, LENGTH)
        ]
        names = ("prompt", "chosen", "rejected")
        rows = [dict(zip(names, map(tokenizer.decode, part), strict=True)) for part in parts]
    settings = getattr(trl, f"{kind}Config")(
        tempfile.gettempdir(),  # nothing is written there
        max_steps=1,
        per_device_train_batch_size=len(rows),
        learning_rate=0.0,  # so that every round takes the same step
        logging_steps=1,
        bf16=False,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = getattr(trl, f"{kind}Trainer")(
        model=oarlock.transformers.patch(model) if patched else model,
        args=settings,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _take_step(trainer: Any) -> list[Tensor]:
    torch.manual_seed(0)  # for dropout
    trainer.train()
    logged = trainer.state.log_history[0]
    return [torch.tensor(logged[name]) for name in ("loss", "grad_norm", "entropy")]


def _step(kind: str) -> Problem:
    ours, stock = (partial(_take_step, _trainer(kind, patched)) for patched in (True, False))
    return Problem({OURS: lambda: [ours], TRL: lambda: [stock]}, expected=stock)


def _versions() -> str:
    trl, transformers = map(importlib.metadata.version, ("trl", "transformers"))
    return f"TRL {trl}, Transformers {transformers}."


def suite(tokens: int, width: int, classes: int) -> Suite:
    head, memory = partial(_head, tokens, width, classes), [NoMoreScratch(TRL)]
    cases = [
        Case(
            "TRL's head, float32",
            partial(head, torch.float32),
            Faster(2.5, [TRL]),
            FLOAT32,
            memory,
            long_rounds=3,
        ),
        Case(
            "TRL's head, bfloat16",
            partial(head, torch.bfloat16),
            Faster(1.5, [TRL]),
            Tolerance(relative=2**-7, of_largest=2**-8),
            memory,
            coarse_peers={TRL: Tolerance(relative=2**-4, of_largest=2**-6)},  # it rounds its logits
            long_rounds=3,
            once=[TRL],  # without bfloat16 instructions, PyTorch's products are very slow
        ),
    ]
    title = f"The head as SFTTrainer calls it: {tokens:,} x {width} x {classes:,}"
    return Suite("trl", title, [OURS, TRL], cases, package="trl", note=_versions)


SUITE = suite(2048, 768, 50257)
STEPS = Suite(
    "trl-steps",
    f"A step of TRL's trainers: distilgpt2 in float32, on {ROWS} x {LENGTH} tokens",
    [OURS, TRL],
    [
        Case(
            f"{kind}Trainer step",
            partial(_step, kind),
            Faster(1, [TRL]),
            Tolerance(relative=1e-3, of_largest=0),
            long_rounds=3,
        )
        for kind in ("SFT", "DPO")
    ],
    package="trl",
    note=_versions,
)
