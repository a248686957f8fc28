"""`oarlock perplexity`."""

import codecs
import json
import math
import sys
from array import array
from pydoc_data.topics import topics

import pytest
import tokenizers
import torch
import transformers
from language_models import real_folder, tiny

from oarlock._command import main
from oarlock.transformers._tokens import Tokens
from oarlock.transformers._windows import windows

TEXT = "Café oars\nrow the boat,\n\nand the boat moves on.\n"
BOS, EOS = 90, 91


def save(model, folder, template="$A"):
    """With a tokenizer of one token a character. The template may add <s> and </s>."""
    vocabulary = {letter: index for index, letter in enumerate(sorted({*TEXT, "\r", "?"}))}
    letters = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    special = [("<s>", BOS), ("</s>", EOS)]
    letters.post_processor = tokenizers.processors.TemplateProcessing(template, None, special)
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    return save(tiny("granite", max_position_embeddings=16), tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(tmp_path, capsys):
    def run(model, *options, data=None, file=tmp_path / "text.txt"):
        (tmp_path / "text.txt").write_bytes(TEXT.encode() if data is None else data)
        capsys.readouterr()
        return main(["perplexity", model, str(file), *options]), *capsys.readouterr()

    return run


def stock_perplexity(folder, text, context, stride):
    """From the stock model's loss, with the labels of each window's old tokens masked."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    unseen = tokens.clone()
    total = count = begin = 0
    while (unseen != -100).any():
        window = slice(begin, begin + context)
        if labels := int((unseen[:, window][:, 1:] != -100).sum()):
            with torch.no_grad():
                total += labels * float(model(tokens[:, window], labels=unseen[:, window]).loss)
        count += labels
        unseen[:, window] = -100
        begin += stride
    return math.exp(total / count), count


def assert_matches(run, folder, text, context, stride):
    options = ["--context", str(context), "--stride", str(stride), "--json"]
    status, output, progress = run(folder, *options, data=text.encode())
    result = json.loads(output)
    expected, tokens = stock_perplexity(folder, text, context, stride)
    assert (status, result["tokens"]) == (0, tokens)
    assert result["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert "100%" in progress


def test_the_real_model(run):
    assert_matches(run, real_folder(), topics["objects"][:700], 64, 48)


@pytest.mark.parametrize(("context", "stride"), [(16, 5), (16, 16), (2, 1), (2, 2), (7, 6)])
def test_windows(run, model, context, stride):
    assert_matches(run, model, TEXT + "a", context, stride)


def test_each_window_starts_with_bos():
    made = windows(Tokens([1], array("i", [3, 4, 5, 6, 7])), context=4, stride=2)
    assert [(w.tokens, w.first_scored) for w in made] == [([1, 3, 4, 5], 1), ([1, 5, 6, 7], 2)]


@pytest.mark.parametrize("template", ["<s> $A", "<s> <s> $A </s>"])
def test_with_bos_every_token_of_the_text_is_scored_once(run, tmp_path, template):
    torch.manual_seed(0)
    stock = tiny(max_position_embeddings=16)
    folder = save(stock, tmp_path / "model", template)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids
    prefix, text = tokens[: tokens.count(BOS)], tokens[tokens.count(BOS) :]
    for context, stride in [(16, 5), (16, 16), (3, 1), (7, 6)]:
        room = context - len(prefix)
        step = min(stride, room)
        losses = []
        for i, token in enumerate(text):
            begin = max(math.ceil((i + 1 - room) / step), 0) * step  # of the first window with it
            with torch.no_grad():
                logits = stock(torch.tensor([prefix + text[begin:i]])).logits[0, -1]
            losses.append(-float(logits.log_softmax(-1)[token]))
        result = json.loads(run(folder, f"--context={context}", f"--stride={stride}", "--json")[1])
        assert (result["tokens"], result["stride"]) == (len(text), step)
        assert result["loss"] == pytest.approx(sum(losses) / len(text), rel=1e-5)
    assert run(folder, data=b"a")[0] == 0
    assert_one_line(run(folder, f"--context={len(prefix)}"), "--context: expected")


def test_by_default_every_token_but_the_first_is_scored(run, model):
    expected, _ = stock_perplexity(model, TEXT, 16, 8)
    _, output, _ = run(model)
    assert output.endswith(f" over {len(TEXT) - 1} tokens (context 16, stride 8)\n")
    assert float(output.split()[1]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TEXT.encode("utf-8-sig"), []),
        (TEXT.encode("utf-8-sig"), ["--encoding", "utf-8"]),
        (TEXT.replace("\n", "\r\n").encode(), []),
        (TEXT.replace("\n", "\r").encode(), []),
        (TEXT.replace("\n", "\r\n").encode("utf-16"), []),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), []),
        (TEXT.encode("cp1252"), ["--encoding", "cp1252"]),
        (TEXT.encode("utf-16-le"), ["--encoding", "utf-16-le"]),
        (TEXT.encode("utf-32"), ["--encoding", "utf-32"]),
        (TEXT.encode("cp437"), ["--encoding", "cp437"]),
    ],
    ids=["bom", "bom, named", "crlf", "cr", "utf-16", "be", "cp1252", "le", "utf-32", "cp437"],
)
def test_files_as_people_save_them(run, model, data, options):
    assert run(model, *options, data=data)[:2] == run(model)[:2]


def assert_one_line(result, expected):
    status, output, errors = result
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert errors.startswith("oarlock perplexity: ")
    assert expected in errors


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"", [], "is empty"),
        (codecs.BOM_UTF8 + b" \r\n", [], "is empty"),
        (b"a", [], "at least 2 tokens"),
        (TEXT.encode("cp1252"), [], "--encoding"),
        ("oars".encode("utf-16-le"), [], "--encoding"),
        ("oars".encode("utf-32"), [], "--encoding"),
        ("oars".encode("utf-16-be"), ["--encoding", "utf-16"], "is not utf-16 text"),
        (None, ["--encoding", "nonesuch"], "--encoding: expected"),
        (None, ["--encoding", "hex"], "--encoding: expected"),
        (None, ["--stride", "0"], "--stride: expected at least 1"),
        (None, ["--stride", "17"], "--stride: expected at most the context, 16"),
        (None, ["--context", "1"], "--context: expected at least 2"),
        (None, ["--context", "17"], "--context: expected at most the model's 16"),
    ],
)
def test_mistakes(run, model, data, options, expected):
    assert_one_line(run(model, *options, data=data), expected)


def test_no_such_file(run, model, tmp_path):
    assert_one_line(run(model, file=tmp_path / "nonesuch"), "nonesuch: No such file")
    assert_one_line(run(model, file=tmp_path), "Is a directory")


def test_no_such_model(run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("nonesuch/model", str(tmp_path), str(tmp_path / "nonesuch")):
        assert_one_line(run(name), f"cannot load the model {name!r}")


def test_models_whose_perplexity_means_nothing(run, tmp_path):
    assert_one_line(run(save(tiny().model, tmp_path / "base")), "lm_head.weight is missing")
    assert_one_line(run(save(tiny("bert"), tmp_path / "bert")), "sees later tokens")
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    assert_one_line(run(str(tmp_path / "t5")), "expected a causal language model, got a t5")


def test_without_transformers(run, model, monkeypatch):
    monkeypatch.delitem(sys.modules, "oarlock.transformers._perplexity", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert_one_line(run(model), "pip install torch transformers")
