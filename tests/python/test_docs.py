"""The Python examples in the documentation run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if examples(page)]


def test_the_examples_are_found():
    assert {"python.md", "pytorch.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page):
    namespace = {}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
