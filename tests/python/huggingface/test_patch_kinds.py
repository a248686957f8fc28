"""`patch` on encoder-decoder, masked and vision-language models."""

import pytest
import torch
import transformers
from language_models import FAMILIES, VOCABULARY, real_folder
from patched_steps import Shapes, assert_same_step, batch, lora, pair, step
from torch.testing import assert_close

import oarlock.torch
from oarlock.transformers import patch

pytestmark = pytest.mark.filterwarnings("error:patch")  # the warning that logits are computed

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TWO_STACKS = {"d_model": 32, "decoder_start_token_id": 1} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}


def t5():
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(**TOKENS, **sizes, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config), batch()


def bart():
    config = transformers.BartConfig(**TOKENS, **TWO_STACKS, init_std=0.3)
    model = transformers.BartForConditionalGeneration(config)
    model.final_logits_bias.normal_()
    return model, batch()


def whisper():
    sound = {"num_mel_bins": 4, "max_source_positions": 10, "begin_suppress_tokens": None}
    config = transformers.WhisperConfig(**TOKENS, **TWO_STACKS, **sound, init_std=0.3)
    inputs = {"input_features": torch.randn(3, 4, 20), "labels": batch()["labels"]}
    return transformers.WhisperForConditionalGeneration(config), inputs


def masked(family):
    config = transformers.AutoConfig.for_model(family, **TOKENS, **LAYERS, initializer_range=0.3)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    torch.nn.init.normal_(model.get_output_embeddings().bias)
    inputs = batch()
    inputs["labels"][:, ::2] = -100
    return model, inputs


def llava():
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**LAYERS, image_size=8, patch_size=4),
        text_config=transformers.LlamaConfig(**TOKENS, **FAMILIES["llama"], initializer_range=0.3),
        image_token_index=2,
        vision_feature_layer=-1,
    )
    inputs = batch() | {"pixel_values": torch.randn(3, 3, 8, 8)}
    inputs["input_ids"][:, :4], inputs["labels"][:, :4] = 2, -100  # a token for each patch
    model = transformers.LlavaForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("vision_tower" not in name)
    return model, inputs


ENCODER_DECODERS = {"t5": t5, "bart": bart, "whisper": whisper}
KINDS = ENCODER_DECODERS | {
    "bert": lambda: masked("bert"),
    "roberta": lambda: masked("roberta"),
    "llava": llava,
}


def without_labels(inputs):
    return {name: value for name, value in inputs.items() if name != "labels"}


def assert_same_texts(models, inputs, **options):
    got, expected = (m.eval().generate(**without_labels(inputs), **options) for m in models)
    assert torch.equal(got, expected)
    return got


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_an_evaluation_and_generation(kind):
    model, inputs = KINDS[kind]()
    patched, stock = pair(model.train())
    assert_same_step(patched, stock, inputs)
    for each, expected in ((patched, False), (stock, True)):
        with Shapes() as shapes:
            step(each, inputs)
        assert shapes.has_logits(3, 12, VOCABULARY) == expected
    with torch.no_grad():
        got, expected = (each.eval()(**inputs) for each in (patched, stock))
    assert_close((got.loss, got.logits), (expected.loss, expected.logits))
    if stock.can_generate():
        assert_same_texts((patched, stock), inputs, max_new_tokens=4, num_beams=2)


@pytest.mark.parametrize("kind", ENCODER_DECODERS)
def test_seq2seq_trainer(tmp_path, kind):
    model, inputs = KINDS[kind]()
    data = [{name: value[row] for name, value in inputs.items()} for row in range(3)]
    settings = transformers.Seq2SeqTrainingArguments(
        str(tmp_path),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        max_steps=2,
        optim="sgd",
        learning_rate=0.1,
        predict_with_generate=True,
        generation_max_length=5,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    results, held = [], []
    for each in pair(model):
        trainer = transformers.Seq2SeqTrainer(each, settings, train_dataset=data)
        with Shapes() as shapes:
            loss, predicted = trainer.train().training_loss, trainer.predict(data)
        results.append((loss, predicted.metrics["test_loss"], predicted.predictions))
        held.append([shapes.has_logits(rows, 12, VOCABULARY) for rows in (1, 3)])
    assert_close(*results, rtol=1e-5, atol=0)
    assert held == [[False, False], [True, True]]


def test_lora_on_an_encoder_decoder():
    model, inputs = t5()
    assert_same_step(*pair(lora(model, "q", "v", task_type="SEQ_2_SEQ_LM")), inputs)


@pytest.mark.parametrize("kind", KINDS)
def test_the_check_reaches_the_head(monkeypatch, kind):
    right = oarlock.torch.linear_cross_entropy
    monkeypatch.setattr(oarlock.torch, "linear_cross_entropy", lambda *x, **y: 2 * right(*x, **y))
    with pytest.raises(ValueError, match="expected the stock model's loss"):
        patch(KINDS[kind]()[0])


@pytest.mark.full
def test_the_real_t5():
    folder = real_folder("google-t5/t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = "translate English to German: The house is wonderful."
    inputs = dict(tokenizer(text, text_target="Das Haus ist sehr schön.", return_tensors="pt"))
    models = pair(transformers.AutoModelForSeq2SeqLM.from_pretrained(folder))
    assert_same_step(*models, inputs, tolerance=1e-3)
    (answer,) = assert_same_texts(models, inputs, max_new_tokens=8)
    assert tokenizer.decode(answer, skip_special_tokens=True) == "Das Haus ist wunderbar."


@pytest.mark.full
def test_the_real_whisper():
    folder = real_folder("openai/whisper-tiny")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    tone = torch.sin(0.2 * torch.arange(16000)).numpy()
    inputs = dict(processor(tone, sampling_rate=16000, text="A long beep.", return_tensors="pt"))
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    model.freeze_encoder()
    models = pair(model)
    assert_same_step(*models, inputs, tolerance=1e-3)
    assert_same_texts(models, inputs, max_new_tokens=4, language="en")
