"""Runs the optimistic form of a program on plain CPU tensors, outside autograd.

A program has dozens of light steps, so most of its time would go to Python and to fresh memory. It
is therefore planned once: its constants are kept, and a step writes over a value that is dead. A
pointwise program also takes large tensors a block at a time, so that its values stay in the cache.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from oarlock._lowered import ABSENT, VIEWS, Program, Step, Type
from oarlock._optimistic import optimistic
from oarlock.torch._direct import Tensors
from oarlock.torch._primitives import PRIMITIVES

_BLOCK_ELEMENTS_PER_THREAD = 2**17


def _mask(compare: Callable[..., Tensor], a: Tensor, b: Tensor, out: Tensor | None) -> Tensor:
    """PyTorch compares in vectors only if the result has the dtype of the inputs."""
    return compare(a, b, out=a.new_empty(0) if out is None else out)


# Each takes `out`, which may be None or one of its inputs.
_POINTWISE: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "exp": torch.exp,
    "log": torch.log,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "lerp": torch.lerp,
    "add_product": torch.addcmul,
    "less_mask": partial(_mask, torch.lt),
    "equal_mask": partial(_mask, torch.eq),
}


def run_on_cpu(program: Program, arguments: Tensors) -> Tensors | None:
    """As `run_program`. Return None if the values need the program as it is written."""
    plan = _plan(program)
    if plan is None:
        return None
    blocks = plan.pointwise_size // (_BLOCK_ELEMENTS_PER_THREAD * torch.get_num_threads())
    with torch._C._DisableAutocast():
        return _run_in_blocks(plan, arguments, blocks) if blocks > 1 else plan.run(arguments)


def _run_in_blocks(plan: "_Plan", arguments: Tensors, count: int) -> Tensors | None:
    like = next(tensor for tensor in arguments if tensor is not None)
    # The outermost axis that is long enough gives the most contiguous blocks.
    axis = max(range(like.dim()), key=lambda d: (min(like.shape[d], count), like.stride(d)))
    length = like.shape[axis]
    results = [None if t is None else torch.empty_like(like, dtype=t) for t in plan.result_dtypes]
    for start, end in pairwise(sorted({length * n // count for n in range(count + 1)})):
        block = (*[slice(None)] * axis, slice(start, end))
        parts = plan.run(tuple(None if tensor is None else tensor[block] for tensor in arguments))
        if parts is None:
            return None
        for result, part in zip(results, parts, strict=True):
            if result is not None and part is not None:
                result[block] = part
    return tuple(results)


@lru_cache(maxsize=512)
def _plan(program: Program) -> "_Plan | None":
    faster = optimistic(program)
    return None if faster is None else _Plan(faster, len(program.results))


def _call(step: Step, *inputs: Tensor, out: None) -> Any:
    return PRIMITIVES[step.primitive](step, *inputs)


class _Plan:
    def __init__(self, program: Program, result_count: int) -> None:
        steps = program.steps
        self._results = program.results[:result_count]
        self.result_dtypes = [
            None if i is None else getattr(torch, steps[i].dtype) for i in self._results
        ]
        self.pointwise_size = _pointwise_size(program)
        # Results that may share memory with an argument, a constant or an earlier result.
        self._shared = [
            place
            for place, i in enumerate(self._results)
            if i is not None
            and (steps[i].primitive in {"constant", *VIEWS} or i in self._results[:place])
        ]
        # An expanded value is checked by its source, which is smaller.
        self._checked = {
            steps[i].inputs[0] if steps[i].primitive == "expand" else i
            for i in program.results
            if i is not None
        }
        # The values after the arguments. The last stays None, for a step that writes over nothing.
        self._initial = [_constant(step) for step in steps[program.parameter_count :]] + [None]

        viewed = {step.inputs[0] for step in steps if step.primitive in VIEWS and step.inputs}
        dead: dict[Type, list[int]] = defaultdict(list)
        calls = []
        for i, step in enumerate(steps):
            if not step.inputs:
                continue
            for j in program.last_uses[i]:
                if steps[j].primitive in _POINTWISE and j not in viewed:
                    dead[steps[j].dtype, steps[j].shape].append(j)
            spare = dead[step.dtype, step.shape] if step.primitive in _POINTWISE else []
            function = _POINTWISE.get(step.primitive) or partial(_call, step)
            calls.append((i, function, step.inputs, spare.pop() if spare else -1))

        last_users = {j: i for i, _, inputs, out in calls for j in (*inputs, out)}
        dropped = defaultdict(list)
        for j in last_users.keys() - {*program.results, *self._checked}:
            dropped[last_users[j]].append(j)
        self._calls = [(*call, dropped[call[0]]) for call in calls]

    def run(self, arguments: Tensors) -> Tensors | None:
        values: list[Any] = [*arguments, *self._initial]
        read = values.__getitem__
        for i, function, inputs, out, dropped in self._calls:
            values[i] = function(*map(read, inputs), out=values[out])
            for j in dropped:
                values[j] = None
        if any(math.isnan(values[i].sum().item()) for i in self._checked):
            return None
        results = [None if i is None else values[i] for i in self._results]
        for place in self._shared:
            results[place] = _copy(results[place])
        return tuple(results)


def _pointwise_size(program: Program) -> int:
    """Return the number of elements if each is computed apart from the others, and otherwise 0."""
    steps = [s for s in program.steps if s != ABSENT and (s.primitive != "constant" or s.shape)]
    allowed = {"parameter", "cast", "less", "equal", "select", *_POINTWISE}
    shapes = {step.shape for step in steps}
    is_pointwise = len(shapes) == 1 and all(step.primitive in allowed for step in steps)
    return math.prod(shapes.pop()) if is_pointwise else 0


def _copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def _constant(step: Step) -> Tensor | None:
    """It is a single element, whatever its shape, since the plan keeps it."""
    if step.primitive != "constant":
        return None
    number = torch.full((), step.value, dtype=getattr(torch, step.dtype), device="cpu")
    return number.expand(step.shape)
