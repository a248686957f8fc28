"""`oarlock perplexity`, and the function of the same name."""

import codecs
import dataclasses
import gzip
import io
import json
import math
import sys
import tracemalloc
from pydoc_data.topics import topics

import peft
import pytest
import tokenizers
import torch
import transformers
from language_models import VOCABULARY, real_folder, tiny
from patched_steps import Shapes, lora

from oarlock._command import main
from oarlock.transformers import patch, perplexity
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
    made = windows(Tokens([1], iter([[3, 4], [5, 6, 7]])), context=4, stride=2)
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
        (None, ["--batch-size", "0"], "--batch-size: expected at least 1"),
        (None, ["--device", "nonesuch"], "--device: expected"),
        (None, ["--device", "cuda:99"], "--device: expected"),
        (None, ["--device", "meta"], "--device: expected"),
        (b'{"text": "oars"}\n' * 99 + b"oars", [], "line 100: expected a JSON object"),
        (b'{"text": "a"}\n{"text": ""}', [], "at least 2 tokens, but the 2 given had fewer"),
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
    monkeypatch.delitem(sys.modules, "oarlock.transformers._perplexity_command", raising=False)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert_one_line(run(model), "pip install torch transformers")


DOCUMENTS = [TEXT, "oars", "", "row the boat", "a", TEXT[::-1], "the"]
RECORDS = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in DOCUMENTS).encode()


def loaded(folder):
    kinds = (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    return [kind.from_pretrained(folder) for kind in kinds]


@pytest.mark.parametrize("batch_size", ["1", "3", "100"])
def test_each_document_is_scored_by_itself(run, model, batch_size):
    status, output, progress = run(
        model, "--json", "--per-document", "--batch-size", batch_size, data=RECORDS
    )
    *scores, total = map(json.loads, output.splitlines())
    assert (status, [score["line"] for score in scores]) == (0, [1, 2, 3, 4, 5, 6, 7])
    assert "100%" in progress
    nats = tokens = size = 0
    for text, score in zip(DOCUMENTS, scores, strict=True):
        if len(text) < 2:
            assert (score["tokens"], score["perplexity"]) == (0, None)
            continue
        expected, count = stock_perplexity(model, text, 16, 8)
        assert (score["perplexity"], score["tokens"]) == (pytest.approx(expected, rel=1e-5), count)
        nats += count * math.log(expected)
        tokens += count
        size += len(text.encode())
    expected = {"perplexity": math.exp(nats / tokens), "loss": nats / tokens, "tokens": tokens}
    expected |= {"bits_per_byte": nats / math.log(2) / size, "bytes": size, "documents": 7}
    assert total == pytest.approx(expected | {"context": 16, "stride": 8}, rel=1e-5)


def test_several_files_and_standard_input(run, model, tmp_path, monkeypatch):
    packed = tmp_path / "more.jsonl.gz"
    packed.write_bytes(gzip.compress(b'{"body": "oars"}\r\n\r\n{"body": "a"}'))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b'{"body": "the boat"}\n')))
    status, output, _ = run(model, str(packed), "-", "--field=body", "--per-document")
    lines = output.replace(f"{tmp_path}/", "").splitlines()
    places = [line.split(": ")[0] for line in lines[:-1]]
    assert (status, places) == (0, ["text.txt", "more.jsonl.gz:1", "more.jsonl.gz:3", "-:1"])
    assert lines[2].endswith("too short to score")
    total = perplexity(*loaded(model), [TEXT, "oars", "the boat"])
    assert lines[-1] == (
        f"Perplexity {total.perplexity:.4f} over {total.tokens} tokens in 4 documents "
        "(context 16, stride 8)"
    )


def test_a_late_mistake_in_a_pipe(run, model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(RECORDS * 3 + b'{"id": 1}')))
    assert_one_line(run(model, file="-"), "standard input: line 22: expected a string")


def test_dtype(run, model):
    wide, narrow = (
        json.loads(run(model, "--json", "--dtype", dtype)[1])["loss"]
        for dtype in ("float64", "bfloat16")
    )
    assert narrow == pytest.approx(wide, rel=1e-2)
    assert narrow != pytest.approx(wide, rel=1e-6)


def test_a_loss_that_is_not_finite(run, tmp_path):
    broken = tiny(max_position_embeddings=16)
    broken.lm_head.weight.data[5] = math.nan
    status, output, errors = run(save(broken, tmp_path / "model"), "--json")
    assert (status, output) == (2, "")
    assert "expected a finite perplexity, got a loss of nan on" in errors


