"""A framework that is too old gets a clear error, and every list of versions agrees."""

import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from oarlock import _versions

ROOT = Path(__file__).parents[3]


def pretend(monkeypatch, framework, version):
    monkeypatch.setitem(sys.modules, framework, SimpleNamespace(__version__=version))


@pytest.mark.parametrize(
    ("front_end", "framework", "version", "oldest"),
    [
        ("torch", "torch", "2.7.1+cu126", "2.8"),
        ("torch", "torch", "1.13.0a0+git49444c3", "2.8"),
        ("transformers", "torch", "2.7.0.dev20250101", "2.8"),
        ("transformers", "transformers", "4.57.1", "5.0"),
        ("paddle", "paddle", "3.2.2", "3.3"),
    ],
)
def test_an_old_framework_is_refused_before_use(monkeypatch, front_end, framework, version, oldest):
    name = f"oarlock.{front_end}"
    monkeypatch.delitem(sys.modules, name, raising=False)
    pretend(monkeypatch, framework, version)
    message = f"{name}: expected {framework} {oldest} or later, got {version}"
    with pytest.raises(ImportError, match=re.escape(message)):
        importlib.import_module(name)


@pytest.mark.parametrize(
    ("framework", "version"),
    [
        *[("torch", v) for v in ("2.8.0", "2.8.0a0+5228986c39.nv25.06", "2.10.0+cpu", "3.0")],
        *[("transformers", v) for v in ("5.0.0rc1", "5.28.0.dev0")],
        *[("paddle", v) for v in ("3.3.0.dev20251201", "0.0.0")],
    ],
)
def test_previews_and_local_builds_are_taken(monkeypatch, framework, version):
    pretend(monkeypatch, framework, version)
    assert _versions.require("oarlock", framework) is None


@pytest.mark.parametrize("framework", _versions.OLDEST)
def test_the_declared_and_the_tested_version_are_the_oldest(framework):
    package = {"paddle": "paddlepaddle"}.get(framework, framework)
    oldest = "{}.{}".format(*_versions.OLDEST[framework])
    declared = re.findall(rf'"{package}([^"]*)"', (ROOT / "pyproject.toml").read_text())
    assert set(declared) == {f">={oldest}"}
    assert f"{package}=={oldest}.0\n" in (ROOT / "scripts/constraints-oldest.txt").read_text()
