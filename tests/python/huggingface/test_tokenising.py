"""`oarlock perplexity` tokenises in pieces, and must get the tokens of the whole text."""

import functools
import json
import random
from pydoc_data.topics import topics

import numpy as np
import pytest
import transformers
from language_models import real_folder
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from oarlock.transformers._tokens import tokenise

PIECE = 4096
PROSE = topics["specialnames"][:20000]


def drawn(alphabet):
    return "".join(random.Random(0).choices(alphabet, k=15000))


# Pieces of the usual length must do for these.
ORDINARY = {
    "prose": PROSE,
    "no spaces": "".join(PROSE.split()),
    "chinese and emoji": drawn("的一是不了人我在有他这中大来上国e\u0301😀"),
    "digits": drawn("0123456789"),
    "special tokens": PROSE.replace("the", "<s>"),
}
RUNS = {
    "one letter": "a" * 15001,
    "two letters": "x" + "ab" * 7001,
    "a run inside": PROSE[:3001] + "=" * 9002 + PROSE[:3000],
    "white space": PROSE[:3001] + "\n" + " " * 9002 + "\n" + PROSE[:3000],
    "a late run": PROSE[:9001] + "a" * 9003 + PROSE,
    "unknown": PROSE[:3000] + "ж" * 9000 + PROSE[:3000],
}
TRAINING = [
    *(text[i : i + 100] for text in ORDINARY.values() for i in range(0, 4000, 100)),
    *["a" * 9, "ab" * 5, "=" * 9, "\n" + " " * 7 + "\n"] * 50,
]


@functools.cache
def trained(kind):
    settings = {"vocab_size": 700, "special_tokens": ["<unk>", "<s>"], "show_progress": False}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    trainer = trainers.BpeTrainer(**settings)
    if kind == "byte-level":  # with digits in threes, as Llama 3 has them
        words = Regex(r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s*\n|\s+(?!\S)|\s+")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(words, "isolated"), pre_tokenizers.ByteLevel(use_regex=False)]
        )
    elif kind == "sentencepiece":  # the whole text is one word, as in Llama 2
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.normalizer = normalizers.NFKC()
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **settings)
    tokenizer.train_from_iterator(TRAINING, trainer)
    if kind == "unigram":  # SentencePiece stores its scores in float32
        vocabulary = json.loads(tokenizer.to_str())["model"]["vocab"]
        tokenizer.model = models.Unigram([(t, float(np.float32(s))) for t, s in vocabulary], 0)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.fixture(scope="module", params=["gpt2", "byte-level", "sentencepiece", "unigram"])
def tokenizer(request):
    if request.param == "gpt2":
        return transformers.AutoTokenizer.from_pretrained(real_folder())
    return trained(request.param)


def fragments(text):
    return (text[start : start + 100] for start in range(0, len(text), 100))


def longest_piece(tokenizer, text):
    """Checks the tokens, and returns the most characters that the tokenizer got at once."""
    lengths = []

    def watched(part, **options):
        lengths.append(len(part))
        return tokenizer(part, **options)

    tokens = tokenise(watched, fragments(text), PIECE)
    assert sum(tokens.body, tokens.prefix) == tokenizer(text, verbose=False).input_ids
    return max(lengths)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_text_goes_in_short_pieces(tokenizer, name):
    assert longest_piece(tokenizer, ORDINARY[name]) < 1.1 * PIECE


@pytest.mark.parametrize("name", RUNS)
def test_long_runs_give_the_same_tokens(tokenizer, name):
    longest_piece(tokenizer, RUNS[name])


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_bpe_of_one_repeated_letter_goes_in_short_pieces(kind):
    assert longest_piece(trained(kind), RUNS["one letter"]) < 1.1 * PIECE


def test_a_text_is_read_as_its_tokens_are_taken(tokenizer):
    unread = fragments(PROSE)
    assert next(tokenise(tokenizer, unread, PIECE).body)
    assert len("".join(unread)) > len(PROSE) - 2.1 * PIECE
