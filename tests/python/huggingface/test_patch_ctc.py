"""`patch` on the models that train with CTC."""

import copy
import io
import shutil
import subprocess
import wave

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock.transformers import patch, unpatch

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
CONVOLUTIONS = {"conv_dim": [8], "conv_stride": [4], "conv_kernel": [8]}
CONVOLUTIONS |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}


def tiny(kind="Wav2Vec2", **options):
    """Return a model and a batch in which one sequence is shorter than the other."""
    if kind == "Parakeet":
        encoder = SIZES | {"num_mel_bins": 8, "subsampling_conv_channels": 4}
        config = transformers.ParakeetCTCConfig(
            vocab_size=6, pad_token_id=5, encoder_config=encoder, **options
        )
        batch, padding = {"input_features": torch.randn(2, 80, 8)}, 5
    else:
        config = getattr(transformers, f"{kind}Config")(
            vocab_size=6, **SIZES, **CONVOLUTIONS, **options
        )
        batch, padding = {"input_values": torch.randn(2, 80)}, -100
    batch["attention_mask"] = (torch.arange(80) < torch.tensor([[80], [50]])).long()
    batch["labels"] = torch.tensor([[1, 1, 2, 4], [3, 2, padding, padding]])
    return getattr(transformers, f"{kind}ForCTC")(config).eval(), batch


def step(model, batch):
    output = model(**batch)
    parameters = [p for p in model.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(output.loss, parameters, materialize_grads=True)
    return output.loss, output.logits, gradients


@pytest.mark.parametrize(
    ("kind", "reduction"), [("Wav2Vec2", "sum"), ("Hubert", "mean"), ("Parakeet", "mean")]
)
def test_a_patched_model_gives_the_stock_results(kind, reduction):
    model, batch = tiny(kind, ctc_loss_reduction=reduction)
    expected = step(model, batch)
    for patched in (patch(model), copy.deepcopy(model)):
        results = step(patched, batch)
        assert "OarlockCtcLossWithLogits" in results[0].grad_fn.name()
        assert_close(results, expected, rtol=1e-4, atol=1e-4)
    with torch.inference_mode():
        assert_close(model(**batch).loss, expected[0])
    assert model(**batch | {"labels": None}).loss is None
    assert "Oarlock" not in unpatch(model)(**batch).loss.grad_fn.name()


def test_zero_infinity_autocast_and_checkpointing():
    model, batch = tiny(ctc_zero_infinity=True, mask_time_prob=0.0, layerdrop=0.0)
    batch["attention_mask"][1, 8:] = 0  # one frame for two labels
    model.train().gradient_checkpointing_enable()
    results = []
    for prepare in (unpatch, patch):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            results.append(step(prepare(model), batch))
    assert_close(results[1][0], results[0][0])
    assert_close(results[1][2], results[0][2], rtol=0.05, atol=0.05)


@pytest.mark.parametrize("edit", [lambda x: x.mul_(2), lambda x: x[1:], lambda x: x + 1])
def test_log_probabilities_that_a_subclass_edits_are_used_as_they_are(edit):
    class EditingForCTC(transformers.Wav2Vec2ForCTC):
        def forward(self, logits, labels=None):
            log_probs = edit(F.log_softmax(logits, dim=-1).transpose(0, 1))
            return F.ctc_loss(log_probs, labels, [5, 5], [2, 2])

    model, x, labels = (
        EditingForCTC(tiny()[0].config),
        torch.randn(2, 6, 3),
        torch.ones(2, 2).long(),
    )
    expected = model(x, labels)
    assert_close(patch(model)(x, labels), expected)


@pytest.mark.parametrize("option", [{"generate": True}, {"gradient_sampling": 0.01}])
def test_the_options_of_a_language_model_are_refused(option):
    with pytest.raises(ValueError, match=f"^patch: {next(iter(option))}: expected .* CTC model"):
        patch(tiny()[0], **option)


@pytest.mark.full
def test_a_compiled_model():
    model, batch = tiny()
    expected = step(model, batch)
    results = step(torch.compile(patch(model), backend="aot_eager"), batch)
    assert_close(results, expected, rtol=1e-4, atol=1e-4)


def spoken(text):
    """Return the samples at 16 kHz."""
    data = subprocess.check_output(["espeak-ng", "--stdout", "-s", "140", text])
    with wave.open(io.BytesIO(data)) as sound:
        samples = np.frombuffer(sound.readframes(len(data)), "<i2")
        return np.fft.irfft(np.fft.rfft(samples), len(samples) * 16000 // sound.getframerate())


@pytest.mark.full
@pytest.mark.skipif(shutil.which("espeak-ng") is None, reason="needs espeak-ng")
def test_wav2vec2_on_speech():
    name = "facebook/wav2vec2-base-960h"
    processor = transformers.Wav2Vec2Processor.from_pretrained(name)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name, ctc_loss_reduction="none").eval()
    model.wav2vec2.requires_grad_(False)
    texts = ["THE LITTLE BOAT WILL CROSS THE RIVER IN THE MORNING", "GOOD NIGHT TO ALL OF YOU"]
    audio = processor([*map(spoken, texts)], sampling_rate=16000, padding=True, return_tensors="pt")
    tokens = processor.tokenizer(texts, padding=True, return_tensors="pt")
    labels, counts = tokens.input_ids, tokens.attention_mask.sum(1)
    output = patch(model)(audio.input_values, labels=labels.masked_fill(labels == 0, -100))
    (gradient,) = torch.autograd.grad(output.loss.sum(), output.logits)

    def stock(dtype):
        x = output.logits.detach().to(dtype).requires_grad_()
        log_probs = x.log_softmax(-1).transpose(0, 1)
        loss = F.ctc_loss(log_probs, labels, [x.shape[1]] * 2, counts.tolist(), reduction="none")
        return loss, torch.autograd.grad(loss.sum(), x)[0]

    exact, exact_gradient = stock(torch.float64)
    assert_close(output.loss.double(), exact, rtol=2e-7, atol=0)
    errors = [(g - exact_gradient).abs().max() for g in (gradient, stock(torch.float32)[1])]
    assert errors[0] < min(1e-7, errors[1])
    # The model hears the words: each recording is far likelier to be its own text than the other.
    frames = output.logits.transpose(0, 1)
    swapped = ot.ctc_loss_with_logits(
        frames, labels.flip(0), [len(frames)] * 2, counts.flip(0), reduction="none"
    )
    assert (swapped > 3 * output.loss).all()
