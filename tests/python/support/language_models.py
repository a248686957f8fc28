"""Real models, and tiny random ones of other families."""

import functools

import huggingface_hub as hub
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

REAL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
FILES_IF_ANY = ["generation_config.json", "preprocessor_config.json"]
VOCABULARY = 101

_SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_LLAMA = _SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 16}
FAMILIES = {
    "gpt2": _SIZES,  # tied weights
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma2": _LLAMA | {"final_logit_softcapping": 2.0},
    "cohere": _LLAMA | {"logit_scale": 0.25},
    "granite": _LLAMA | {"logits_scaling": 3.0},
    "phi": _LLAMA,  # a bias
    "mixtral": _LLAMA | {"output_router_logits": True, "router_aux_loss_coef": 0.5},
}


def tiny(family="llama", **settings):
    """Its weights are large enough for a wrong scale, cap or bias to show."""
    settings = FAMILIES.get(family, _SIZES) | settings
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **tokens, **settings))
    for parameter in model.get_output_embeddings().parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model.eval()


@functools.cache
def _download(model):
    try:
        if not all(isinstance(hub.try_to_load_from_cache(model, name), str) for name in FILES):
            hub.get_hf_file_metadata(hub.hf_hub_url(model, FILES[0]), timeout=10)  # fails quickly
            return hub.snapshot_download(model, allow_patterns=[*FILES, *FILES_IF_ANY])
        return hub.snapshot_download(model, allow_patterns=FILES, local_files_only=True)
    except Exception as error:
        return error


def real_folder(model=REAL):
    if isinstance(folder := _download(model), Exception):
        pytest.skip(f"cannot download {model}: {folder}")
    return folder
