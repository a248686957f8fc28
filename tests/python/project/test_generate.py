"""The generator handles what a declaration can say, even where no op says it yet."""

from dataclasses import replace

import pytest

from scripts.generate import table
from src.ops.declarations import FAMILIES
from src.ops.declarations.options import Flag


def test_a_shape_function_is_declared_and_put_in_the_table():
    family, *others = FAMILIES
    op, *rest = family.ops
    files = table.files([replace(family, ops=[replace(op, shape="own_shape"), *rest]), *others])
    assert "void own_shape(const Signature&" in files["src/ops/table.h"]
    assert files["src/ops/table.cc"].count(".shape = own_shape") == 1


@pytest.mark.parametrize("name", ["out", "default", "lambda"])
def test_an_option_needs_a_name_that_every_api_can_use(name):
    with pytest.raises(ValueError, match=name):
        Flag(name, False)
