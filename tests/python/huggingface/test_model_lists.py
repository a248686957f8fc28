"""Patches a tiny model of each class in Transformers' lists, and takes a step with it.

docs/transformers.md has the counts. `pytest -s` prints them, with the models that are not fused.
"""

import collections
import copy
import warnings

import pytest
import torch
import transformers
from differences import PAGE
from patched_steps import step
from transformers.models.auto import modeling_auto

from oarlock.transformers import patch

LISTS = {
    "Causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "Masked": modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    "Text to text": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    "Speech to text": modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    "Vision-language": modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}
OUTCOMES = ("fused", "computes its logits", "refused", "no tiny model")
COUNTED_ON = "5.27.1"

CLASSES, WIDTH = 211, 64
MOST_PARAMETERS = 20e6
# The most that a setting may be, by its name.
LIMITS = {
    name: limit
    for limit, names in {
        CLASSES: "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size "
        "vocab_size_per_layer_input",
        WIDTH: "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim "
        "word_embed_proj_dim attention_hidden_size out_hidden_size projection_dim "
        "cross_attention_hidden_size lru_width",
        48: "intermediate_size moe_intermediate_size shared_expert_intermediate_size "
        "shared_intermediate_size ffn_dim ffn_hidden_size d_ff dff d_inner n_inner hidden_dim "
        "encoder_ffn_dim decoder_ffn_dim mlp_dim expert_ffn_hidden_size",
        32: "head_dim d_kv d_head kv_channels rotary_dim kv_lora_rank q_lora_rank "
        "mamba_chunk_size chunk_size",
        4: "num_experts num_local_experts n_routed_experts moe_num_experts",
        2: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
        "num_encoder_layers num_decoder_layers depth num_attention_heads num_key_value_heads "
        "num_heads n_head n_heads encoder_attention_heads decoder_attention_heads "
        "num_encoder_attention_heads num_decoder_attention_heads num_experts_per_tok moe_topk "
        "moe_k",
        1: "n_group topk_group first_k_dense_replace",
        0: "num_kv_shared_layers",
    }.items()
    for name in names.split()
}


def shrink(config):
    layers = getattr(config, "num_hidden_layers", None)
    settings = vars(config)
    for name, value in settings.items():
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value)
        elif type(value) is int and name in LIMITS:
            settings[name] = min(value, LIMITS[name])
        elif value is None and name in ("head_dim", "num_key_value_heads", "num_experts_per_tok"):
            settings[name] = LIMITS[name]
        elif name == "rope_parameters" and "rope_type" in (value or {}):
            value["mrope_section"] = [4, 6, 6]  # time, height and width share half of a head
        elif type(value) is int and name.endswith("token_id") and value >= CLASSES:
            settings[name] = 0 if name == "pad_token_id" else 1
        elif isinstance(value, list) and len(value) == layers and "layer" in name:
            settings[name] = [value[0], value[-1]]  # often one layer of each type
    if "qk_rope_head_dim" in settings:  # latent attention has its own rule for this size
        settings["head_dim"] = config.qk_rope_head_dim
    if config.is_encoder_decoder:
        for name in ("pad_token_id", "decoder_start_token_id"):
            settings[name] = settings.get(name) or 0
    return config


def tiny_step(family, name):
    """A stock model and a batch on which it trains. Raises if the sizes above do not suit it."""
    kind, config = getattr(transformers, name), shrink(transformers.AutoConfig.for_model(family))
    with torch.device("meta"):
        if sum(p.numel() for p in kind(copy.deepcopy(config)).parameters()) > MOST_PARAMETERS:
            raise MemoryError
    model = kind(config).eval()
    tokens, labels = torch.randint(3, 90, (2, 2, 12))
    labels[0, -3:] = -100
    inputs = {"input_ids": tokens}
    if config.is_encoder_decoder and model.main_input_name != "input_ids":
        states = transformers.modeling_outputs.BaseModelOutput(torch.randn(2, 12, WIDTH))
        inputs = {"encoder_outputs": states}
    inputs |= {"labels": labels, "use_cache": False}
    output, gradients = step(model, inputs)
    if not output.loss.isfinite():
        raise ArithmeticError
    return model, inputs, output.loss, {k: g.clone() for k, g in gradients.items() if g is not None}


def outcome(family, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model, inputs, loss, wanted = tiny_step(family, name)
        except Exception:
            return "no tiny model"
        try:
            patch(model)
        except ValueError as error:
            return "refused" if "has a language-model head" in str(error) else f"WRONG: {error}"
        try:
            output, got = step(model, inputs)
            largest = torch.cat([g.flatten() for g in wanted.values()]).abs().max().item()
            torch.testing.assert_close(output.loss, loss, rtol=1e-5, atol=0)
            got = {key: gradient for key, gradient in got.items() if gradient is not None}
            torch.testing.assert_close(got, wanted, rtol=0, atol=1e-4 * largest)
        except Exception as error:
            return f"WRONG: {error}"
    warned = any(str(warning.message).startswith("patch: ") for warning in caught)
    return "computes its logits" if warned else "fused"


@pytest.mark.full
@pytest.mark.parametrize("title", LISTS)
def test_no_model_gets_another_loss_or_gradient(title, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # some models download
    names = collections.defaultdict(list)
    for name, family in {name: family for family, name in LISTS[title].items()}.items():
        torch.manual_seed(0)
        names[outcome(family, name)].append(name)
    counts = [len(names[each]) for each in OUTCOMES]
    row = "| " + " | ".join(map(str, [title, *counts])) + " |"
    print(row, *(f"{each}: {' '.join(names[each])}" for each in OUTCOMES[1:]), sep="\n")
    assert {key: value for key, value in names.items() if key not in OUTCOMES} == {}
    assert names["fused"]
    if transformers.__version__ == COUNTED_ON:
        assert row in PAGE.with_name("transformers.md").read_text()
