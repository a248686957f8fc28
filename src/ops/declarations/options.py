"""The words for declaring an op's options."""

import keyword
from dataclasses import KW_ONLY, dataclass, field

# The generated functions' own parameters, and the words of C and C++ that could pass for an option.
_TAKEN = {"out", "device", "provider", "frozen", "struct_size"}
_TAKEN |= {"auto", "default", "double", "float", "int", "long", "new", "short", "signed", "switch"}


@dataclass(frozen=True)
class Choices:
    """A set of named values: strings in Python, constants in C and an enum in C++."""

    name: str  # of the C++ enum and the Python type
    prefix: str  # of the C constants
    values: dict[str, str]  # each Python string, and its C++ enumerator without the k
    extends: "Choices | None" = None  # these values follow another set's, in the same enum
    doc: str = ""


@dataclass(frozen=True)
class Option:
    name: str
    _: KW_ONLY
    doc: str = ""
    # Set this on an option that joins a struct which has been released. It is the
    # OAR_PLUGIN_ABI_MINOR that brings the option, and older plug-ins get only its default.
    appended_in: int | None = None

    def __post_init__(self) -> None:
        if keyword.iskeyword(self.name) or self.name in _TAKEN:
            raise ValueError(f"option: expected a name that every API can use, got {self.name!r}")


@dataclass(frozen=True)
class Integer(Option):
    default: int
    lowest: int | None = None
    highest: int | None = None
    _: KW_ONLY
    required: bool = False  # in Python, where it then follows the inputs


@dataclass(frozen=True)
class OptionalInteger(Integer):
    """None by default in Python. In C and C++ the default stands for that."""

    absent: str = field(default="none", kw_only=True)  # what leaving it out means


@dataclass(frozen=True)
class Seed(Integer):
    """In Python it defaults to None, which draws a seed."""

    of: str = field(default="", kw_only=True)  # if set, only when this option is given


@dataclass(frozen=True)
class Flag(Option):
    default: bool = False


@dataclass(frozen=True)
class Choice(Option):
    choices: Choices
    default: str


@dataclass(frozen=True)
class Real(Option):
    """Finite in float32, which kernels may compute in, unless it is `infinite`."""

    default: float | str  # a string is copied into each language as it stands
    lowest: float | None = None
    highest: float | None = None
    _: KW_ONLY
    positive: bool = False
    nonzero: bool = False  # in float32, so that kernels can multiply by its inverse
    infinite: bool = False  # it may be
    nan: bool = False  # an `infinite` one may also be NaN


@dataclass(frozen=True)
class OptionalReal(Real):
    """None by default in Python. In C and C++ the default stands for that."""

    absent: str = field(default="none", kw_only=True)  # what leaving it out means


@dataclass(frozen=True)
class Options:
    """The struct oar_NAME_options."""

    name: str
    fields: list[Option]
    doc: str = ""
    header: str = "options"  # in include/oarlock, for C and for C++
