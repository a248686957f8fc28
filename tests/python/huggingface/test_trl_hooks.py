"""When TRL's head is ours and when it is not, and what each of the two gives for one call."""

import copy
import gc
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import trl_runs
from language_models import VOCABULARY, tiny
from patched_steps import assert_same_step, batch, lora
from torch.testing import assert_close
from trl_runs import heads, load, saved, trainer

from oarlock.transformers import _trl, _trl_head, patch, unpatch

trl = pytest.importorskip("trl")
from trl.trainer import distillation_trainer, utils  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:patch")

OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


@pytest.fixture(autouse=True)
def stock_trl():
    """Each test starts as a new process would."""
    for model in [*_trl._models, tiny()]:
        _trl.disconnect(model)
    _trl._warn_once.cache_clear()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), "llama")


def whose_head(made):
    with heads() as calls:
        made.evaluate()
    return set(calls)


def with_trls_forward(model):
    utils.add_fused_lm_head(model, temperature=0.5, outputs=OUTPUTS)
    return model


def test_the_tested_version_is_the_installed_one():
    constraints = Path(__file__).parents[3] / "scripts" / "constraints.txt"
    assert f"\ntrl=={_trl.TESTED_VERSION}." in constraints.read_text()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("kind", ["DPO", "Distillation"])
def test_patch_and_unpatch_after_the_trainer_is_made(folder, tmp_path, kind, bf16):
    others = {"teacher_model": folder} if kind == "Distillation" else {}
    made = trainer(kind, folder, tmp_path, {"bf16": bf16}, **others)
    owners = (utils, distillation_trainer, type(made))
    before = [dict(vars(owner)) for owner in owners]
    assert whose_head(made) == {"TRL"}
    for _ in range(2):
        patch(made.model)
        assert whose_head(made) == {"ours"}
        unpatch(made.model)
        assert whose_head(made) == {"TRL"}
        for owner, members in zip(owners, before, strict=True):
            assert all(vars(owner)[name] is value for name, value in members.items())


def test_other_models_stay_stock(folder, tmp_path):
    reference = load(folder)
    models = [patch(load(folder)), lora(patch(load(folder)), "q_proj"), load(folder)]
    made = [trainer("DPO", model, tmp_path, ref_model=reference) for model in models]
    assert [whose_head(each) for each in made] == [{"ours"}, {"ours"}, {"TRL"}]
    unpatch(models[0])
    assert [whose_head(each) for each in made] == [{"TRL"}, {"ours"}, {"TRL"}]


def test_a_reward_functions_model_stays_stock(folder, tmp_path):
    judge = with_trls_forward(tiny())

    def reward(**columns):
        judge(**batch(), fused_lm_head=True)
        return trl_runs.reward(**columns)

    made = trainer("GRPO", patch(load(folder)), tmp_path, reward_funcs=reward)
    assert whose_head(made) == {"ours", "TRL"}


def test_a_copy_outlives_the_patched_model(folder, tmp_path):
    model = patch(load(folder))
    twin = copy.deepcopy(model)
    del model
    gc.collect(0)
    assert whose_head(trainer("SFT", twin, tmp_path)) == {"ours"}


def test_a_copy_keeps_our_head_when_the_original_is_unpatched():
    model = with_trls_forward(patch(tiny()))
    twin = copy.deepcopy(model)
    unpatch(model)
    with heads() as calls:
        twin(**batch(), fused_lm_head=True)
    assert set(calls) == {"ours"}


def test_a_score_outside_the_support_is_finite_as_trls_is():
    inputs = sampled_from()
    inputs["score_ids"] = (inputs["support_ids"][..., :2] + 20) % VOCABULARY
    model = with_trls_forward(patch(tiny()))
    output = model(**batch() | inputs, fused_lm_head=True)
    (0 * output["score_log_probs"]).sum().backward()
    assert output["score_log_probs"].isfinite().all()
    assert model.lm_head.weight.grad.isfinite().all()


def test_an_ordinary_step_is_still_fused():
    stock = tiny()
    assert_same_step(with_trls_forward(patch(copy.deepcopy(stock))), stock)


@pytest.mark.full
def test_trl_is_imported_after_the_patch(folder, tmp_path):
    program = """
import sys
from trl_runs import heads, load, trainer
from oarlock.transformers import patch
folder, output = sys.argv[1:]
models = [patch(load(folder)) for _ in range(2)]
assert "trl" not in sys.modules
with heads() as calls:
    trainer("Distillation", models[0], output, teacher_model=folder).train()
    trainer("DPO", models[1], output, {"precompute_ref_log_probs": True}).train()
assert set(calls) == {"ours"}, calls
"""
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program, folder, tmp_path], check=True, env=env)


