"""The demo's path without a download, and that it can fail."""

import importlib.util
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("huggingface_hub")


@pytest.fixture
def demo(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    path = Path(__file__).parents[3] / "examples" / "demo.py"
    spec = importlib.util.spec_from_file_location("demo", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "demo", module)
    spec.loader.exec_module(module)
    for name, size in {"ROUNDS": 2, "STEPS": 2, "LENGTH": 16, "NEW_TOKENS": 3}.items():
        monkeypatch.setattr(module, name, size)
    return module


def test_without_the_model_it_says_so_and_still_compares(demo, capsys):
    assert demo.main() == 0
    output = capsys.readouterr().out
    for text in (
        "Could not download",
        "Instruction set",
        "Peak memory",
        "Patched and float64 agree",
        "The greedy tokens agree",
    ):
        assert text in output


@pytest.mark.parametrize(
    "spoil",
    [
        lambda loss: loss + 0.02,
        lambda loss: 1.002 * loss - 0.002 * loss.detach(),
        lambda loss: loss * float("nan"),
    ],
    ids=["loss", "gradient only", "nan"],
)
@pytest.mark.parametrize("op", ["cross_entropy", "linear_cross_entropy"])
def test_a_wrong_answer_fails_the_demo(demo, op, spoil, monkeypatch, capsys):
    right = getattr(demo.oarlock.torch, op)

    def wrong(*arguments, **options):
        loss = right(*arguments, **options)
        return spoil(loss) if loss.requires_grad else loss  # or `patch` would refuse first

    monkeypatch.setattr(demo.oarlock.torch, op, wrong)
    assert demo.main() == 1
    assert "DISAGREE" in capsys.readouterr().out


def test_other_greedy_tokens_fail_the_demo(demo, monkeypatch, capsys):
    right = demo.oarlock.transformers.patch

    def wrong(model, generate=False):
        if generate:
            model.transformer.ln_f.weight.data.neg_()
        return right(model, generate=generate)

    monkeypatch.setattr(demo.oarlock.transformers, "patch", wrong)
    assert demo.main() == 1
    assert "The greedy tokens DISAGREE" in capsys.readouterr().out
