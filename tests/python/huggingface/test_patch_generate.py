"""`patch(model, generate=True)`, and the prepared head on real hidden states."""

import copy
import functools
import gc
import threading
import weakref

import pytest
import torch
import transformers
from language_models import FAMILIES, real_folder, tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

import oarlock.torch as O
from oarlock.transformers import _heads, patch, unpatch

PROMPT = torch.tensor([[5, 9, 33, 7], [0, 0, 12, 80]])
TEXT = (
    "The old man walked down to the harbour every morning, and looked at the boats for an hour. "
    "His daughter moved to the city in 1998. 'Why don't you come and live with us?' she asked.\n\n"
    "def mean(values):\n    return sum(values) / len(values)\n"
)


def generate(model, prompt=PROMPT, seed=0, **options):
    torch.manual_seed(seed)
    options = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0} | options
    return model.generate(prompt, attention_mask=prompt != 0, **options)


def stats_of(model):
    head = _heads._HEADS.get(model.get_output_embeddings())
    return head and head.prepared.stats


def wide(family="llama"):
    """With enough classes for a screen to be worth using."""
    model = tiny(family)
    model.resize_token_embeddings(4000, mean_resizing=False)
    for parameter in model.get_output_embeddings().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_search_is_stock(family):
    model = wide(family)
    model.config.output_router_logits = False
    options = {"repetition_penalty": 1.3, "min_new_tokens": 12}
    expected = generate(model, **options)
    assert torch.equal(generate(patch(model, generate=True), **options), expected)
    assert stats_of(model).tokens == 24


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 0},
        {"top_k": 5, "temperature": 0.7},
        {"top_k": 20, "top_p": 0.6, "repetition_penalty": 1.5},
        {"top_k": 0, "min_p": 0.1, "repetition_penalty": 0.5},
        {"top_k": 0, "repetition_penalty": 3.0, "min_new_tokens": 12},
        {"top_k": 0, "top_p": 0.9},
    ],
)
def test_draws_are_those_of_sample_on_the_stock_logits(options):
    model = wide()
    filters = {name: options[name] for name in ("temperature", "top_p", "min_p") if name in options}

    def draw(_, scores):
        tokens = O.sample(scores, top_k=options["top_k"] or None, **filters)
        return torch.nn.functional.one_hot(tokens, scores.shape[-1]).float()

    others = {k: v for k, v in options.items() if k not in (*filters, "top_k")}
    expected = generate(model, logits_processor=[draw], **others)
    patch(model, generate=True)
    assert torch.equal(generate(model, do_sample=True, **options), expected)
    assert stats_of(model).screened_tokens == (0 if options.get("top_p") == 0.9 else 24)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"do_sample": True, "num_beams": 2},
        {"do_sample": True, "no_repeat_ngram_size": 2},
        {"do_sample": True, "typical_p": 0.5},
        {"do_sample": True, "logits_processor": [lambda _, scores: scores.flip(-1)]},
        {"do_sample": True, "output_scores": True},
        {"do_sample": True, "output_logits": True},
        {"prompt_lookup_num_tokens": 2},
    ],
)
def test_whatever_needs_all_logits_is_stock(options):
    model, options = wide(), options | {"return_dict_in_generate": True}
    expected = generate(model, PROMPT[:1], **options)
    found = generate(patch(model, generate=True), PROMPT[:1], **options)
    for name in ("sequences", "scores", "logits"):
        torch.testing.assert_close(found.get(name), expected.get(name), rtol=0, atol=0)
    assert stats_of(model) is None


def scale_in_place(module, arguments, output):
    output.logits.mul_(2)


def flip_in_place(module, arguments, output):
    output.logits[..., :2000].neg_()


@pytest.mark.parametrize(
    "meddle",
    [
        lambda model: model.lm_head.register_forward_hook(lambda *call: -call[2]),
        lambda model: model.lm_head.register_forward_pre_hook(lambda _, given: -given[0]),
        lambda model: model.register_forward_hook(flip_in_place),
        lambda model: model.register_forward_hook(scale_in_place),
        lambda model: torch.nn.utils.parametrizations.weight_norm(model.lm_head),
    ],
)
def test_code_that_reads_the_logits_gets_the_real_ones(meddle):
    model = wide()
    meddle(model)
    expected = generate(model)
    assert torch.equal(generate(patch(model, generate=True)), expected)


def with_steps_after_the_head(model, steps):
    """As a model's own `forward` may have them."""

    class Model(type(model)):
        @functools.wraps(type(model).forward)
        def forward(self, *arguments, **options):
            output = super().forward(*arguments, **options)
            output.logits = steps(output.logits)
            return output

    Model.__module__ = type(model).__module__
    model.__class__ = Model
    return model


def flip_through_a_view(logits):
    logits[..., :2000].neg_()
    return logits


def scale_after_a_view(logits):
    view = logits[:, -1:]
    logits /= 0.01
    return view.clamp(max=400)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "steps", [flip_through_a_view, scale_after_a_view, lambda z: z + z.flip(-1), lambda z: z * -1]
)
def test_steps_that_are_no_formula_get_the_real_logits(steps, autocast):
    model = with_steps_after_the_head(wide(), steps)
    with torch.autocast("cpu", enabled=autocast):
        expected = generate(model)
        assert torch.equal(generate(patch(model, keep_logits=True, generate=True)), expected)
    assert stats_of(model) is None


