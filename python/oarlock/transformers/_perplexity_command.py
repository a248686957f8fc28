"""`oarlock perplexity`, once its files are checked: loads the model, and prints its scores."""

import argparse
import collections
import dataclasses
import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from oarlock._documents import Document
from oarlock._errors import ArgumentError
from oarlock.transformers._perplexity import Result, Score, Scorer
from oarlock.transformers._windows import window_sizes


def run(options: argparse.Namespace, documents: Iterable[Document], characters: int | None) -> None:
    transformers.logging.set_verbosity_error()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        scorer = _scorer(options)
        with closing(_Report(options, characters)) as report:
            result = scorer.run(report.texts(documents), report.document, report.progress)
    except ArgumentError as error:
        raise ValueError(_in_the_commands_words(str(error), options.model)) from error
    report.total(result)


def _in_the_commands_words(message: str, model: str) -> str:
    argument, _, complaint = message.removeprefix("perplexity: ").partition(": ")
    names = {"model": model, "tokenizer": f"{model}'s tokenizer", "documents": "documents"}
    names |= {"context": "--context", "stride": "--stride"}
    return f"{names[argument]}: {complaint}" if argument in names else message


def _scorer(options: argparse.Namespace) -> Scorer:
    """The weights come last, so that no mistake in an option waits for their download."""
    name, device = options.model, _device(options.device)
    base = _base_model(name)
    config = _load(transformers.AutoConfig, base)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ValueError(f"{name}: expected a causal language model, got a {config.model_type}")
    context, stride = window_sizes(config.get_text_config(), options.context, options.stride)
    has_tokenizer = base == name or Path(name, "tokenizer_config.json").is_file()
    tokenizer = _load(transformers.AutoTokenizer, name if has_tokenizer else base)
    # Without a tokenizer's files, Transformers makes one that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise ValueError(f"{name}: expected a tokenizer's files beside the model, got none")
    model, loading = _load(
        transformers.AutoModelForCausalLM, name, dtype=options.dtype, output_loading_info=True
    )
    if loading["missing_keys"]:  # Transformers has filled those with random numbers
        missing = min(loading["missing_keys"])
        raise ValueError(
            f"{name}: expected a causal language model's weights; {missing} is missing"
        )
    return Scorer(model.to(device), tokenizer, context, stride, options.batch_size)


def _base_model(name: str) -> str:
    """The model that a folder with a PEFT adapter was trained on, or else the name itself."""
    adapter = Path(name, "adapter_config.json")
    if not adapter.is_file() or Path(name, "config.json").is_file():
        return name
    return json.loads(adapter.read_bytes()).get("base_model_name_or_path") or name


def _device(name: str) -> torch.device:
    try:
        torch.ones((), device=name).item()
    except Exception as error:  # each of PyTorch's back ends has its own kind
        raise ValueError(
            f"--device: expected one that PyTorch can use here, got {name!r}: {_reason(error)}"
        ) from error
    return torch.device(name)


def _load(auto_class: Any, name: str, **options: Any) -> Any:
    try:
        return auto_class.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub, the readers and the tokenizers each have their own kinds
        raise ValueError(f"cannot load the model {name!r}: {_reason(error)}") from error


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _Report:
    """Prints the results on stdout, and the progress on stderr."""

    def __init__(self, options: argparse.Namespace, characters: int | None) -> None:
        self._options, self._characters = options, characters
        self._bar: Any = None
        # The documents that the scorer has taken and not yet finished.
        self._places: collections.deque[tuple[str, int | None]] = collections.deque()

    def texts(self, documents: Iterable[Document]) -> Iterator[Iterable[str]]:
        for document in documents:
            self._places.append((document.file, document.line))
            yield document.fragments

    def progress(self, characters: int) -> None:
        if self._bar is None:  # not earlier, so that a mistake is alone on stderr
            hidden = self._characters is None and not sys.stderr.isatty()
            self._bar = tqdm(
                total=self._characters, unit=" characters", file=sys.stderr, disable=hidden
            )
        self._bar.update(characters)

    def document(self, score: Score) -> None:
        file, line = self._places.popleft()
        place = file if line is None else f"{file}:{line}"
        if score.perplexity is not None and not math.isfinite(score.perplexity):
            raise ValueError(
                f"{self._options.model}: expected a finite perplexity, got a loss of "
                f"{score.loss:.6g} on {place}"
            )
        if not self._options.per_document:
            return
        if self._options.json:
            text = json.dumps({"file": file, "line": line, **dataclasses.asdict(score)})
        elif score.tokens:
            text = f"{place}: perplexity {score.perplexity:.4f} over {score.tokens:,} tokens"
        else:
            text = f"{place}: too short to score"
        if sys.stdout.isatty():
            tqdm.write(text)  # above the progress bar
        else:
            print(text, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def total(self, result: Result) -> None:
        if self._options.json:
            print(json.dumps(dataclasses.asdict(result)))
            return
        documents = f" in {result.documents:,} documents" if result.documents > 1 else ""
        print(
            f"Perplexity {result.perplexity:.4f} over {result.tokens:,} tokens{documents} "
            f"(context {result.context}, stride {result.stride})"
        )
