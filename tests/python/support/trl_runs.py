"""Two steps of each of TRL's trainers on a tiny model, and a record of whose head ran."""

import collections
import contextlib
import importlib
import uuid
from unittest import mock

import tokenizers
import torch
import transformers
from language_models import VOCABULARY, tiny

import oarlock.torch

WORDS = ["<pad>", "<s>", "</s>", *(f"w{index}" for index in range(3, VOCABULARY))]
# These depend on the clock.
TIMINGS = ("time", "per_second", "mfu")


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w3"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def saved(folder, family, seed=0, **settings):
    """TRL loads a reference model from where the trained one came."""
    torch.manual_seed(seed)
    tiny(family, **settings).save_pretrained(folder)
    return str(folder)


def load(folder, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def dataset(kind):
    """Prompts and answers of unequal lengths, so that there is padding to ignore."""
    generator = torch.Generator().manual_seed(0)

    def text(length):
        indices = torch.randint(3, VOCABULARY, (length,), generator=generator)
        return "".join(f" {WORDS[index]}" for index in indices)

    rows = []
    for index in range(8):
        answer, other = text(2 + index % 5), text(6 - index % 3)
        columns = {
            "SFT": {"completion": answer},
            "DPO": {"chosen": answer, "rejected": other},
            "KTO": {"completion": answer, "label": index % 2 == 0},
        }
        rows.append({"prompt": text(3 + index % 4), **columns.get(kind, {})})
    data = importlib.import_module("datasets").Dataset.from_list(rows)
    # Else a second run would read the reference scores that the first has cached.
    data._fingerprint = uuid.uuid4().hex
    return data


def reward(completion_ids, **_):
    return [float(sum(tokens) % 7) for tokens in completion_ids]


def trainer(kind, model, folder, settings=None, **arguments):
    """TRL is imported here, so that a test can patch a model first."""
    trl = importlib.import_module("trl")
    defaults = {
        "max_steps": 2,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "per_device_eval_batch_size": 4,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "logging_steps": 1,
        "optim": "sgd",
        "learning_rate": 0.1,
        "bf16": False,
        "use_cpu": True,
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": "none",
    }
    if kind in ("GRPO", "RLOO", "Distillation"):
        defaults |= {"max_completion_length": 4, "temperature": 0.7}
    if kind in ("GRPO", "RLOO"):
        defaults |= {"num_generations": 2, "beta": 0.1}
        arguments.setdefault("reward_funcs", reward)
    config = getattr(trl, f"{kind}Config")(str(folder), **defaults | (settings or {}))
    data = dataset(kind)
    return getattr(trl, f"{kind}Trainer")(
        model=model,
        args=config,
        train_dataset=data,
        eval_dataset=data.select(range(4)),
        processing_class=tokenizer(),
        **arguments,
    )


def logs(trainer):
    trainer.train()
    return {
        f"{index}: {name}": value
        for index, entry in enumerate(trainer.state.log_history)
        for name, value in entry.items()
        if not any(word in name for word in TIMINGS)
    }


@contextlib.contextmanager
def heads():
    """Counts the calls of Oarlock's head and of TRL's."""
    from trl.kernels.chunked_divergence import ChunkedDivergenceFunction
    from trl.kernels.chunked_logprob import ChunkedLogProbFunction

    calls = collections.Counter()

    def counted(whose, owner, name):
        function = getattr(owner, name)

        def count(*arguments, **options):
            calls[whose] += 1
            return function(*arguments, **options)

        count.__wrapped__ = function
        return mock.patch.object(owner, name, count if whose == "ours" else staticmethod(count))

    with (
        counted("ours", oarlock.torch, "token_statistics"),
        counted("ours", oarlock.torch, "linear_kl_div"),
        counted("TRL", ChunkedLogProbFunction, "forward"),
        counted("TRL", ChunkedDivergenceFunction, "forward"),
    ):
        yield calls
