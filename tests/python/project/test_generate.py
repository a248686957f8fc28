"""The generator handles what a declaration can say, even where no op says it yet."""

from dataclasses import replace

from scripts.generate import table
from src.ops.declarations import FAMILIES


def test_a_shape_function_is_declared_and_put_in_the_table():
    family, *others = FAMILIES
    op, *rest = family.ops
    files = table.files([replace(family, ops=[replace(op, shape="own_shape"), *rest]), *others])
    assert "void own_shape(const Signature&" in files["src/ops/table.h"]
    assert files["src/ops/table.cc"].count(".shape = own_shape") == 1
