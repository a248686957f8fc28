"""A language model's loss and gradient, with PyTorch and with Oarlock. Run it with `./dev demo`.

Only the module changes: `torch.nn.functional.cross_entropy` becomes `oarlock.torch.cross_entropy`.
"""

import ctypes
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor

import oarlock.torch
from oarlock import _core

MODEL = "distilbert/distilgpt2"
MODEL_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
TEXT = " ".join(" ".join(topics[name] for name in ("objects", *sorted(topics))).split())
TOKENS = 1024
ROUNDS = 7
# How far Oarlock may be from float64, and from PyTorch, whose own sums over a vocabulary drift.
EXACT_TOLERANCE, PYTORCH_TOLERANCE = 1e-5, 1e-3

Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Answer:
    loss: float
    gradient: Tensor


def download_model() -> str:
    """Returns the model's folder. Raises within seconds if the hub is out of reach."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub as hub

    cached = [hub.try_to_load_from_cache(MODEL, name) for name in MODEL_FILES]
    if all(isinstance(path, str) for path in cached):
        return str(Path(str(cached[0])).parent)
    # One try, where a download would retry for minutes.
    hub.get_hf_file_metadata(hub.hf_hub_url(MODEL, MODEL_FILES[0]), timeout=10)
    print(f"Downloading {MODEL} (350 MB).", flush=True)
    return str(hub.snapshot_download(MODEL, allow_patterns=MODEL_FILES))


def model_logits(folder: str) -> tuple[Tensor, Tensor]:
    """The model's logits for each next token of the text, and those tokens."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = torch.tensor(tokenizer(TEXT[: 20 * TOKENS])["input_ids"][: TOKENS + 1])
    with torch.no_grad():
        return model(tokens[None, :-1]).logits[0], tokens[1:]


def bigram_logits() -> tuple[Tensor, Tensor]:
    """The same from a model that only counts which word follows which."""
    words = re.findall(r"\w+|\S", TEXT)
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
    tokens = torch.tensor([vocabulary[word] for word in words])
    counts = torch.full((len(vocabulary), len(vocabulary)), 0.01)
    counts.index_put_((tokens[:-1], tokens[1:]), torch.tensor(1.0), accumulate=True)
    return counts[tokens[:TOKENS]].log(), tokens[1 : TOKENS + 1]


def load() -> tuple[str, Tensor, Tensor]:
    try:
        folder = download_model()
    except Exception as error:  # the hub's client has many kinds, and all mean the same here
        reason = str(error).partition("\n")[0] or type(error).__name__
        print(f"Could not download {MODEL}: {reason}\nUsing a small bigram model instead.\n")
        return "a bigram model", *bigram_logits()
    return MODEL, *model_logits(folder)


def solve(cross_entropy: Loss, logits: Tensor, labels: Tensor) -> Answer:
    logits = logits.detach().requires_grad_()
    loss = cross_entropy(logits, labels)
    (gradient,) = torch.autograd.grad(loss, logits)
    return Answer(loss.item(), gradient)


def differences(answer: Answer, expected: Answer) -> tuple[float, float]:
    """Of the loss, and of the gradient's worst element as a share of the largest."""
    worst = (answer.gradient - expected.gradient).abs_().max() / expected.gradient.abs().max()
    return abs(answer.loss / expected.loss - 1), float(worst)


def median_seconds(libraries: dict[str, Loss], logits: Tensor, labels: Tensor) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in libraries}
    for _ in range(ROUNDS):
        for name, cross_entropy in libraries.items():
            start = time.perf_counter()
            solve(cross_entropy, logits, labels)
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_memory(cross_entropy: Loss, logits: Tensor, labels: Tensor) -> str:
    """How far the process's resident memory rises, so that no allocator goes uncounted."""

    def mebibytes(field: str) -> float:
        return (
            int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )

    try:
        ctypes.CDLL(None).malloc_trim(0)  # else the call could hide in memory freed earlier
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        return "unknown"
    before = mebibytes("VmRSS")
    solve(cross_entropy, logits, labels)
    return f"{mebibytes('VmHWM') - before:.0f} MiB"


def instruction_set() -> str:
    return next(device.providers[0] for device in _core.devices() if device.name == "cpu")


def main() -> int:
    model, logits, labels = load()
    print(f"Next-token loss and gradient of {model} on Python's own manual")
    print(f"Logits: {logits.shape[0]} x {logits.shape[1]} float32, {logits.nbytes / 2**20:.0f} MiB")
    print(
        f"Instruction set: {instruction_set()}, on {torch.get_num_threads()} threads\n", flush=True
    )

    libraries: dict[str, Loss] = {
        "PyTorch": F.cross_entropy,
        "Oarlock": oarlock.torch.cross_entropy,
    }
    answers = {name: solve(function, logits, labels) for name, function in libraries.items()}
    exact = solve(F.cross_entropy, logits.double(), labels)
    errors = {name: differences(answer, exact) for name, answer in answers.items()}
    seconds = median_seconds(libraries, logits, labels)
    rows = {
        "": list(libraries),
        "Loss": [f"{answer.loss:.6f}" for answer in answers.values()],
        "Loss error against float64": [f"{loss:.1e}" for loss, _ in errors.values()],
        "Gradient error against float64": [f"{gradient:.1e}" for _, gradient in errors.values()],
        "Time": [f"{1e3 * median:.1f} ms" for median in seconds.values()],
        "Peak memory, with the gradient": [
            peak_memory(function, logits, labels) for function in libraries.values()
        ],
    }
    for label, (theirs, ours) in rows.items():
        print(f"  {label:32}{theirs:>11}{ours:>11}")

    loss, gradient = differences(answers["Oarlock"], answers["PyTorch"])
    apart = f"the losses differ by {loss:.1e} and the gradients by {gradient:.1e}, relative"
    exact_enough = all(error <= EXACT_TOLERANCE for error in errors["Oarlock"])
    if not (exact_enough and loss <= PYTORCH_TOLERANCE and gradient <= PYTORCH_TOLERANCE):
        print(f"\nThey DISAGREE: {apart}.")
        print(f"The limits are {PYTORCH_TOLERANCE:.0e}, and {EXACT_TOLERANCE:.0e} against float64.")
        return 1
    print(f"\nThey agree: {apart}.")
    speed = seconds["PyTorch"] / seconds["Oarlock"]
    print(
        f"Oarlock ran at {speed:.1f}x the speed of eager PyTorch. `./dev bench` has faster peers."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
