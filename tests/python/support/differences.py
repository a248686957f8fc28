"""What docs/differences.md says, for the tests that must agree with it."""

from functools import cache
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[3] / "docs" / "differences.md"


@cache
def table(first_heading):
    """Return the rows of the tables whose first column has this heading."""
    found = []
    for block in PAGE.read_text().split("\n\n"):
        if block.startswith(f"| {first_heading} |"):
            headings, _, *rows = [line[2:-2].split(" | ") for line in block.strip().splitlines()]
            found += [dict(zip(headings, row, strict=True)) for row in rows]
    return found


def listed(case, library):
    """Return the case, which a test is about to allow for. It must have a row."""
    rows = [row for row in table("Case") if library in row or "The frameworks" in row]
    assert case in [row["Case"] for row in rows]
    return case


def count(what):
    (row,) = [row for row in table("What is run") if row["What is run"] == what]
    return int(row["Count"].replace(",", ""))


def corrected(name, gradients):
    """Return PyTorch's float64 gradients without its error."""
    if name != "hardsigmoid":
        return gradients
    listed("Gradient of `hardsigmoid` in float64", "PyTorch")
    return tuple(gradient * (1 / 6 / float(np.float32(1 / 6))) for gradient in gradients)
