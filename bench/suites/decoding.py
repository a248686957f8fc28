"""Choosing the next token: the sampler, the prepared head, and the whole of `generate()`."""

import copy
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import oarlock.torch
import oarlock.transformers
from bench.harness.case import EAGER, OURS, STOCK, Case, Faster, Problem, Suite, Tolerance

CLASSES, WIDTH = 151_936, 896
K = 50
NEW_TOKENS = 64
PROMPT = "The history of the town begins in the twelfth century, when"
MODELS = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
EXACT = Tolerance(relative=0, of_largest=0)


def _sampler(spread: float, **options: Any) -> Problem:
    """Two samplers draw different tokens, so a result is whether the filters keep its token."""
    logits = torch.randn(1, CLASSES) * spread
    kinds = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
    }
    warpers: Any = transformers.LogitsProcessorList(kinds[k](v) for k, v in options.items())
    kept = warpers(None, logits).isfinite()[0]

    def stock() -> list[Tensor]:
        return [kept[torch.multinomial(warpers(None, logits).softmax(-1), 1)[0]]]

    def ours() -> list[Tensor]:
        return [kept[oarlock.torch.sample(logits, **options)]]

    return Problem({OURS: lambda: [ours], EAGER: lambda: [stock]})


def _top_k(dtype: torch.dtype, tokens: int) -> Problem:
    """Each call takes the next of several layers, so that none is in any cache."""
    weight = torch.randn(CLASSES, WIDTH).mul_(3 / WIDTH**0.5).to(dtype)
    weights = [weight, weight.clone(), weight.clone()]
    hidden = torch.randn(tokens, WIDTH).to(dtype)
    heads = itertools.cycle([oarlock.torch.PreparedHead(each) for each in weights])
    layers = itertools.cycle(weights)

    def ours() -> list[Tensor]:
        return [next(heads).top_k(hidden, K).values.to(dtype)]

    def stock() -> list[Tensor]:
        return [F.linear(hidden, next(layers)).topk(K).values]

    return Problem({OURS: lambda: [ours], EAGER: lambda: [stock]})


def _generate(name: str, dtype: torch.dtype, **options: Any) -> Problem:
    transformers.logging.disable_progress_bar()
    stock = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    patched = oarlock.transformers.patch(copy.deepcopy(stock), generate=True)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    is_repeatable = not options["do_sample"] and dtype == torch.float32

    def run(model: Any) -> list[Tensor]:
        tokens = model.generate(
            **prompt, max_new_tokens=NEW_TOKENS, eos_token_id=[], pad_token_id=0, **options
        )
        return [tokens if is_repeatable else torch.tensor(tokens.shape)]

    for model in (stock, patched):
        run(model)  # the first call prepares and calibrates the head
    ours, theirs = partial(run, patched), partial(run, stock)
    kept = oarlock.torch.PreparedHead(stock.get_output_embeddings().weight).stats.bytes
    return Problem(
        {OURS: lambda: [ours], STOCK: lambda: [theirs]}, expected=theirs, kept_bytes=kept
    )


def _cases() -> list[Case]:
    def case(
        name: str, make: Callable[[], Problem], times: float, tolerance: Tolerance = EXACT
    ) -> Case:
        return Case(name, make, Faster(times, [EAGER]), tolerance)

    cases = [
        case("sample, 151,936 classes", partial(_sampler, 3, temperature=0.8), 10),
        case("sample, top_k=50", partial(_sampler, 3, top_k=K), 10),
        case("sample, top_p=0.9", partial(_sampler, 3, top_p=0.9), 20),
        case("sample, top_p=0.9, flat logits", partial(_sampler, 0.3, top_p=0.9), 20),
    ]
    for label, dtype, times in (("f32", torch.float32, 3.5), ("bf16", torch.bfloat16, 1.8)):
        close = Tolerance(relative=max(torch.finfo(dtype).eps, 1e-5), of_largest=0)
        for tokens, counted, target in ((1, "1 token", times), (4, "4 tokens", 1)):
            name = f"prepared head, top 50 of 151,936 x 896, {counted}, {label}"
            cases.append(case(name, partial(_top_k, dtype, tokens), target, tolerance=close))
    return cases


def _generate_cases() -> list[Case]:
    cases = []
    searches: dict[str, dict[str, Any]] = {
        "greedy": {"do_sample": False},
        "top_p=0.9": {"do_sample": True, "top_k": 0, "top_p": 0.9},
        "top_k=50, top_p=0.9": {"do_sample": True, "top_k": K, "top_p": 0.9},
    }
    for (model, name), (search, options) in itertools.product(MODELS.items(), searches.items()):
        target = 1.4 if model == "distilgpt2" and options["do_sample"] else 1
        make = partial(_generate, name, torch.float32, **options)
        cases.append(
            Case(f"{model}, {search}", make, Faster(target, [STOCK]), EXACT, long_rounds=3)
        )
    return cases


SUITE = Suite("decoding", "Choosing one token", [OURS, EAGER], _cases())
GENERATE = Suite(
    "generate", f"`generate()` of {NEW_TOKENS} tokens, in float32", [OURS, STOCK], _generate_cases()
)
