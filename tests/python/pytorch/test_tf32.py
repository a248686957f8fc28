"""PyTorch's TF32 setting, as far as it can be followed without a GPU."""

from dataclasses import replace

import pytest
import torch

from oarlock._frameworks import framework_of

matmul = torch.backends.cuda.matmul
has_precisions = pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision"), reason="new in PyTorch 2.9"
)


@pytest.fixture(autouse=True)
def restored():
    # Importing PyTorch's OpInfo samples, as other tests do, freezes these settings.
    with torch.backends.__allow_nonbracketed_mutation():
        yield
        torch.set_float32_matmul_precision("highest")
        if hasattr(torch.backends, "fp32_precision"):
            torch.backends.fp32_precision = "none"
            matmul.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def allowed():
    return framework_of(torch.Tensor).allows_tf32()


def test_the_older_settings():
    assert not allowed()
    for value in (True, False):
        matmul.allow_tf32 = value
        assert allowed() is value
    for precision, expected in {"high": True, "highest": False, "medium": True}.items():
        torch.set_float32_matmul_precision(precision)
        assert allowed() is expected


@has_precisions
def test_the_newer_settings():
    torch.backends.fp32_precision = "tf32"  # as Transformers' Trainer does
    assert allowed()
    matmul.fp32_precision = "ieee"
    assert not allowed()


@has_precisions
def test_mixed_settings_raise_no_error():
    matmul.allow_tf32 = True
    matmul.fp32_precision = "ieee"
    assert not allowed()
    matmul.allow_tf32 = False
    matmul.fp32_precision = "tf32"
    assert allowed()


@pytest.mark.parametrize("allow", [False, True])
def test_the_self_check_of_patch_allows_for_tf32(monkeypatch, allow):
    """The model's own products are exact here, as cuBLAS may choose for small ones."""
    models = pytest.importorskip("language_models")
    from oarlock.transformers import _formula, _self_check

    stock = _formula.Formula.cross_entropy

    def truncated(tensor):
        return (tensor.contiguous().view(torch.int32) & ~0x1FFF).view(torch.float32)

    def in_tf32(self, *arguments, **options):
        factors = {"hidden": truncated(self.hidden), "weight": truncated(self.weight)}
        return stock(replace(self, **factors), *arguments, **options)

    monkeypatch.setattr(_formula.Formula, "cross_entropy", in_tf32)
    monkeypatch.setattr(_self_check, "_may_use_tf32", lambda _: allowed())
    matmul.allow_tf32 = allow
    if allow:
        _self_check.check(models.tiny())
    else:
        with pytest.raises(ValueError, match="expected the stock model's loss"):
            _self_check.check(models.tiny())
