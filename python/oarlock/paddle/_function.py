"""What every public function does around its own work."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from paddle import Tensor, in_dynamic_mode
from paddle.base.core import set_eval_frame
from paddle.jit.marker import force_dynamic, not_to_static

from oarlock._errors import ArgumentError, ArgumentTypeError, UnsupportedError

_P = ParamSpec("_P")
_R = TypeVar("_R")


def function(
    aliases: dict[str, str] | None = None,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Refuse static mode and what is no tensor, and put the function's name in front of errors.

    Args:
        aliases: other keywords that Paddle takes, and the parameter that each stands for.
    """

    def decorate(body: Callable[_P, _R]) -> Callable[_P, _R]:
        name = body.__name__
        parameters = list(inspect.signature(body).parameters.values())
        tensors = [
            (place, parameter.name, parameter.default is None)
            for place, parameter in enumerate(parameters)
            if parameter.annotation in (Tensor, Tensor | None)
        ]

        @functools.wraps(body)
        def checked(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            if not in_dynamic_mode():
                raise UnsupportedError(
                    f"{name}: expected Paddle's dynamic mode, got a static graph, which cannot "
                    "hold Oarlock's ops. Use Paddle's own functions in a model that you export."
                )
            if aliases and keywords:
                _rename(name, aliases, keywords)
            count = len(arguments)
            for place, parameter, optional in tensors:
                if place >= count and not keywords:
                    break
                value = arguments[place] if place < count else keywords.get(parameter)
                if isinstance(value, Tensor):
                    continue
                if value is not None or (not optional and (place < count or parameter in keywords)):
                    raise ArgumentTypeError(
                        f"{name}: {parameter}: expected a Tensor, got {type(value).__name__}"
                    )
            # `to_static` would go on to translate each function that we call, and fail in them.
            translator = set_eval_frame(None)
            try:
                return body(*arguments, **keywords)
            except (ArgumentError, ArgumentTypeError, UnsupportedError) as error:
                error.args = (f"{name}: {error}",)
                raise
            finally:
                set_eval_frame(translator)

        # By default `to_static` then runs the call between two graphs. With `full_graph`, and in
        # `jit.save`, it leaves this code as it is, which raises the error above.
        force_dynamic(checked)
        not_to_static(checked)
        return checked

    return decorate


def accepting(aliases: dict[str, str]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Let other keywords stand for some parameters."""

    def decorate(body: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(body)
        def renaming(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
            _rename(body.__name__, aliases, keywords)
            return body(*arguments, **keywords)

        return renaming

    return decorate


def _rename(name: str, aliases: dict[str, str], keywords: dict[str, object]) -> None:
    for alias, parameter in aliases.items():
        if alias in keywords:
            if parameter in keywords:
                raise ArgumentTypeError(f"{name}: expected {parameter} or {alias}, got both")
            keywords[parameter] = keywords.pop(alias)


def require(holds: bool, argument: str, expected: str, got: object) -> None:
    """`function` puts its name in front."""
    if not holds:
        raise ArgumentError(f"{argument}: expected {expected}, got {got!r}")
