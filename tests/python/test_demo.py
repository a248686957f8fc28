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
    path = Path(__file__).parents[2] / "examples" / "demo.py"
    spec = importlib.util.spec_from_file_location("demo", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "demo", module)
    spec.loader.exec_module(module)
    monkeypatch.setattr(module, "ROUNDS", 1)
    return module


def test_without_the_model_it_says_so_and_still_compares(demo, capsys):
    assert demo.main() == 0
    output = capsys.readouterr().out
    for text in ("Could not download", "bigram", "Instruction set", "Peak memory", "They agree"):
        assert text in output


@pytest.mark.parametrize(
    "spoil",
    [
        lambda loss: loss + 0.01,
        lambda loss: 1.001 * loss - 0.001 * loss.detach(),
        lambda loss: loss * float("nan"),
    ],
    ids=["loss", "gradient only", "nan"],
)
def test_a_wrong_answer_fails_the_demo(demo, spoil, monkeypatch, capsys):
    right = demo.oarlock.torch.cross_entropy
    monkeypatch.setattr(demo.oarlock.torch, "cross_entropy", lambda x, y: spoil(right(x, y)))
    assert demo.main() == 1
    assert "DISAGREE" in capsys.readouterr().out
