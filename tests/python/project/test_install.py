"""`cmake --install`, and then a C or C++ program outside the checkout."""

import os
import re
import shlex
import shutil
from pathlib import Path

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
from oarlock import _core

WITHOUT_PLUGINS = [f"-D{name}={value}" for name, value in NO_PLUGINS.items()]
SOURCES = {"C": "user.c", "CXX": "user.cc"}


@pytest.fixture(scope="module", params=["shared", pytest.param("static", marks=pytest.mark.full)])
def library(request, tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp(request.param)
    build = BUILD / "src"
    if request.param == "static":
        source = copy_sources(folder)
        build = source / "build" / "static"
        run(
            "cmake", "-S", source, "-B", build, "-DBUILD_SHARED_LIBS=OFF", *WITHOUT_PLUGINS, *CACHED
        )
        run("cmake", "--build", build, CCACHE_BASEDIR=source)
    run("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(folder / "source", ignore_errors=True)
    prefix = (folder / "first").rename(folder / "moved")
    (found,) = prefix.rglob("liboarlock.a" if request.param == "static" else "liboarlock.so")
    return found


def check_program(program):
    assert run(program, PROVIDERS[0]).split() == [LOSS]
    # The message lists the default first.
    assert f'provider: expected "{PROVIDERS[0]}"' in run(program, "none")


@pytest.mark.parametrize("language", SOURCES)
def test_find_package(library, language, tmp_path):
    source, build = shutil.copytree(ROOT / "tests" / "install", tmp_path / "user"), tmp_path / "b"
    prefix = next(folder for folder in library.parents if folder.name == "moved")
    options = [f"-DLANGUAGE={language}", f"-DSOURCE={SOURCES[language]}"]
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    run("cmake", "--build", build)
    check_program(build / "user")


@pytest.mark.skipif(shutil.which("pkg-config") is None, reason="no pkg-config")
@pytest.mark.parametrize("language", ["C", pytest.param("CXX", marks=pytest.mark.full)])
def test_pkg_config(library, language, tmp_path):
    def ask(*questions):
        folder = library.parent / "pkgconfig"
        return shlex.split(run("pkg-config", *questions, "oarlock", PKG_CONFIG_PATH=folder))

    assert ask("--modversion") == [oarlock.__version__]
    compiler = (
        [os.getenv("CC", "cc")] if language == "C" else [os.getenv("CXX", "c++"), "-std=c++20"]
    )
    source = shutil.copy(ROOT / "tests" / "install" / SOURCES[language], tmp_path)
    rpath = f"-Wl,-rpath,{ask('--variable=libdir')[0]}"
    run(*compiler, source, *ask("--cflags", "--libs"), rpath, "-o", tmp_path / "user")
    check_program(tmp_path / "user")


def test_the_library_exports_its_api_alone(library):
    headers = "".join(header.read_text() for header in (ROOT / "include" / "oarlock").glob("*.h"))
    declared = set(re.findall(r"^OAR_API [^(]*?(oar_\w+)\(", headers, re.MULTILINE))
    assert exports(library) == declared - {"oar_plugin_entry"}
    assert needs(library) == set()


def test_the_modules_export_their_entry_points_alone():
    assert exports(Path(_core.__file__)) == {"PyInit__core"}
    for plugin in (BUILD / "oarlock-plugins").glob("*.so"):
        if "emulated" not in plugin.name:  # which is never installed
            assert exports(plugin) in ({"oar_plugin_entry"}, {"oar_openvino"}), plugin.name


def configure_without_highway(folder, *options, **how):
    without = ["-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON", *WITHOUT_PLUGINS]
    return run("cmake", "-S", ROOT, "-B", folder / "build", *CACHED, *without, *options, **how)


def test_a_fetched_highway_serves_the_kernels(tmp_path):
    """A copy of the installed headers stands in for the unpacked release."""
    package = Path(configured("hwy_DIR"))
    installed = next(f for f in package.parents if (f / "include" / "hwy").is_dir())
    shutil.copytree(installed / "include" / "hwy", tmp_path / "copy" / "hwy")
    configure_without_highway(tmp_path, f"-DFETCHCONTENT_SOURCE_DIR_HIGHWAY={tmp_path / 'copy'}")
    target = "src/CMakeFiles/oarlock_core.dir/backends/cpu/backend.cc.o"
    run("ninja", "-C", tmp_path / "build", target)
    headers = run("ninja", "-C", tmp_path / "build", "-t", "deps", target)
    assert "copy/hwy/detect_targets.h" in headers


def test_another_archive_than_the_pinned_highway_is_refused(tmp_path):
    (tmp_path / "other.tar.gz").write_text("other")
    other = f"-DOARLOCK_HIGHWAY_ARCHIVE={tmp_path / 'other.tar.gz'}"
    output = configure_without_highway(tmp_path, other, fails=True)
    assert "SHA256" in output
    assert "sudo apt-get install libhwy-dev" in output