def test_the_function_gives_what_the_command_does(run, model):
    network, tokenizer = loaded(model)
    network.model.layers[0].self_attn.attention_dropout = 0.5
    patch(network).train().lm_head.eval()
    modes, scores = [module.training for module in network.modules()], []
    with Shapes() as shapes:
        result = perplexity(network, tokenizer, iter(DOCUMENTS), per_document=scores.append)
    assert not shapes.has_logits(1, 16, VOCABULARY)
    assert dataclasses.asdict(result) == json.loads(run(model, "--json", data=RECORDS)[1])
    assert [module.training for module in network.modules()] == modes
    assert scores[0].loss == perplexity(network, tokenizer, TEXT).loss


def prompt_tuned(network):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(network, config)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "adapt",
    [lambda m: lora(m, "q_proj"), lambda m: lora(m, "lm_head"), prompt_tuned],
    ids=["lora", "lora on the head", "prompt tuning"],
)
def test_the_function_on_an_adapted_model(model, adapt):
    network, tokenizer = loaded(model)
    network, texts, nats = adapt(network), ["row the boat", "oars"], 0
    for text in texts:
        tokens = tokenizer(text, return_tensors="pt").input_ids
        logits = network(input_ids=tokens).logits[0, -len(text) : -1]
        nats += torch.nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="sum").item()
    result = perplexity(network, tokenizer, texts, batch_size=2)
    assert result.loss * result.tokens == pytest.approx(nats, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"model": "gpt2"}, TypeError, "model: expected a Transformers model, got str"),
        ({"model": tiny().model}, ValueError, "model: expected a causal language model"),
        ({"tokenizer": "gpt2"}, TypeError, "tokenizer: expected a callable, got str"),
        ({"documents": {"text": "oars"}}, TypeError, "documents: expected a string or an"),
        ({"documents": ["oars", None]}, TypeError, "documents: .* got NoneType at index 1"),
        ({"documents": []}, ValueError, "documents: expected a document .* got no document"),
        ({"context": 17}, ValueError, "context: expected at most the model's 16"),
        ({"stride": 2.5}, TypeError, "stride: expected an integer, got float"),
        ({"batch_size": 0}, ValueError, "batch_size: expected at least 1, got 0"),
        ({"per_document": True}, TypeError, "per_document: expected a callable, got bool"),
    ],
)
def test_mistakes_in_a_call(model, options, kind, message):
    arguments = dict(zip(("model", "tokenizer", "documents"), (*loaded(model), TEXT), strict=True))
    with pytest.raises(kind, match=f"^perplexity: {message}"):
        perplexity(**arguments | options)


@pytest.mark.parametrize("kind", ["records", "one line"])
def test_memory_does_not_grow_with_the_corpus(run, tmp_path, kind):
    folder = save(tiny(max_position_embeddings=64), tmp_path / "model")
    # With one token for a run of unknown characters, a large file is quick to score.
    letters = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    letters.model.fuse_unk = True
    letters.save(f"{folder}/tokenizer.json")
    text = "".join(letter + "x" * 120 for letter in "oars, the boat")
    part = json.dumps({"text": "x" * 17000 + "a"}) + "\n" if kind == "records" else text * 10

    def peak(count):
        (tmp_path / "corpus").write_text(part * count)
        tracemalloc.start()
        try:
            status, *_ = run(folder, "--stride=64", "--batch-size=16", file=tmp_path / "corpus")
            assert status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) + 2**19 > peak(90)  # which is 1 MB more


def test_documents_are_taken_as_they_are_needed(model):
    scores, ahead = [], []

    def documents():
        for index in range(100):
            ahead.append(index - len(scores))
            yield "oars" if index % 10 == 0 else ""

    perplexity(*loaded(model), documents(), per_document=scores.append)
    assert len(scores) == 100
    assert max(ahead) <= 32


def test_a_folder_with_only_an_adapter(model, run, tmp_path):
    stock = transformers.AutoModelForCausalLM.from_pretrained(model)
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(stock, config)
    adapted.save_pretrained(tmp_path / "adapter")
    expected = perplexity(adapted, transformers.AutoTokenizer.from_pretrained(model), TEXT).loss
    found, base = (
        json.loads(run(str(m), "--json")[1])["loss"] for m in (tmp_path / "adapter", model)
    )
    assert found == pytest.approx(expected, rel=1e-5)
    assert found != pytest.approx(base, rel=1e-4)


def test_a_folder_without_a_tokenizer(run, tmp_path):
    tiny("gpt2").save_pretrained(tmp_path / "bare")
    status, _, message = run(str(tmp_path / "bare"))
    assert status == 2
    assert "expected a tokenizer's files" in message


def test_windows_leave_room_for_an_adapters_virtual_tokens(model):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    adapted = peft.get_peft_model(tiny("gpt2", n_positions=16), config)
    assert (
        perplexity(adapted, transformers.AutoTokenizer.from_pretrained(model), TEXT).context == 13
    )
