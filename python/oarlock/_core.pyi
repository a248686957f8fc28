"""The extension. The declarations mirror src/ops/op.h, which explains them."""

import enum
from collections.abc import Callable
from typing import Any

version: str
max_threads: int
has_amx: bool
ops: dict[str, Op]

class Extent(enum.Enum):
    FULL = ...
    BROADCAST = ...
    PER_ROW = ...
    PER_CLASS = ...
    ROW_STATS = ...
    SCALAR = ...
    LOSS = ...
    TARGET = ...
    PROJECTION = ...
    ROW_VECTORS = ...
    CLASS_VECTORS = ...
    HALVED = ...
    CUSTOM = ...

class TypeRule(enum.Enum):
    FLOAT = ...
    SAME = ...
    SAME_OR_F32 = ...
    LOSS = ...
    COMPUTE = ...
    FLOAT_OR_BOOL = ...
    FLOAT_OR_INT = ...
    ANY = ...
    OF_TARGET = ...
    OF_INPUT = ...
    INTEGER = ...
    INT64 = ...
    BOOL = ...

class OptionKind(enum.Enum):
    INTEGER = ...
    OPTIONAL_INTEGER = ...
    FLAG = ...
    CHOICE = ...
    REAL = ...
    OPTIONAL_REAL = ...

class LinkKind(enum.Enum):
    UPSTREAM = ...
    SAVED = ...
    GRADIENT = ...

class Operand:
    name: str
    extent: Extent
    type: TypeRule
    optional: bool
    gradient_of: int  # the place of the input whose gradient this output is, or -1
    label: str  # its name in errors

class Option:
    name: str
    kind: OptionKind

class Link:
    kind: LinkKind
    forward_operand: int

class Op:
    name: str
    label: str  # its name in errors
    inputs: list[Operand]
    outputs: list[Operand]
    primary: int
    projection: int  # -1 if there is none
    options: list[Option]
    defaults: dict[str, Any]
    gradient: str  # empty if there is none
    links: list[Link]  # one for each operand of the gradient op
    def relabelled(self, label: str, labels: dict[str, str], /) -> Op:
        """Return a copy whose errors use a front end's names.

        `label` stands for the op's name, and is left out if it is empty. `labels` has the name to
        show for any operand or option. Calls still take options by their declared names.
        """
    def check(self, inputs: list[tuple[str, Any] | None], options: dict[str, Any], /) -> None:
        """Raise what `run` would for inputs of these dtypes and sizes, whatever their values."""
    def describe_outputs(
        self,
        inputs: list[tuple[str, list[Any]] | None],
        options: dict[str, Any],
        wanted: tuple[bool, ...],
        wide: bool,
        contiguous: bool,
        /,
    ) -> tuple[tuple[str, tuple[Any, ...], int | None] | None, ...]:
        """Return what `run` would allocate, from the name of each input's dtype and its sizes.

        An output is a dtype's name, its sizes, and the input whose memory order it keeps, if any.
        Sizes may be symbols: they are only copied, or divided with `//`. So it is left to `run` to
        check that the inputs fit each other.
        """
    def run(
        self,
        inputs: tuple[object, ...],
        options: dict[str, Any],
        wanted: tuple[bool, ...],
        wide: bool,
        out: object,
        device: str | None,
        provider: str | None,
        vetted: bool,
        contiguous: bool = False,
    ) -> tuple[Any, ...]:
        """Return every declared output, with None for those that are not `wanted`.

        `inputs` has None for an absent one. Options left out of the dict have their defaults, and
        outputs beyond the end of `wanted` are not wanted. The first output goes into `out`; if that
        is None it is allocated. `wide` makes it float32 in place of a 16-bit type.
        `vetted` says that the caller has done the work of each input's `Framework.check_input`.
        `contiguous` makes new outputs row-major whatever the input's order, gradients aside.
        """

_Tensors = tuple[Any, ...]  # with None for an absent one
_Options = dict[str, Any]
_Wanted = tuple[bool, ...]

