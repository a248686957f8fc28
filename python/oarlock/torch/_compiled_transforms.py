"""Forward mode and torch.func in code that Dynamo traces. It is imported only then.

Dynamo refuses an `autograd.Function` that has a `jvp`. So it is told to record this call whole, and
the next stage of the compiler traces through it.
"""

import torch

from oarlock.torch._custom_op import CUSTOM_OPS
from oarlock.torch._direct import Options, Tensors, Wanted


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run(name: str, inputs: Tensors, options: Options, wanted: Wanted, wide: bool) -> Tensors:
    return CUSTOM_OPS[name].run_transformed(tuple(inputs), dict(options), tuple(wanted), wide)
