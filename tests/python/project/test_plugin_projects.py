"""Plug-ins build outside the checkout, against an installed Oarlock, and then load."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock import _core

ROOT = Path(__file__).parents[3]
BUILD = ROOT / "build" / "dev"
HAS_OPENCL = any(device.name == "opencl" and not device.unavailable for device in _core.devices())


def run(*command, **variables):
    env = os.environ | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD / "src", "--prefix", folder)
    return folder


def build_elsewhere(project, prefix, folder):
    """Builds a copy, so that no path can lead back into the checkout. Debug is the quickest."""
    source, build = shutil.copytree(ROOT / project, folder / "source"), folder / "build"
    options = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O0"]
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", build)
    (library,) = build.glob("*.so")
    assert "liboarlock.so" not in run("ldd", library)
    return library


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    return build_elsewhere("examples/plugin", prefix, tmp_path_factory.mktemp("example"))


def test_the_example_passes_the_check(example):
    check = [sys.executable, "-m", "oarlock", "check", "--device", "acme"]
    lines = [line.split() for line in run(*check, OARLOCK_PLUGINS=str(example)).splitlines()]
    assert {line[0] for line in lines if line[1:4] == ["ok", "f32", "f16"]} == {
        "relu",
        "tanh",
        "sigmoid",
        "binary_cross_entropy",
        "binary_cross_entropy_grad",
    }


def test_the_example_is_used_as_the_guide_shows(example):
    program = """
import sys, numpy as np, oarlock, pytest
oarlock.load_plugin(sys.argv[1])
x = oarlock.to_device(np.float32([-1, 2]), "acme")
assert oarlock.relu(x).numpy().tolist() == [0, 2]
with pytest.raises(Exception, match='softmax: device "acme" .* has no kernel'):
    oarlock.softmax(x)
with pytest.raises(IndexError, match="binary_cross_entropy_grad .* target: .* got 2 at offset 1"):
    p, y = (oarlock.to_device(np.float32(values), "acme") for values in ([0, 1], [0, 2]))
    oarlock.binary_cross_entropy_grad(1, p, y)
    oarlock.synchronize()
"""
    run(sys.executable, "-c", program, example)


@pytest.mark.skipif(not HAS_OPENCL, reason="no OpenCL device")
def test_opencl_builds_alone_and_the_installed_library_finds_it(prefix, tmp_path):
    (core,) = prefix.rglob("liboarlock.so")
    program = (
        "import ctypes, sys; device = (ctypes.c_int32 * 2)();"
        "print(ctypes.CDLL(sys.argv[1]).oar_find_device(b'opencl', device), *device)"
    )
    assert not run(sys.executable, "-c", program, core).startswith("0 ")
    library = build_elsewhere("plugins/opencl", prefix, tmp_path)
    run("cmake", "--install", library.parent, "--prefix", prefix)
    assert run(sys.executable, "-c", program, core) == "0 4 0\n"
