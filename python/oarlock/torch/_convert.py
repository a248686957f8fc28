"""Switches a model to our modules, by changing the class of each module that we have.

The objects stay the same, so whatever refers to them or hangs on them does too.
"""

import inspect
import math
from typing import TypeVar

from torch import Tensor, nn
from torch.nn.utils import parametrize

from oarlock._errors import ArgumentTypeError
from oarlock.torch import _activation_modules, _loss_modules, _modules

__all__ = ["convert"]

_SOURCES = (_activation_modules, _loss_modules, _modules)

_Model = TypeVar("_Model", bound=nn.Module)
_Classes = dict[type, type[nn.Module]]


def convert(model: _Model) -> _Model:
    """Switch every activation, softmax and loss module of a model to ours, and return the model.

    It works in place, also on a model that is itself such a module. Parameters, buffers, hooks,
    parametrizations, shared modules and state-dict keys stay as they are. Transformers' own GELU,
    SiLU and Mish modules are switched too. Calls of `torch.nn.functional` are not.

    These are left alone:
        - a subclass of PyTorch's module, and a module whose `forward` was replaced;
        - a module with an option that is a tensor, infinite or NaN;
        - whatever is set up for `torch.ao.quantization`, which looks for PyTorch's exact classes.

    Our modules run PyTorch's function under TorchScript and torch.fx, and for a tensor that our
    kernels do not read, such as a sparse, nested, quantized or complex one. The softmaxes and
    activations do so in an ONNX export too, except `LogSigmoid`, `RReLU`, `Softplus` and
    `Threshold`, which PyTorch does not always export correctly.

    `torch.ao.quantization.fuse_modules` does not know our classes, so fuse before converting.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(
            f"convert: model: expected a torch.nn.Module, got {type(model).__name__}"
        )
    modules = list(model.modules())
    classes = _our_classes(modules)
    quantized = {id(inner) for m in modules if _is_for_quantization(m) for inner in m.modules()}
    for module in modules:
        ours = classes.get(parametrize.type_before_parametrizations(module))
        if ours is not None and id(module) not in quantized and _is_stock(module):
            _change_class(module, ours)
    return model


def _our_classes(modules: list[nn.Module]) -> _Classes:
    """Return our class for each stock one."""
    classes: _Classes = {
        getattr(nn, name): getattr(source, name)
        for source in _SOURCES
        for name in source.__all__
        if hasattr(nn, name)
    }
    if any(type(module).__module__ == "transformers.activations" for module in modules):
        from oarlock.torch import _transformers_modules

        classes |= _transformers_modules.CLASSES
    return classes


def _is_for_quantization(module: nn.Module) -> bool:
    return (
        getattr(module, "qconfig", None) is not None
        or type(module).__module__.startswith("torch.ao.")
        or any(type(child).__name__ == "QuantStub" for child in module.children())
    )


def _is_stock(module: nn.Module) -> bool:
    """Tell whether the module does what its class does, with options that our kernels take."""
    if "forward" in vars(module):
        return False
    # Some of Transformers' modules call `act`, which is PyTorch's function unless it was chosen.
    if (act := vars(module).get("act")) is not None:
        source = getattr(getattr(act, "func", act), "__module__", None)
        return source in ("torch._C._nn", "torch.nn.functional")
    options = [getattr(module, name, None) for name in getattr(module, "__constants__", [])]
    return not any(
        isinstance(option, Tensor) or (isinstance(option, float) and not math.isfinite(option))
        for option in options
    )


def _change_class(module: nn.Module, ours: type[nn.Module]) -> None:
    # The options that only our class has get their defaults.
    stock = inspect.signature(type(module).__init__).parameters
    for name, parameter in inspect.signature(ours.__init__).parameters.items():
        if name not in stock and not hasattr(module, name):
            setattr(module, name, parameter.default)
    if parametrize.is_parametrized(module):
        # PyTorch keeps the parametrized tensors as properties of a class that it derived for this
        # module. Deep copies share that class, so we derive a new one.
        ours = type(type(module).__name__, (ours,), dict(vars(type(module))))
    module.__class__ = ours