class TorchFrontEnd:
    """What the `TorchOp`s share."""

    # If set, every call of a kernel goes here in place of `run_directly`. Tests watch them so.
    detour: Callable[..., _Tensors] | None
    def __init__(
        self, run_directly: Callable[..., _Tensors], saveable: Callable[[_Tensors], _Tensors], /
    ) -> None:
        """`run_directly` gets the calls whose tensors are not all on the CPU."""
    def is_watched(self, tensors: _Tensors, /) -> bool:
        """Tell whether something other than torch.compile must see an op on these."""
    def are_plain(self, values: tuple[object, ...], /) -> bool:
        """Tell whether each is a dense tensor, of no subclass, whose memory holds its values."""
    def are_alike(self, pair: tuple[object, object], /) -> bool:
        """Tell whether both are plain and row-major, and have one shape and one float dtype."""

class TorchOp:
    """An op's eager calls on PyTorch's tensors. Dynamo cannot trace any of this."""

    # The `apply` of an `autograd.Function` that has this object's `forward` and `backward`.
    apply: Callable[..., _Tensors]
    # Takes the inputs, and raises since one that has no gradient needs it.
    check_constants: Callable[[_Tensors], None]
    # Stands in for `gradients` where the op has no gradient op, as a gradient op has none.
    differentiate: Callable[[_Tensors, _Tensors, _Options, _Wanted], _Tensors]
    # These two take the arguments of `run`. The first, if set, is tried when a gradient is needed.
    run_early: Callable[[_Tensors, _Options, _Wanted, bool], _Tensors | None]
    run_watched: Callable[[_Tensors, _Options, _Wanted, bool], _Tensors]
    def __init__(
        self,
        front_end: TorchFrontEnd,
        op: Op,
        relabelled: Op,
        contiguous: bool,
        gradient: TorchOp | None,
        /,
    ) -> None: ...
    def run(self, inputs: _Tensors, options: _Options, wanted: _Wanted, wide: bool, /) -> _Tensors:
        """As `Op.run`, with autograd, by the cheapest route."""
    def record_in_place(self, inputs: _Tensors, options: _Options, /) -> _Tensors: ...
    def forward(self, ctx: Any, /, *arguments: Any) -> _Tensors: ...
    def backward(self, ctx: Any, /, *upstreams: Any) -> _Tensors:
        """Also serves a context that `Gradient.save` has filled."""
    def gradients(
        self, saved: _Tensors, upstreams: _Tensors, options: _Options, needed: _Wanted, /
    ) -> _Tensors:
        """Run the gradient op. Autograd casts each result and sums it over broadcast axes.

        `needed` starts with the op's inputs, and the result is as long.
        """

class TorchLoss(TorchOp):
    """Makes early gradients itself. Only calls under saved-tensor hooks go to `run_early`."""

    apply_early: Callable[..., Any]  # as `apply`, for the two methods here
    backward_in_general: Callable[[Any, Any], _Tensors]  # for all but the usual backward pass
    def forward_early(self, ctx: Any, /, *arguments: Any) -> Any: ...
    def backward_early(self, ctx: Any, upstream: Any, /) -> _Tensors: ...

def early_gradient_pays(input: Any, /) -> bool:
    """For an input of any loss but the head's."""

class Device:
    name: str
    description: str
    memory_type: int  # the DLPack device type of its tensors
    unavailable: str  # why it cannot run, if so
    device_names: list[str]  # what each is, where a plug-in says
    providers: list[str]  # the default first
    def provider_unavailable(self, index: int, /) -> str: ...
    def dtypes(self, op: Op, /) -> list[str]: ...

class DeviceTensor:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    device: str
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def share(self, versioned: bool, stream: int, /) -> object:
        """Return a DLPack capsule, having made `stream` wait for the default one."""
    def download(self) -> bytearray: ...

