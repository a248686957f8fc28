"""The manual's examples run, and its links lead somewhere.

A page's examples in one language are one program. In C and C++ they are the body of a function,
apart from their includes, and return 1 to fail. One that is quoted from examples/ runs there.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from oarlock import _core

ROOT = Path(__file__).parents[3]
LIBRARY = ROOT / "build" / "dev" / "src"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
QUOTABLE = " ".join(" ".join(path.read_text().split()) for path in ROOT.glob("examples/**/*.c*"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-std=c99", "-DCL_TARGET_OPENCL_VERSION=120"],
    "cpp": [os.environ.get("CXX", "c++"), "-std=c++20"],
}
ONE_RANK = {
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def examples(page, language):
    blocks = [code for kind, code in FENCE.findall(page.read_text()) if kind == language]
    return [code for code in blocks if " ".join(code.split()) not in QUOTABLE]


def pages_with(language):
    return [page for page in PAGES if examples(page, language)]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def skip_without_its_device(page):
    usable = {device.name: device for device in _core.devices() if not device.unavailable}
    if page.stem == "opencl" and (
        "opencl" not in usable or len(usable["opencl"].device_names) != 1
    ):
        pytest.skip("it needs exactly one OpenCL device")


def build_and_run(language, pages, folder, *libraries):
    includes, functions = [], []
    for number, page in enumerate(pages):
        code = "".join(examples(page, language))
        includes += re.findall(r"^#include .*\n", code, re.MULTILINE)
        body = re.sub(r"^#include .*", "", code, flags=re.MULTILINE)
        functions.append(
            f'#line 0 "{page.name}"\nstatic int page{number}(void) {{\n{body}return 0;}}\n'
        )
    calls = " || ".join(f"page{number}()" for number in range(len(pages)))
    source, program = folder / f"examples.{language}", folder / "examples"
    source.write_text("".join([*includes, *functions, f"int main(void) {{ return {calls}; }}\n"]))
    build = [*COMPILERS[language], f"-I{ROOT / 'include'}", source, "-o", program]
    link = [f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}", "-loarlock", *libraries]
    subprocess.run([*build, *link], check=True)
    subprocess.run([program], check=True)


def test_no_example_is_left_out():
    kinds = {kind for page in PAGES for kind, _ in FENCE.findall(page.read_text())}
    assert kinds == {"python", "c", "cpp", "sh", "cmake", ""}
    assert all(len(pages_with(language)) > 1 for language in ("python", "c", "cpp"))


@each(pages_with("python"))
def test_python(page, monkeypatch, tmp_path):
    skip_without_its_device(page)
    if page.stem == "trl":
        pytest.importorskip("trl")
    if page.stem in ("transformers", "trl"):  # their trainers write files
        monkeypatch.chdir(tmp_path)
    for name, value in ONE_RANK.items():
        monkeypatch.setenv(name, value)
    namespace = {}
    for example in examples(page, "python"):
        exec(compile(example, page.name, "exec"), namespace)


@each(pages_with("c"))
def test_c(page, tmp_path):
    skip_without_its_device(page)
    build_and_run("c", [page], tmp_path, *(["-lOpenCL"] if page.stem == "opencl" else []))


def test_cpp(tmp_path):
    """All pages together, since the headers take seconds to compile."""
    build_and_run("cpp", pages_with("cpp"), tmp_path)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each(PAGES)
def test_links(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), (target.name, anchor)
