"""The manual builds as a site, whose reference has every public name."""

import html
import re
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from scripts.docs import headers
from scripts.docs.page import markdown

ROOT = Path(__file__).parents[3]
PUBLIC = (ROOT / "tests" / "python" / "public_names.txt").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """By file name, without .html. The build is strict, so a broken link or anchor fails here."""
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder)))
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path.read_text()
        for path in folder.rglob("*.html")
    }


def text_of(pages):
    return html.unescape(re.sub(r"<[^>]*>", "", "".join(pages)))


def test_every_python_name_has_an_entry(site):
    entries = set(re.findall(r'<h\d id="(oarlock\.[\w.]+)"', "".join(site.values())))
    names = set(
        re.findall(r"^oarlock\.(?:[a-z_]+\.)?[a-zA-Z]\w*(?=[(:])", PUBLIC, flags=re.MULTILINE)
    )
    assert len(names) > 300
    assert names - entries == set()


def test_every_c_name_and_flag_is_in_the_reference(site):
    text = text_of(page for name, page in site.items() if re.fullmatch(r"reference/.*\.h", name))
    pattern = r"\b(?:oar|OAR)_\w+"
    assert set(re.findall(pattern, PUBLIC)) - set(re.findall(pattern, text)) == {"OAR_API"}
    flags = set(re.findall(r" --[\w-]+", PUBLIC)) - {" --help"}
    assert flags
    assert flags <= set(
        re.findall(r" --[\w-]+", re.sub(r"\s", " ", text_of([site["reference/command"]])))
    )


def test_a_link_to_a_source_file_leads_to_its_entry(site):
    assert (
        'href="reference/oarlock.transformers.html#oarlock.transformers.patch"'
        in site["transformers"]
    )
    assert "oar_prepared_head_create" in site["source/examples/decode.c"]


def test_no_page_fetches_from_elsewhere(site):
    for name, page in site.items():
        assert not re.findall(r'<(?:link|script|img|iframe)[^>]*="(?:https?:)?//', page), name


def test_a_broken_anchor_fails_the_build(tmp_path):
    (tmp_path / "index.md").write_text("[Nowhere](#nowhere)\n")
    settings = {"docs_dir": str(tmp_path), "nav": ["index.md"], "hooks": [], "plugins": []}
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=f"{tmp_path}-site", **settings)
    with pytest.raises(Abort, match="1 warnings"):
        build(config)


def test_formulas_are_not_taken_for_markdown():
    assert markdown("a**2 * b[i] < `c * d`") == r"a\*\*2 \* b\[i] &lt; `c * d`"


def test_a_class_is_shown_without_its_bodies_and_private_members():
    header = """\
// A box.
class Box {
 public:
  explicit Box(int size = {}) : size_(size) {}
  int size() const { return "}" ? size_ : 0; }

 private:
  int size_;
};
"""
    code = "class Box {\n public:\n  explicit Box(int size = {});\n  int size() const;\n};\n"
    assert headers.entries(header) == [headers.Entry("// A box.\n", code, ("Box",))]
