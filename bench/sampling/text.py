"""A real model and a real text, for cases whose cost or error depends on the data."""

import copy
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from torch import Tensor

MODEL = "distilbert/distilgpt2"


def load_model() -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Copied out of its memory-mapped file, which need not align it.
    return copy.deepcopy(transformers.AutoModelForCausalLM.from_pretrained(MODEL))


def pieces(length: int, model: str = MODEL) -> Tensor:
    """Python's own manual as rows of tokens. Its topics overlap, so each paragraph comes once."""
    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n"))
    text = " ".join(dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs))
    tokens = transformers.AutoTokenizer.from_pretrained(model)(text)["input_ids"]
    return torch.tensor(tokens[: len(tokens) // length * length]).view(-1, length)
