"""With a patched model, TRL's trainers use our head and log what they would have logged."""

import copy

import peft
import pytest
import torch
from trl_runs import heads, load, logs, saved, trainer

from oarlock.transformers import patch

pytest.importorskip("trl")
pytestmark = pytest.mark.filterwarnings("error:patch")

KINDS = ["SFT", "DPO", "KTO", "GRPO", "RLOO", "Distillation"]
# DPO adds up the loss types that it is given, so one run covers these.
DPO_LOSSES = "sigmoid hinge ipo nca_pair robust bco_pair sppo_hard apo_zero apo_down discopop sft"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    # A soft cap, two ways to scale, a bias, and an auxiliary loss.
    families = ["llama", "gemma2", "cohere", "granite", "phi", "mixtral"]
    folders = {family: saved(tmp_path_factory.mktemp(family), family) for family in families}
    wide = {"hidden_size": 48, "final_logit_softcapping": 3.0}
    return folders | {"teacher": saved(tmp_path_factory.mktemp("teacher"), "gemma2", 1, **wide)}


@pytest.fixture
def compare(folders, tmp_path):
    def compare(kind, family, settings=None, dtype=torch.float32, tolerance=1e-4, **arguments):
        if kind == "Distillation":
            arguments.setdefault("teacher_model", folders["teacher"])
        results, calls = [], []
        for prepare in (patch, lambda model: model):
            model = prepare(load(folders[family], dtype))
            torch.manual_seed(0)  # for the adapters
            with heads() as called:
                made = trainer(kind, model, tmp_path, settings, **copy.deepcopy(arguments))
                results.append(logs(made))
            calls.append(called)
        ours, stock = results
        assert calls == [{"ours": calls[1]["TRL"]}, {"TRL": calls[0]["ours"]}]
        assert min(stock["0: grad_norm"], stock["1: grad_norm"]) > 1e-3
        assert ours == pytest.approx(stock, rel=tolerance, abs=tolerance / 10, nan_ok=True)

    return compare


@pytest.mark.parametrize(
    ("kind", "family"),
    list(zip(KINDS, ["mixtral", "cohere", "phi", "gemma2", "granite", "phi"], strict=True)),
)
def test_each_trainer(compare, kind, family):
    compare(kind, family)


@pytest.mark.parametrize("kind", KINDS)
def test_lora_with_a_trained_copy_of_the_head(compare, kind):
    config = peft.LoraConfig(
        target_modules=["v_proj"], modules_to_save=["lm_head"], task_type="CAUSAL_LM"
    )
    compare(kind, "llama", {"eval_strategy": "no"}, peft_config=config)


SETTINGS = {
    "packing": ("SFT", {"packing": True, "max_length": 16, "loss_type": "dft"}),
    "weighting": ("DPO", {"use_weighting": True, "loss_type": DPO_LOSSES.split()}),
    "precomputed": ("KTO", {"precompute_ref_log_probs": True}),
    "entropy bonus": ("GRPO", {"entropy_coef": 0.1, "cast_lm_head_to_fp32": True}),
    "forward KL": ("Distillation", {"beta": 0.0}),
    "Jensen-Shannon": ("Distillation", {"beta": 0.3}),
}


@pytest.mark.parametrize(("kind", "settings"), SETTINGS.values(), ids=SETTINGS)
def test_settings(compare, kind, settings):
    compare(kind, "gemma2", settings | {"eval_strategy": "no"})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["autocast", "weights"])
@pytest.mark.parametrize("kind", ["SFT", "DPO", "GRPO", "Distillation"])
def test_bfloat16(compare, kind, dtype):
    """TRL rounds its logits. With no update, that cannot change which tokens are sampled."""
    settings = {"bf16": True, "learning_rate": 0.0, "eval_strategy": "no"}
    compare(kind, "granite", settings, dtype, tolerance=2e-2)


@pytest.mark.parametrize("precomputed", [False, True])
def test_a_reference_model_that_the_user_loaded(compare, folders, precomputed):
    settings = {"precompute_ref_log_probs": precomputed, "ld_alpha": 0.5, "eval_strategy": "no"}
    compare("DPO", "llama", settings, ref_model=load(folders["phi"]))


def test_lora_on_the_head_is_refused_as_without_the_patch(folders, tmp_path):
    """TRL hands its head the base weight, so the adapter would be left out."""
    config = peft.LoraConfig(target_modules=["lm_head"])
    with pytest.raises(ValueError, match="PEFT adapter to `lm_head` is not supported"):
        trainer("SFT", patch(load(folders["llama"])), tmp_path, peft_config=config)
