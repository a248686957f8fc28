"""Puts our step around one model's `forward`, and takes it away again.

The model becomes an instance of a subclass of its class. A `forward` on the instance would be bound
to it, so that a copy or a replica would run the original's weights. Hooks would miss the callers of
`model.forward`, PEFT among them.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin

from oarlock.transformers import _generate, _heads, _trl
from oarlock.transformers._step import Settings, run_with_labels

_SETTINGS = "_oarlock_settings"


def install(model: Any, settings: Settings) -> None:
    if not isinstance(model, _Patched):
        model.__class__ = _patched_class(model.__class__)
    vars(model)[_SETTINGS] = settings
    if "forward" in vars(model):
        model.forward = vars(model)["forward"]  # `_Patched.__setattr__` wraps it
    if "trl" in (model.model_tags or ()):  # a trainer has it already
        _connect_trl(model)


def uninstall(model: Any) -> None:
    """Where another library has since wrapped our class or `forward`, ours stays, and is idle."""
    _heads.forget(model.get_output_embeddings())
    if isinstance(model, _Patched):
        _trl.disconnect(model)
        _remove_from(vars(model))
        model.__class__ = _stock_class(model)


def is_installed(model: Any) -> bool:
    return _SETTINGS in vars(model)


def _connect_trl(model: Any) -> None:
    if not _trl.connect(model):  # the trainers of other releases read a training step's logits
        vars(model)[_SETTINGS] = Settings(True, None, vars(model)[_SETTINGS].generate)


def _stock_class(model: Any) -> type:
    stock: type = vars(type(model)).get("_oarlock_stock_class", type(model))
    return stock


def _remove_from(state: dict[str, Any]) -> None:
    state.pop(_SETTINGS, None)
    if _is_our_wrapper(state.get("forward")):
        state["forward"] = state["forward"].args[1]


def _call(model: Any, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    settings = getattr(model, _SETTINGS, None)
    if settings is not None:
        if options.get("fused_lm_head"):  # TRL is about to bypass the output layer
            return _trl.run(forward, arguments, options)
        position = model._oarlock_labels_position
        labels = arguments[position] if len(arguments) > position else options.get("labels")
        if labels is not None:
            return run_with_labels(model, settings, forward, arguments, options)
    return forward(*arguments, **options)


def _sample(model: Any, /, *arguments: Any, **options: Any) -> Any:
    """`generate()` calls this method for greedy search and for sampling."""
    stock = functools.partial(GenerationMixin._sample, model)
    settings = getattr(model, _SETTINGS, None)
    if settings is None or not settings.generate:
        return stock(*arguments, **options)
    return _generate.sample(model, stock, *arguments, **options)


def _is_our_wrapper(forward: Any) -> bool:
    return isinstance(forward, functools.partial) and forward.func is _call


class _Patched:
    """What every patched class has, besides its `forward`."""

    def __setattr__(self: Any, name: str, value: Any) -> None:
        """Other libraries set and restore `forward` on the instance, which would hide ours."""
        if name == "forward" and _SETTINGS in vars(self):
            own = type(self).forward
            function = getattr(value, "__func__", None)
            stock = self._oarlock_stock_class.forward
            if function in (own, stock, inspect.unwrap(stock)) and value.__self__ is self:
                vars(self).pop(name, None)
                return
            if _trl.is_its_forward(inspect.unwrap(value, stop=_trl.is_its_forward)):
                _connect_trl(self)
            # TRL's `forward` claims to wrap ours, but does not always call it.
            inner = inspect.unwrap(
                value, stop=lambda each: _is_our_wrapper(each) or _trl.is_its_forward(each)
            )
            if not _is_our_wrapper(inner) and getattr(inner, "__func__", inner) is not own:
                value = functools.update_wrapper(functools.partial(_call, self, value), value)
        super().__setattr__(name, value)

    def add_model_tags(self: Any, tags: list[str] | str) -> None:
        """Each of TRL's trainers tags its model as it starts, even if it leaves `forward` alone."""
        super().add_model_tags(tags)  # type: ignore[misc]
        if _SETTINGS in vars(self) and "trl" in self.model_tags:
            _connect_trl(self)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        """A pickle holds the stock model."""
        state = self.__getstate__()
        _remove_from(state)
        return object.__new__, (_stock_class(self),), state


def _copy(model: Any, memo: dict[int, Any] | None = None) -> Any:
    """A copy stays patched. By default it would be made as a pickle is."""
    twin = object.__new__(type(model))
    state = model.__getstate__()
    if memo is not None:
        memo[id(model)] = twin
        state = copy.deepcopy(state, memo)
    twin.__setstate__(state)
    if _trl.is_connected(model):
        _trl.connect(twin)
    return twin


@functools.cache
def _patched_class(stock: Any) -> type:
    def forward(self: Any, *arguments: Any, **options: Any) -> Any:
        return _call(self, functools.partial(stock.forward, self), *arguments, **options)

    # Trainer and generate() read the signature. Accelerate would strip a `functools.wraps`.
    signature = inspect.signature(stock.forward)
    vars(forward)["__signature__"] = signature
    forward.__doc__ = stock.forward.__doc__
    members = {
        "forward": forward,
        "_oarlock_stock_class": stock,
        "_oarlock_labels_position": list(signature.parameters).index("labels") - 1,
        # Transformers finds a model's source and its entries in registries by these names.
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "__doc__": stock.__doc__,
        **{name: _copy for name in ("__copy__", "__deepcopy__") if not hasattr(stock, name)},
    }
    if getattr(stock, "_sample", None) is GenerationMixin._sample:  # a loop of its own stays
        members["_sample"] = _sample
    kind: type = type(stock)(stock.__name__, (_Patched, stock), members)
    return kind
