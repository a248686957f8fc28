"""A patched model trains, evaluates and generates as the stock one does, without its logits."""

import copy
import dataclasses
import functools
import inspect
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from language_models import FAMILIES, VOCABULARY, real_folder, tiny
from patched_steps import Shapes, assert_same_step, batch, is_patched, lora, pair, step
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import oarlock.torch
from oarlock.transformers import patch, unpatch

pytestmark = pytest.mark.filterwarnings("error:patch")  # the warning that logits are computed


def test_the_real_model():
    folder = real_folder()
    patched, stock = (transformers.AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    text = "An oarlock holds the oar in place, and turns the rower's pull into the boat's way."
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    inputs = {"input_ids": tokens, "labels": tokens}
    # The stock head's own float32 error takes its gradients past 1e-4, so the tighter comparison
    # is with that head in float64.
    assert_same_step(patch(patched).train(), stock.train(), inputs, tolerance=1e-3)
    head = stock.lm_head
    head.forward = lambda hidden: F.linear(hidden.double(), head.weight.double())
    stock.loss_function = lambda z, labels, **_: F.cross_entropy(z[0, :-1], labels[0, 1:]).float()
    assert_same_step(patched, stock, inputs, tolerance=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family):
    patched, stock = pair(tiny(family).train())
    assert_same_step(patched, stock)
    prompt = batch()["input_ids"][:1]
    texts = [m.eval().generate(prompt, max_new_tokens=4, do_sample=False) for m in (patched, stock)]
    assert torch.equal(*texts)
    assert torch.equal(patched(prompt).logits, stock(prompt).logits)


@pytest.mark.parametrize(
    "extra",
    [
        {"num_items_in_batch": 70},
        {"num_items_in_batch": torch.tensor(70)},
        {"shift_labels": batch()["labels"].flip(0)},
        {"labels": batch()["input_ids"].clamp(max=50), "ignore_index": 50},
        {"labels": batch()["labels"][:, -5:], "logits_to_keep": 5},
    ],
    ids=lambda extra: list(extra)[-1],
)
def test_loss_arguments(extra):
    assert_same_step(*pair(tiny()), batch() | extra)


def test_no_tensor_has_the_logits_shape():
    for model, expected in zip(pair(tiny("gemma2")), (False, True), strict=True):
        with Shapes() as shapes:
            step(model, batch())
        assert shapes.has_logits(3, 12, VOCABULARY) == expected


def test_the_loss_of_a_bfloat16_model_is_float32():
    patched, stock = pair(tiny().bfloat16())
    assert_same_step(patched, stock, tolerance=3e-2)
    assert patched(**batch()).loss.dtype == torch.float32


def test_gradient_checkpointing():
    patched, stock = pair(tiny().train())
    patched.gradient_checkpointing_enable()
    assert_same_step(patched, stock)


def test_tuples_and_positional_labels():
    patched, stock = pair(tiny())
    names = list(inspect.signature(stock.forward).parameters)
    arguments = [batch().get(name) for name in names[: names.index("labels") + 1]]
    got, expected = (model(*arguments, return_dict=False) for model in (patched, stock))
    assert (type(got), len(got), got[1]) == (tuple, len(expected), None)
    assert_close(got[0], expected[0])


def test_keep_logits(monkeypatch):
    stock = tiny("gemma2")
    patched = patch(copy.deepcopy(stock), keep_logits=True)
    (output, got), (expected, wanted) = step(patched, batch()), step(stock, batch())
    assert torch.equal(output.logits, expected.logits)
    assert output.logits.requires_grad
    assert_close((output.loss, got), (expected.loss, wanted))
    monkeypatch.setattr(oarlock.torch, "cross_entropy", lambda *_, **__: torch.tensor(7.0))
    assert patched(**batch()).loss == 7


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 1e-2)])
def test_trainer(tmp_path, bf16, tolerance):
    tokens = torch.randint(3, VOCABULARY, (8, 12))
    # Unequal counts of labels, so that accumulation needs num_items_in_batch.
    data = [
        {"input_ids": row, "labels": row.where(torch.arange(12) > index, -100), "unused": 0}
        for index, row in enumerate(tokens)
    ]
    settings = transformers.TrainingArguments(
        str(tmp_path),
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=1,
        optim="sgd",
        learning_rate=0.1,
        bf16=bf16,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    patched, stock = pair(tiny())
    results = []
    for model in (stock, patched):
        trainer = transformers.Trainer(model, settings, train_dataset=data, eval_dataset=data)
        results.append([trainer.train().training_loss, trainer.evaluate()["eval_loss"]])
    assert results[1] == pytest.approx(results[0], rel=tolerance)
    trainer.save_model()
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(saved.state_dict(), stock.state_dict(), rtol=0, atol=tolerance)
    assert not is_patched(saved)
    assert is_patched(patched)
    assert not is_patched(unpatch(patched))
    assert is_patched(patch(patched))


def test_patching_leaves_no_other_trace():
    model = tiny("opt", ffn_dim=32, word_embed_proj_dim=32).train()
    model.lm_head.eval()

    def state():
        return [module.training for module in model.modules()], torch.get_rng_state().tolist()

    before, attributes, signature = state(), set(vars(model)), inspect.signature(model.forward)
    assert patch(patch(model, keep_logits=True)) is model
    assert (state(), inspect.signature(model.forward)) == (before, signature)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert is_patched(model)
    assert unpatch(unpatch(model)) is model
    assert set(vars(model)) == attributes


def test_weights_mapped_from_an_odd_offset():
    patched, stock = pair(tiny("gpt2"))
    weight = patched.lm_head.weight
    file = bytearray(b"?" + weight.detach().numpy().tobytes())
    weight.data = torch.frombuffer(file, dtype=weight.dtype, offset=1).view_as(weight)
    assert_same_step(patch(patched), stock)


def test_a_resized_vocabulary():
    patched, stock = pair(tiny())
    for model in (patched, stock):
        torch.manual_seed(3)
        model.resize_token_embeddings(VOCABULARY + 9)
    assert_same_step(patched, stock)


@pytest.mark.parametrize("saved", [None, ["lm_head"]])
def test_lora_elsewhere(saved):
    stock = tiny()
    adapt = functools.partial(lora, task_type="CAUSAL_LM", modules_to_save=saved)
    before = adapt(patch(copy.deepcopy(stock)), "q_proj")
    after, stock = pair(adapt(stock, "q_proj"))
    assert_same_step(before, stock)
    assert_same_step(after, stock)


def test_a_step_never_gives_another_value_for_the_logits():
    patched, stock = pair(tiny())
    output, expected = (m(**batch(), output_hidden_states=True) for m in (patched, stock))
    # Accelerate, FSDP and DDP rebuild an output in these ways.
    rebuilt = [
        type(output)(dict(output)),
        dataclasses.replace(output),
        tree_map(lambda x: x, output),
        copy.copy(output),
    ]
    for each in (output, *rebuilt):
        assert isinstance(each, type(expected))
        assert each.logits is None
        assert each.to_tuple()[1] is None
        assert_close((each[0], each[3], each[-1]), (expected[0], expected[3], expected[-1]))
        for key in (1, -3, "logits", slice(2)):
            with pytest.raises(ValueError, match="keep_logits"):
                each[key]
    output = patched(**batch(), use_cache=False)
    assert_close(pickle.loads(pickle.dumps(output)).loss, expected.loss)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("family", ["gemma2", "phi"])
def test_evaluation_computes_the_logits_when_they_are_read(family, mode):
    patched, stock = pair(tiny(family))
    with mode():
        expected = stock(**batch())
        with Shapes() as shapes:
            outputs = [patched(**batch(), return_dict=kind) for kind in (True, False)]
    assert not shapes.has_logits(3, 12, VOCABULARY)
    for output in outputs:
        assert_close(output[0], expected.loss)
        assert torch.equal(output[1], expected.logits)


@pytest.mark.parametrize("made", [torch.no_grad, torch.inference_mode])
def test_logits_that_are_read_in_another_mode(made):
    with made():
        got, expected = (model(**batch()).logits for model in pair(tiny()))
    for mode in (torch.inference_mode, torch.no_grad, torch.enable_grad):
        with mode():
            assert torch.equal(got[:, -1], expected[:, -1])


READERS = {
    "numpy": lambda z: torch.from_numpy(z.numpy()),
    "asarray": lambda z: torch.from_numpy(np.asarray(z)),
    "tolist": lambda z: torch.tensor(z.tolist()),
    "dlpack": torch.from_dlpack,
    "deepcopy": copy.deepcopy,
    "pickle": lambda z: pickle.loads(pickle.dumps(z)),
    "repr": lambda z: torch.tensor(list(repr(z).encode())),
    "cat": lambda z: torch.cat([z, z]),
    "float": lambda z: z.float(),
    "in place": lambda z: z.transpose_(0, 1)[1:],
    "oarlock": lambda z: oarlock.torch.softmax(z, -1),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_ways_to_read_the_logits(read):
    with torch.no_grad():
        got, expected = (read(model(**batch()).logits) for model in pair(tiny()))
    assert torch.equal(got, expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w[7, 3].add_(1),
        lambda w: w.data.mul_(2),
        lambda w: w.data[-5:].zero_(),
        lambda w: w.untyped_storage().resize_(0),
    ],
    ids=["in place", "through data", "the last rows", "freed"],
)
def test_logits_that_are_read_too_late(change):
    model = patch(tiny())
    with torch.no_grad():
        output = model(**batch())
        change(model.lm_head.weight)
    with pytest.raises(ValueError, match="keep_logits"):
        output.logits.argmax(-1)


@pytest.mark.parametrize("bf16", [False, True])
def test_the_trainers_metrics_and_predictions(tmp_path, bf16):
    data = [{"input_ids": row, "labels": row} for row in batch()["input_ids"]]
    settings = transformers.TrainingArguments(
        str(tmp_path), bf16=bf16, use_cpu=True, disable_tqdm=True, report_to="none"
    )
    results = []
    for model in pair(tiny(output_hidden_states=True)):
        trainer = transformers.Trainer(model, settings, eval_dataset=data)
        with Shapes() as shapes:
            trainer.evaluate()
        trainer.compute_metrics = lambda seen: {"largest": seen.predictions[0].max()}
        largest = trainer.evaluate()["eval_largest"]
        held = shapes.has_logits(3, 12, VOCABULARY)
        results.append((held, largest, trainer.predict(data).predictions))
    assert [result[0] for result in results] == [False, True]
    assert_close(results[0][1:], results[1][1:], rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_check_takes_a_model_whose_loss_is_near_0(dtype):
    sizes = {
        "d_model": 32,
        "decoder_layers": 1,
        "decoder_attention_heads": 2,
        "decoder_ffn_dim": 32,
    }
    config = transformers.BartConfig(vocab_size=VOCABULARY, **sizes)
    assert is_patched(patch(transformers.BartForCausalLM(config).to(dtype)))


def test_a_model_on_meta_is_patched_for_when_it_has_weights():
    stock = tiny("gpt2")
    with torch.device("meta"):
        model = patch(tiny("gpt2"))
    model.to_empty(device="cpu").tie_weights()
    model.load_state_dict(stock.state_dict())
    assert_same_step(model, stock)
    assert is_patched(model)


def test_a_model_that_the_check_cannot_call():
    def needs_a_mask(_, __, options):
        assert options["attention_mask"] is not None

    model = tiny()
    model.model.register_forward_pre_hook(needs_a_mask, with_kwargs=True)
    assert is_patched(patch(model))


@pytest.mark.parametrize(
    ("family", "option"), [("gemma2", {"softcap": None}), ("cohere", {"logit_scale": 0.06})]
)
def test_the_check_notices_a_lost_transform_on_an_untrained_model(monkeypatch, family, option):
    model = tiny(family, final_logit_softcapping=30.0, logit_scale=0.0625)
    torch.nn.init.normal_(model.lm_head.weight, std=0.002)
    right = oarlock.torch.linear_cross_entropy
    monkeypatch.setattr(
        oarlock.torch, "linear_cross_entropy", lambda *x, **y: right(*x, **y | option)
    )
    with pytest.raises(ValueError, match="expected the stock model's loss"):
        patch(model)
    assert not is_patched(model)


def test_other_kinds_of_model():
    with pytest.raises(TypeError, match="expected a Transformers model, got Linear"):
        patch(torch.nn.Linear(2, 2))
    config = tiny().config
    for kind in (transformers.LlamaModel, transformers.LlamaForSequenceClassification):
        with pytest.raises(ValueError, match=f"head and takes labels, got {kind.__name__}"):
            patch(kind(config))
