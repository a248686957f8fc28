"""A patched model under FSDP2, on two ranks that torchrun starts. fsdp_checks.py has the checks."""

import contextlib
import functools
import json
import tempfile
from pathlib import Path

import fsdp_checks
import pytest
from language_models import real_folder

from bench.harness import torchrun


@functools.cache
def outcomes():
    real = []
    with contextlib.suppress(pytest.skip.Exception):
        real.append(real_folder())
    with tempfile.TemporaryDirectory() as name:
        torchrun.launch(2, Path(name), fsdp_checks.__file__, *real, timeout=900)
        return [json.loads((Path(name) / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", [*fsdp_checks.CHECKS, "real"])
def test_on_two_ranks(name):
    if name == "real":
        real_folder()  # skips if the model cannot be downloaded
    failures = [outcome.get(name, "an earlier check failed") for outcome in outcomes()]
    assert not any(failures), "\n".join(failures)
