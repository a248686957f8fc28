"""Each way to install the package, in a new environment outside the checkout.

These build as a user's pip does, so they download the build's tools and NumPy.
"""

import ctypes.util
import json
import shutil
import sys
import tarfile
import zipfile

import pytest
from installing import (
    BUILD,
    CACHED,
    LOSS,
    NO_PLUGINS,
    PROVIDERS,
    ROOT,
    configured,
    copy_sources,
    exports,
    needs,
    run,
)

import oarlock

pytestmark = pytest.mark.full

CONSTRAINTS = ROOT / "scripts" / "constraints.txt"
PROGRAM = """
import json, sys, numpy, oarlock
loss = oarlock.cross_entropy(numpy.float32([[0, 1, 2]]), numpy.array([2]))
assert not {"torch", "paddle"} & set(sys.modules)
devices = {device.name: device for device in oarlock._core.devices()}
print(json.dumps({
    "file": oarlock.__file__,
    "loss": f"{loss:f}",
    "providers": devices["cpu"].providers,
    "unavailable": {name: device.unavailable for name, device in devices.items()},
}))
"""


def defined(variables):
    return [f"-Ccmake.define.{name}={value}" for name, value in variables.items()]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        run(sys.executable, "-m", "venv", self.bin.parent)
        self.pip("install", "pip>=23.1")  # for -C

    def run(self, program, *arguments, **options):
        """A build unpacks its sources under TMPDIR, and so under ccache's base."""
        for_ccache = {"TMPDIR": self.folder, "CCACHE_BASEDIR": self.folder}
        for_ccache |= {"SKBUILD_BUILD_DIR": "build/wheel", "CMAKE_ARGS": " ".join(CACHED)}
        pins = dict.fromkeys(["PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"], CONSTRAINTS)
        return run(self.bin / program, *arguments, cwd=self.folder, **for_ccache, **pins, **options)

    def pip(self, *arguments, **options):
        return self.run("pip", "--disable-pip-version-check", *arguments, **options)

    def check(self, **variables):
        """Runs a cross-entropy, and returns why each device is unavailable."""
        installed = {item["name"] for item in json.loads(self.pip("list", "--format=json"))}
        assert installed - {"pip", "setuptools"} == {"numpy", "oarlock", "webencodings"}
        variables["PATH"] = self.bin  # no compiler
        assert self.run("oarlock", "info", **variables).startswith(f"Oarlock {oarlock.__version__}")
        report = json.loads(self.run("python", "-c", PROGRAM, **variables))
        assert report["file"].startswith(str(self.folder / "venv"))
        assert (report["loss"], report["providers"]) == (LOSS, PROVIDERS)
        return report["unavailable"]


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("builder"))
    environment.pip("install", "auditwheel", "build", "patchelf")
    return environment


@pytest.fixture(scope="module")
def sdist(builder):
    source = copy_sources(builder.folder)
    builder.run("python", "-m", "build", "--sdist", "--outdir", "sdist", source)
    shutil.rmtree(source)
    return builder.folder / "sdist" / f"oarlock-{oarlock.__version__}.tar.gz"


@pytest.fixture(scope="module")
def wheel(builder, sdist):
    """With the plug-ins of the developer's build, made portable as docs/install.md shows."""
    openvino = configured("OpenVINO_DIR")
    settings = {"OpenVINO_DIR": openvino, "OARLOCK_CPU_TARGETS": "all"}
    if any(BUILD.glob("oarlock-plugins/*_cuda.so")):
        settings["CMAKE_CUDA_ARCHITECTURES"] = configured("CMAKE_CUDA_ARCHITECTURES")
    builder.pip("wheel", "--no-deps", *defined(settings), sdist)
    (local,) = builder.folder.glob("oarlock-*.whl")
    outside = ["--exclude=libOpenCL.so.*", "--exclude=libopenvino.so.*"]
    builder.run("auditwheel", "repair", *outside, local, PATH=builder.bin)
    (portable,) = builder.folder.glob("wheelhouse/oarlock-*-manylinux_*.whl")
    return portable


def test_the_wheel_is_self_contained(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    package, info = sorted(tmp_path.iterdir())  # and no copies of other libraries
    assert {"py.typed", "_core.pyi"} <= {file.name for file in package.iterdir()}
    assert {file.name for file in (info / "licenses").iterdir()} == {"LICENSE", "NOTICE"}

    (module,) = package.glob("*.so")
    assert (exports(module), needs(module)) == ({"PyInit__core"}, set())
    assert "PATH)" not in run("readelf", "--dynamic", module)
    built = {
        file.name for file in BUILD.glob("oarlock-plugins/*.so") if "emulated" not in file.name
    }
    assert {file.name for file in package.glob("oarlock-plugins/*")} == built


def test_the_wheel_runs_without_the_libraries_of_its_plugins(wheel, tmp_path):
    user = Environment(tmp_path)
    user.pip("install", wheel)
    user.check()

    # The loader stops at these empty files, and fails as it does where there are none.
    (tmp_path / "empty").mkdir()
    for plugin in tmp_path.glob("venv/lib/*/site-packages/oarlock/oarlock-plugins/*"):
        for name in {*needs(plugin), "libcuda.so.1"}:
            (tmp_path / "empty" / name).touch()
    unavailable = user.check(LD_LIBRARY_PATH=tmp_path / "empty")
    assert unavailable["cuda"]
    assert ("libOpenCL.so" if ctypes.util.find_library("OpenCL") else "without") in unavailable[
        "opencl"
    ]
    program = """
import oarlock.graph
graph = oarlock.graph.Graph()
graph.output("y", graph.relu(graph.input("x", [2])))
graph.compile("openvino:CPU")
"""
    error = user.run("python", "-c", program, fails=True, LD_LIBRARY_PATH=tmp_path / "empty")
    assert "UnsupportedError: compile: openvino: expected" in error


def test_the_sdist(sdist, tmp_path):
    assert sdist.stat().st_size < 1 << 20
    with tarfile.open(sdist) as archive:
        folders = {name.split("/")[1] for name in archive.getnames() if name.count("/") > 1}
    assert folders == {"cmake", "include", "plugins", "python", "src"}

    user = Environment(tmp_path)
    user.pip("install", *defined(NO_PLUGINS | {"OARLOCK_CPU_TARGETS": "all"}), sdist)
    assert "built without it" in user.check()["cuda"]


@pytest.mark.skipif(shutil.which("git") is None, reason="no git")
def test_a_git_url(tmp_path):
    source = copy_sources(tmp_path)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *identity, *command, cwd=source)
    user = Environment(tmp_path)
    # With none of the developer's settings, so that this is the build that a user gets.
    run(user.bin / "pip", "install", f"git+{source.as_uri()}", cwd=tmp_path)
    shutil.rmtree(source)
    unavailable = user.check()
    assert shutil.which("nvidia-smi") or "built without it" in unavailable["cuda"]
