"""Fine-tunes a language model and generates text, stock and patched. Run it with `./dev demo`.

The whole change is one line: `oarlock.transformers.patch(model, generate=True)`.
"""

import copy
import ctypes
import re
import statistics
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import huggingface_hub as hub
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

import oarlock
import oarlock.torch
import oarlock.transformers
from oarlock import _core

MODEL = "distilbert/distilgpt2"
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
TEXT = " ".join(" ".join(topics[name] for name in ("objects", *sorted(topics))).split())
STEPS, BATCH, LENGTH = 4, 4, 256
PROMPT_TOKENS, NEW_TOKENS = 12, 48
ROUNDS = 4
# How far Oarlock may be from float64, and from PyTorch, whose own sums over a vocabulary drift.
EXACT_TOLERANCE, PYTORCH_TOLERANCE = 1e-5, 1e-3
MODEL_TOLERANCE = 1e-3  # for every gradient of a float32 model

Loss = Callable[[Tensor, Tensor], Tensor]
Decode = Callable[[list[int]], Any]


@dataclass
class Answer:
    loss: float
    gradients: Sequence[Tensor]


@dataclass
class Cost:
    """Of repeated work. The first time, which warms up and makes lasting state, is left out."""

    seconds: list[float] = field(default_factory=list)
    peaks: list[float] = field(default_factory=list)

    @contextmanager
    def measure(self) -> Iterator[None]:
        """The peak is how far resident memory rises, so that no allocator goes uncounted."""
        oarlock.clear_cache()
        try:
            ctypes.CDLL(None).malloc_trim(0)  # else the work could hide in memory freed earlier
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
            before = resident_mebibytes("VmRSS")
        except (OSError, AttributeError):
            before = None
        start = time.perf_counter()
        yield
        self.seconds.append(time.perf_counter() - start)
        if before is not None:
            self.peaks.append(resident_mebibytes("VmHWM") - before)

    def time(self) -> str:
        return f"{1e3 * statistics.median(self.seconds[1:]):,.0f} ms"

    def memory(self) -> str:
        return f"{max(self.peaks[1:]):,.0f} MiB" if self.peaks else "unknown"


def resident_mebibytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def download_model() -> str:
    """Returns the model's folder. Raises within seconds if the hub is out of reach."""
    cached = [hub.try_to_load_from_cache(MODEL, name) for name in MODEL_FILES]
    if all(isinstance(path, str) for path in cached):
        return str(Path(str(cached[0])).parent)
    # One try, where a download would retry for minutes.
    hub.get_hf_file_metadata(hub.hf_hub_url(MODEL, MODEL_FILES[0]), timeout=10)
    print(f"Downloading {MODEL} (350 MB).", flush=True)
    return str(hub.snapshot_download(MODEL, allow_patterns=MODEL_FILES))


def load() -> tuple[str, nn.Module, list[int], Decode]:
    """A model's name, the model, the text as its tokens, and how to turn tokens into text."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        folder = download_model()
    except Exception as error:  # the hub's client has many kinds, and all mean the same here
        reason = str(error).partition("\n")[0] or type(error).__name__
        print(f"Could not download {MODEL}: {reason}\nUsing a small untrained model instead.\n")
        words = re.findall(r"\w+|\S", TEXT)
        vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
        config = transformers.GPT2Config(vocab_size=len(vocabulary), n_embd=64, n_layer=2, n_head=2)
        torch.manual_seed(0)
        names = list(vocabulary)
        return (
            "a small GPT-2",
            transformers.GPT2LMHeadModel(config),
            [vocabulary[word] for word in words],
            lambda tokens: " ".join(names[token] for token in tokens),
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # Copied out of its memory-mapped file, so that neither side is slowed by that.
    model = copy.deepcopy(transformers.AutoModelForCausalLM.from_pretrained(folder))
    return MODEL, model, tokenizer(TEXT)["input_ids"], tokenizer.decode


def instruction_set() -> str:
    return next(device.providers[0] for device in _core.devices() if device.name == "cpu")


def row(label: str, *cells: str) -> None:
    print(f"  {label:32}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def differences(answer: Answer, expected: Answer) -> tuple[float, float]:
    """Of the loss, and of the worst gradient element as a share of its tensor's largest."""
    pairs = zip(answer.gradients, expected.gradients, strict=True)
    worst = torch.stack([(got - wanted).abs_().max() / wanted.abs().max() for got, wanted in pairs])
    return abs(answer.loss / expected.loss - 1), float(worst.max())


def agree(what: str, answer: Answer, expected: Answer, tolerance: float) -> bool:
    loss, gradients = differences(answer, expected)
    close = loss <= tolerance and gradients <= tolerance
    print(
        f"  {what} {'agree' if close else 'DISAGREE'}: loss within {loss:.1e}, "
        f"gradients within {gradients:.1e} (limit {tolerance:.0e})",
        flush=True,
    )
    return close


def solve(cross_entropy: Loss, logits: Tensor, labels: Tensor) -> Answer:
    logits = logits.detach().requires_grad_()
    loss = cross_entropy(logits, labels)
    return Answer(loss.item(), torch.autograd.grad(loss, logits))


