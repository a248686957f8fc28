"""A patched model trains, generates and copies as the stock one does, or is refused."""

import copy
import functools
import inspect
import pickle

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from language_models import FAMILIES, VOCABULARY, real_folder, tiny
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock.torch
from oarlock.transformers import patch, unpatch


def batch():
    tokens = torch.randint(3, VOCABULARY, (3, 12), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(tokens)
    mask[1, 8:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(mask > 0, -100)}


def step(model, inputs):
    model.zero_grad()
    torch.manual_seed(2)
    output = model(**inputs)
    output.loss.backward()
    return output, {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_same_step(patched, stock, inputs=None, tolerance=2e-5):
    (output, got), (expected, wanted) = (step(m, inputs or batch()) for m in (patched, stock))
    assert output.logits is None
    assert_close(output.loss, expected.loss, rtol=tolerance, atol=0)
    assert got.keys() == wanted.keys()
    largest = {name: gradient.abs().max() for name, gradient in wanted.items()}
    # A key's bias has no true gradient, only rounding noise.
    floor = 1e-2 * max(largest.values())
    for name, gradient in wanted.items():
        assert (got[name] - gradient).abs_().max() <= tolerance * max(largest[name], floor), name


def pair(model):
    return patch(copy.deepcopy(model)), model


def is_patched(model):
    return model(**batch()).logits is None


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
    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            shapes.add(getattr(result, "shape", None))
            return result

    for model, expected in zip(pair(tiny("gemma2")), (False, True), strict=True):
        shapes = set()
        with Shapes():
            step(model, batch())
        assert bool(shapes & {(3, 12, VOCABULARY), (36, VOCABULARY)}) == expected


def test_the_loss_of_a_bfloat16_model_is_float32():
    patched, stock = pair(tiny().bfloat16())
    assert_same_step(patched, stock, tolerance=3e-2)
    assert patched(**batch()).loss.dtype == torch.float32


def test_gradient_checkpointing():
    patched, stock = pair(tiny().train())
    patched.activation_checkpointing_enable()
    assert_same_step(patched, stock)


@pytest.mark.full
def test_compiled():
    patched, stock = pair(tiny("gemma2"))
    patched.compile(backend="aot_eager")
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


def test_a_deep_copy_is_patched_and_independent():
    original = patch(tiny())
    twin = copy.deepcopy(original)
    unpatch(original)
    assert_same_step(twin, original)


def test_a_pickle_loads_unpatched():
    model = pickle.loads(pickle.dumps(patch(tiny())))
    assert not is_patched(model)
    assert is_patched(patch(model))


def test_another_wrapper_of_forward_is_kept():
    model, calls = tiny(), []
    stock = model.forward
    model.forward = theirs = functools.wraps(stock)(lambda **x: calls.append(1) or stock(**x))
    patch(model)
    calls.clear()
    assert is_patched(model)
    assert calls == [1]
    assert unpatch(model).forward is theirs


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


def lora(model, *targets, **settings):
    torch.manual_seed(3)
    config = peft.LoraConfig(target_modules=list(targets), init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("saved", [None, ["lm_head"]])
def test_lora_elsewhere(saved):
    stock = tiny()
    adapt = functools.partial(lora, task_type="CAUSAL_LM", modules_to_save=saved)
    before = adapt(patch(copy.deepcopy(stock)), "q_proj")
    after, stock = pair(adapt(stock, "q_proj"))
    assert_same_step(before, stock)
    assert_same_step(after, stock)


def hook(change):
    return lambda model: model.lm_head.register_forward_hook(lambda _, __, logits: change(logits))


def loss(function):
    def install(model):
        model.loss_function = lambda logits, labels, **_: function(logits, labels)

    return install


def smoothed(logits, labels):
    logits = logits[..., :-1, :].reshape(-1, logits.size(-1))
    weight = torch.linspace(1, 2, VOCABULARY)
    return F.cross_entropy(logits, labels[:, 1:].flatten(), weight, label_smoothing=0.2)


@pytest.mark.parametrize(
    "change",
    [hook(lambda z: 3 * (z / 5).tanh() / 2), loss(smoothed)],
    ids=["scale and cap", "custom loss"],
)
def test_honoured(change):
    stock = tiny()
    change(stock)
    assert_same_step(*pair(stock))


class Quantised(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = (64 * weight.detach()).to(torch.int8)

    def forward(self, hidden):
        return F.linear(hidden, self.weight / 64)


REFUSED = {
    "lora": lambda model: lora(model, "lm_head"),
    "quantised": lambda model: model.set_output_embeddings(Quantised(model.lm_head.weight)),
    "sequential": lambda model: model.set_output_embeddings(torch.nn.Sequential(model.lm_head)),
    "backward hook": lambda model: model.lm_head.register_full_backward_hook(lambda *_: None),
    "clamp": hook(lambda z: z.clamp(max=1e4)),
    "sigmoid": hook(torch.sigmoid),
    "offset": hook(lambda z: z + 1e-6),
    "negative scale": hook(lambda z: z * -1),
    "scale per class": hook(lambda z: torch.linspace(1, 2, VOCABULARY) * z),
    "two caps": hook(lambda z: z.tanh().tanh()),
    "fewer classes": loss(lambda z, y: F.cross_entropy(z[0, :, :50], y[0] % 50)),
    "classes second": loss(lambda z, y: F.cross_entropy(z.transpose(1, 2), y)),
    "z-loss": loss(lambda z, y: smoothed(z, y) + z.logsumexp(-1).square().mean()),
}


@pytest.mark.parametrize("change", REFUSED.values(), ids=REFUSED)
def test_refused(change):
    early, late = tiny(), patch(tiny())
    change(early)
    change(late)
    message = r"patch: LlamaForCausalLM needs its logits: .*keep_logits=True"
    with pytest.raises(ValueError, match=message):
        patch(early)
    with pytest.raises(ValueError, match=message):
        late(**batch())
    expected = early(**batch()).loss
    assert_close(patch(early, keep_logits=True)(**batch()).loss, expected)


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
        with pytest.raises(ValueError, match=f"a causal language model, got {kind.__name__}"):
            patch(kind(config))