def test_trl_is_not_there_at_the_patch(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as hidden:
        for name in [name for name in sys.modules if name.partition(".")[0] == "trl"]:
            hidden.delitem(sys.modules, name)
        model = patch(load(folder))
        assert "trl" not in sys.modules
    assert whose_head(trainer("Distillation", model, tmp_path, teacher_model=folder)) == {"ours"}


def takes_one_more(*arguments, more=None):
    raise AssertionError


UNFIT = {
    "expected TRL 1.20, got 1.200.0": lambda m: m.setattr(
        sys.modules["trl"], "__version__", "1.200.0"
    ),
    "compute_ref_log_probs is not": lambda m: m.delattr(trl.DPOTrainer, "compute_ref_log_probs"),
    "_chunked_divergence_loss is not": lambda m: m.setattr(
        distillation_trainer, "_chunked_divergence_loss", takes_one_more
    ),
}


@pytest.mark.parametrize(("reason", "change"), UNFIT.items(), ids=["version", "name", "signature"])
def test_a_trl_that_does_not_fit(folder, tmp_path, monkeypatch, reason, change):
    change(monkeypatch)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            model = patch(load(folder))
            assert whose_head(trainer("SFT", model, tmp_path)) == {"TRL"}
            assert model.train()(**batch()).logits.shape[-1] == VOCABULARY
    (message,) = [str(each.message) for each in caught if str(each.message).startswith("patch")]
    assert reason in message


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("ZeRO-3", lambda model: setattr(model.lm_head.weight, "ds_status", None)),
        ("soft cap is -1", lambda model: setattr(model.config, "logit_scale", -1.0)),
    ],
)
def test_a_head_that_does_not_fit(reason, change):
    stock = tiny()
    patched = patch(copy.deepcopy(stock))
    for model in (patched, stock):
        change(model)
        with_trls_forward(model)
    with pytest.warns(UserWarning, match=reason), heads() as calls:
        got, expected = (model(**batch(), fused_lm_head=True) for model in (patched, stock))
    assert calls == {"TRL": 2}
    assert_close(dict(got), dict(expected))


def sampled_from():
    """What vLLM's top-k gives GRPO, and the classes whose scores asynchronous GRPO asks for."""
    support = (batch()["input_ids"][..., None] + torch.arange(5)) % VOCABULARY
    support[::2, :, 3:] = -1
    return {"support_ids": support, "score_ids": support[..., 1:]}


CALLS = {
    "plain": {},
    "support and scores": sampled_from(),
    "shifted": {"shift_labels": batch()["labels"].flip(0), "num_items_in_batch": 70},
    "no labels": {"labels": torch.full((3, 12), -100)},
}


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize("inputs", CALLS.values(), ids=CALLS)
def test_every_output_and_its_gradient(inputs, patch_first):
    stock = tiny("gemma2")
    model = copy.deepcopy(stock)
    steps = (patch, with_trls_forward) if patch_first else (with_trls_forward, patch)
    results = []
    with heads() as calls:
        for each in (steps[1](steps[0](model)), with_trls_forward(stock)):
            output = dict(each(**batch() | inputs, fused_lm_head=True))
            sum(x.sin().sum() for x in output.values() if x.is_floating_point()).backward()
            results.append((output, [parameter.grad for parameter in each.parameters()]))
    assert calls == {"ours": 1, "TRL": 1}
    assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("teacher_dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("kept", [0.0, 0.7])
def test_the_divergence_of_a_bfloat16_student_is_not_rounded(teacher_dtype, kept):
    hidden, weight = torch.randn(2, 9, 8).bfloat16(), torch.randn(VOCABULARY, 8).bfloat16()
    teacher = torch.randn(2, 9, 6).to(teacher_dtype), torch.randn(VOCABULARY, 6).to(teacher_dtype)
    mask = (torch.rand(2, 9) < kept).long()
    arguments = (hidden, teacher[0], weight, teacher[1], mask, 1.0)
    expected = distillation_trainer._chunked_divergence_loss(*arguments)
    assert_close(_trl_head.divergence(*arguments), expected, rtol=1e-5, atol=0)


@pytest.mark.full
def test_a_compiled_model(folder, tmp_path):
    settings = {"torch_compile": True, "torch_compile_backend": "aot_eager"}
    with heads() as calls:
        got = trl_runs.logs(trainer("SFT", patch(load(folder)), tmp_path, settings))
    assert set(calls) == {"ours"}
    assert got == pytest.approx(trl_runs.logs(trainer("SFT", load(folder), tmp_path)), rel=1e-4)


def test_with_our_generation_too(folder, tmp_path):
    with heads() as calls:
        logged = trl_runs.logs(trainer("GRPO", patch(load(folder), generate=True), tmp_path))
    assert set(calls) == {"ours"}
    assert logged["1: grad_norm"] > 0