def test_a_model_that_edits_its_logits_after_its_loss_can_be_patched():
    model = with_steps_after_the_head(wide(), flip_through_a_view)
    expected = generate(model)
    assert torch.equal(generate(patch(model, generate=True)), expected)


def test_a_bias_that_differs_at_each_step_is_prepared_once():
    model = with_steps_after_the_head(wide(), lambda logits: logits + torch.randn(4000))
    expected = generate(model)
    assert torch.equal(generate(patch(model, keep_logits=True, generate=True)), expected)
    first = _heads._HEADS[model.lm_head]._formula.bias
    torch.manual_seed(0)
    assert torch.equal(first, torch.randn(4000))


def test_a_weight_that_is_there_only_during_the_model_s_forward():
    model = wide()
    expected, weight = generate(model), model.lm_head.weight
    patch(model, generate=True)
    stored = weight.data
    model.register_forward_pre_hook(lambda *_: setattr(weight, "data", stored))
    model.register_forward_hook(lambda *_: setattr(weight, "data", torch.zeros_like(stored)))
    assert torch.equal(generate(model), expected)


def test_a_weight_that_changes_between_calls():
    model = patch(wide(), generate=True)
    generate(model)
    model.lm_head.weight.data[[77, 78], 5] = torch.tensor([1e3, -1e3])
    found = generate(model)
    assert torch.equal(found, generate(unpatch(model)))
    assert stats_of(model) is None


def test_it_calibrates_and_leaves_nothing_behind():
    model = patch(wide(), generate=True)
    found = generate(model, max_new_tokens=20, min_new_tokens=20)
    assert _heads._HEADS[model.lm_head].prepared._arrays[2].shape == (32, 32)
    assert not model.lm_head._forward_pre_hooks
    assert type(model(PROMPT).logits) is torch.Tensor
    assert torch.equal(generate(copy.deepcopy(model), max_new_tokens=20, min_new_tokens=20), found)
    weight = weakref.ref(model.lm_head.weight)
    del model
    gc.collect()
    assert weight() is None


def test_without_the_option_generate_is_stock():
    model = wide()
    expected = generate(model, do_sample=True)
    assert torch.equal(generate(patch(model), do_sample=True), expected)


def test_threads_and_a_streamer():
    model = wide()
    expected = generate(model, PROMPT[:1])
    patch(model, generate=True)
    streamed = [[] for _ in range(3)]

    class Streamer(transformers.generation.BaseStreamer):
        def __init__(self, tokens):
            self.put, self.end = lambda new: tokens.extend(new.flatten().tolist()), lambda: None

    threads = [
        threading.Thread(
            target=generate, args=(model, PROMPT[:1]), kwargs={"streamer": Streamer(s)}
        )
        for s in streamed
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert streamed == expected.tolist() * 3


def test_bfloat16_follows_the_float32_head():
    model = wide().bfloat16()
    exact = copy.deepcopy(model)
    exact.lm_head.register_forward_hook(
        lambda head, given, _: given[0].float() @ head.weight.float().T
    )
    assert torch.equal(generate(patch(model, generate=True)), generate(exact))
    assert stats_of(model).screened_tokens == 24


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_encoder_decoder_models(family):
    sizes = {"d_model": 32, "vocab_size": 4000, "decoder_start_token_id": 0, "num_layers": 1}
    sizes |= {"encoder_layers": 1, "decoder_layers": 1, "forced_eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    if family == "bart":
        model.final_logits_bias.normal_(std=0.1)
    expected = generate(model, repetition_penalty=5.0)
    assert torch.equal(generate(patch(model, generate=True), repetition_penalty=5.0), expected)
    assert stats_of(model).screened_tokens > 0


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_hidden_states(name):
    folder = real_folder(name)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        states = model.base_model(tokens).last_hidden_state[0]
    for dtype, calibration in ((torch.float32, None), (torch.bfloat16, states[:16])):
        weight, hidden = model.lm_head.weight.to(dtype), states.to(dtype)
        head = O.PreparedHead(weight, calibration=calibration)
        logits = head.logits(hidden)
        torch.testing.assert_close(logits, hidden.float() @ weight.float().T, rtol=1e-5, atol=1e-4)
        for step in range(1, len(hidden)):
            state, row = hidden[step], logits[step]
            assert all(map(torch.equal, head.top_k(state, 50), O.top_k(row, 50)))
            assert head.sample(state, seed=step) == O.sample(row, seed=step)
        stats = head.stats
        assert stats.screened_tokens == 2 * (len(hidden) - 1)
        assert stats.rescored_rows < 0.02 * len(weight) * stats.screened_tokens

    options = {"max_new_tokens": 6, "repetition_penalty": 1.2}
    expected = generate(model, tokens[:, :9], **options)
    assert torch.equal(generate(patch(model, generate=True), tokens[:, :9], **options), expected)
    assert stats_of(model).screened_tokens == 6
