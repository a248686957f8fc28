"""The exceptions that the extension raises.

Each is the built-in exception that a Python programmer expects, and also whatever PyTorch raises
for the same mistakes, so that a handler written for either catches it.
"""


class ArgumentError(ValueError, RuntimeError):
    """A bad shape, layout or option."""


class ArgumentTypeError(TypeError, NotImplementedError):
    """A bad type or dtype."""


class RangeError(IndexError, ArgumentError):
    """An axis, or a value such as a class label, is outside its range."""


class UnsupportedError(ValueError, NotImplementedError):
    """No such device or provider, or it lacks this kernel."""


# By oar_status.
_TYPES: dict[int, type[Exception]] = {
    1: ArgumentError,
    2: ArgumentTypeError,
    3: RangeError,
    4: UnsupportedError,
    6: MemoryError,
}


def error_type(status: int, message: str) -> type[Exception]:
    if status == 1 and ": axis: " in message:
        return RangeError
    return _TYPES.get(status, RuntimeError)
