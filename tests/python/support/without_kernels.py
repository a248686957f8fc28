"""Makes CPU tensors take the route of a device for which Oarlock has no kernels."""

import importlib
from contextlib import contextmanager

import pytest

from oarlock import _foreign


@contextmanager
def forced(front_end):
    """`front_end` is "torch" or "paddle". Yields the names of the ops that take the route."""
    names, run = [], _foreign.run

    def spy(library, op, *call):
        names.append(op.name)
        return run(library, op, *call)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_foreign, "run", spy)
        patch.setattr(_foreign, "announce", lambda *_: None)
        package = f"oarlock.{front_end}"
        patch.setattr(
            importlib.import_module(f"{package}._foreign"), "lacks_kernels", lambda _: True
        )
        adapter = importlib.import_module(f"{package}._adapter").ADAPTER
        patch.setattr(adapter, "lacks_kernels", lambda _: True)
        patch.setattr(adapter, "is_on_host", lambda _: False)
        if front_end == "torch":  # the extension would run a CPU kernel without asking
            operator = importlib.import_module(f"{package}._operator")
            patch.setattr(operator.FRONT_END, "detour", operator.run_directly)
        yield names