def compare_losses(model: nn.Module, batch: Tensor) -> bool:
    with torch.no_grad():
        logits = model.eval()(batch).logits[:, :-1].flatten(0, 1)
    labels = batch[:, 1:].flatten()
    print(f"\n3. cross_entropy and its gradient, on {len(logits)} x {logits.shape[1]} logits")
    functions: list[Loss] = [F.cross_entropy, oarlock.torch.cross_entropy]
    costs = [Cost(), Cost()]
    for _ in range(ROUNDS):
        for function, cost in zip(functions, costs, strict=True):
            with cost.measure():
                solve(function, logits, labels)
    theirs, ours = (solve(function, logits, labels) for function in functions)
    row("", "PyTorch", "Oarlock")
    row("Loss", f"{theirs.loss:.6f}", f"{ours.loss:.6f}")
    row("Time", *(cost.time() for cost in costs))
    row("Peak memory, with the gradient", *(cost.memory() for cost in costs))
    exact = solve(F.cross_entropy, logits.double(), labels)
    near_pytorch = agree("Oarlock and PyTorch", ours, theirs, PYTORCH_TOLERANCE)
    return agree("Oarlock and float64", ours, exact, EXACT_TOLERANCE) and near_pytorch


def exact_first_step(model: Any, batch: Tensor) -> Answer:
    """With the head in float64. The layers below magnify a float32 head's error in the sum."""
    torch.manual_seed(0)
    hidden = model.base_model(batch, use_cache=False).last_hidden_state[:, :-1].flatten(0, 1)
    logits = F.linear(hidden.double(), model.get_output_embeddings().weight.double())
    loss = F.cross_entropy(logits, batch[:, 1:].flatten())
    return Answer(loss.item(), torch.autograd.grad(loss, list(model.parameters())))


def compare_fine_tuning(stock: nn.Module, batches: Tensor) -> bool:
    print(f"\n1. Fine-tuning every weight with AdamW, on {BATCH} x {LENGTH} tokens a step")
    patched = oarlock.transformers.patch(copy.deepcopy(stock))
    models = [stock.train(), patched.train()]
    exact = exact_first_step(stock, batches[0])
    optimizers = [torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True) for model in models]
    costs = [Cost(), Cost()]
    first: list[Answer] = []
    row("", "Stock", "Patched")
    for step, batch in enumerate(batches):
        losses = []
        for model, optimizer, cost in zip(models, optimizers, costs, strict=True):
            torch.manual_seed(step)  # the same dropout for both
            with cost.measure():
                loss = model(batch, labels=batch, use_cache=False).loss
                loss.backward()
                optimizer.step()
            losses.append(f"{loss.item():.6f}")
            if step == 0:
                gradients = [p.grad for p in model.parameters() if p.grad is not None]
                first.append(Answer(loss.item(), gradients))
            optimizer.zero_grad()
        row(f"Loss at step {step + 1}", *losses)
    row("Time per step", *(cost.time() for cost in costs))
    row("Peak memory of a step", *(cost.memory() for cost in costs))
    print("  The peak counts activations and gradients, on top of the weights and AdamW's state.")
    print("  Step 1, beside the same step with the head in float64:")
    loss_error, gradient_error = differences(first[0], exact)
    print(f"  Stock has its loss within {loss_error:.1e}, gradients within {gradient_error:.1e}")
    return agree("Patched and float64", first[1], exact, MODEL_TOLERANCE)


def compare_decoding(stock: Any, prompt: Tensor, decode: Decode) -> bool:
    print(f"\n2. Generating {NEW_TOKENS} tokens with the fine-tuned model")
    models = [stock.eval(), oarlock.transformers.patch(copy.deepcopy(stock), generate=True)]
    length = {"max_new_tokens": NEW_TOKENS, "eos_token_id": [], "pad_token_id": 0}
    searches: dict[str, dict[str, Any]] = {
        "Greedy": {"do_sample": False},
        "top_k=50, top_p=0.9": {"do_sample": True, "top_k": 50, "top_p": 0.9},
    }
    tokens: dict[str, list[list[int]]] = {}
    row("", "Stock", "Patched")
    for name, search in searches.items():
        costs = [Cost(), Cost()]
        for seed in range(ROUNDS):
            tokens[name] = []
            for model, cost in zip(models, costs, strict=True):
                torch.manual_seed(seed)
                with cost.measure():
                    tokens[name].append(model.generate(prompt, **length, **search)[0].tolist())
        row(name, *(cost.time() for cost in costs))
    (theirs, ours), (_, sampled) = tokens.values()
    print(
        "  The times leave out the first call, which prepares a compact copy of the output layer."
    )
    print("  The patched model sampled:")
    print(textwrap.indent(textwrap.fill(decode(sampled), 92), " " * 4))
    print(f"  The greedy tokens {'agree' if ours == theirs else 'DISAGREE'}.", flush=True)
    return ours == theirs


def main() -> int:
    name, model, tokens, decode = load()
    batches = torch.tensor(tokens[: STEPS * BATCH * LENGTH]).view(STEPS, BATCH, LENGTH)
    print(f"Model: {name}, in float32, on Python's own manual")
    print(f"Instruction set: {instruction_set()}, on {torch.get_num_threads()} threads", flush=True)
    results = [
        compare_fine_tuning(model, batches),
        compare_decoding(model, batches[0, :1, :PROMPT_TOKENS], decode),
        compare_losses(model, batches[0]),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