class PreparedHead:
    """See src/api/prepared_head.h. `options` are those of `token_scores`, `top_k` or `sample`."""

    def __init__(
        self, weight: Any, bias: Any, calibration: Any, options: dict[str, object], /
    ) -> None: ...
    def has_moved(self) -> bool: ...
    def fingerprint(self, whole: bool, /) -> int: ...
    def top_k(self, input: Any, options: dict[str, object], /) -> tuple[Any, Any]: ...
    def sample(self, input: Any, options: dict[str, object], /) -> Any: ...
    def logits(self, input: Any, /) -> Any: ...
    def logits_to_sample(self, input: Any, adjusted: Any, options: dict[str, Any], /) -> Any: ...
    def stats(self) -> tuple[int, int, int, int]: ...

class Report:
    op: str
    dtype: str
    supported: bool
    cases: int
    declined: int  # further cases, which a plug-in turned down
    has_full_bounds: bool  # false for float64 where long double is no wider
    worst: float  # the largest error over its bound
    failures: list[str]

def check(device: str, provider: str, op: str, one_in: int, /) -> list[Report]: ...
def devices() -> list[Device]: ...
def load_plugin(path: bytes, /) -> None: ...
def multiply(
    left: object, right: object, result: object, add: bool, allow_bfloat16: bool = False
) -> None:
    """The cpu head's matrix product. It can `add` only to dense rows of float32 or float64."""

def bfloat16_kernel() -> str:
    """The name of the cpu's kernel for bfloat16 factors, or "" if it widens them to float32."""

def synchronize(device: str | None) -> None: ...
def to_device(array: object, device: str) -> DeviceTensor: ...
def get_num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
def get_cache_bytes() -> int: ...
def get_cache_limit() -> int: ...
def set_cache_limit(nbytes: int, /) -> None: ...
def clear_cache() -> None: ...
def avoid_fresh_pages(array: Any, /) -> Any:
    """Return a dense array that has just been allocated, or one like it on a cached buffer."""

def relabel_as_bfloat16(capsule: object, /) -> None: ...
def lower_op(
    op: Op,
    inputs: list[tuple[str, list[Any]] | None],
    options: dict[str, Any],
    outputs: list[str | None],
    /,
) -> tuple[list[Any], list[int]]:
    """Check one call, and return the steps of its lowering and those that are its results.

    An input is a dtype's name and its sizes, with -1 for an open one. An output is a dtype's name.
    The parameters and results leave out the operands that are None.
    """

glue_ops: dict[str, Op]  # only the names of each and of its operands

_Lowered = tuple[str, dict[str, int], dict[str, int], dict[str, Any], list[Any], list[int]]

class Graph:
    """Values are numbers, with -1 for none. A size of -k is k times the batch."""

    inputs: dict[str, int]
    outputs: dict[str, int]
    def input(self, name: str, dtype: str, shape: list[int], /) -> int: ...
    def constant(self, array: object) -> int: ...
    def scalar(self, value: float, dtype: str, /) -> int: ...
    def add(self, op: str, inputs: list[int], options: dict[str, Any], /) -> int: ...
    def result(self, first: int, output: str, /) -> int: ...
    def gradients(self, of: int, upstream: int, wrt: list[int], /) -> list[int]: ...
    def output(self, name: str, value: int, /) -> None: ...
    def type(self, value: int, /) -> tuple[str, tuple[int, ...]]: ...
    def text(self) -> str: ...
    def graphviz(self) -> str: ...
    def prepared_for_lowering(self) -> Graph: ...
    def lowered_nodes(self) -> tuple[dict[int, bytes], list[_Lowered]]:
        """Return the constants, and each op's name, inputs, outputs, options, steps and results."""
    def compile(self, device: str | None, provider: str | None) -> Program: ...

class Program:
    graph: Graph
    def run(
        self,
        inputs: list[Any],
        outputs: list[Any],
        allocate: Callable[[str, tuple[int, ...]], Any],
        /,
    ) -> None:
        """Put what `allocate` makes in the place of each None in `outputs`."""
