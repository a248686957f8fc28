"""Puts a wrapper in front of one model's forward, and takes it away again."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

import oarlock.torch
from oarlock._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from oarlock.transformers._logits import Deferred, Deferring, HeadError

Model = TypeVar("Model", bound=nn.Module)

_PATCHES = "_oarlock_patches"
_CHECKED_SPREAD = 16.0  # of the logits: enough for the usual soft caps, 15 to 50, to move the loss


@dataclass
class _Patch:
    """It lives on the model, not in a closure, so that a deep copy gets its own."""

    wrapper_id: int  # the function itself would keep the model from being pickled
    replaced: Callable[..., Any] | None  # a forward that another library had set on the instance
    keep_logits: bool
    gradient_sampling: float | None = None
    active: bool = True


def patch(
    model: Model, keep_logits: bool = False, *, gradient_sampling: float | None = None
) -> Model:
    """Make a causal language model compute its loss without the logits, and return it.

    Given `labels`, the model then returns None for `logits`. With `keep_logits` it returns them,
    and only their cross-entropy is Oarlock's. Without `labels` the model is stock.
    `gradient_sampling` is that of `oarlock.torch.linear_cross_entropy`.

    Raises ValueError, and leaves the model unpatched, if its head or loss cannot be honoured or
    its loss on a small batch is not the stock model's.
    """
    if keep_logits and gradient_sampling is not None:
        raise ArgumentError(
            "patch: gradient_sampling: expected None with keep_logits, as the model then makes "
            f"the products itself, got {gradient_sampling}"
        )
    inner = _pretrained("patch", model)
    head = inner.get_output_embeddings()
    takes_labels = "labels" in inspect.signature(type(inner).forward).parameters
    if head is None or inner.config.is_encoder_decoder or not takes_labels:
        raise UnsupportedError(
            f"patch: model: expected a causal language model, got {type(inner).__name__}"
        )
    unpatch(inner)
    # An untrained model's logits are so near 0 that a wrong scale or cap would not show.
    _, logits = _trial_loss(inner, head, 1.0)
    gain = max(1.0, _CHECKED_SPREAD / (float(logits.float().std()) or math.inf))
    expected, _ = _trial_loss(inner, head, gain)
    tolerance = max(1e-4, 2 * torch.finfo(logits.dtype).eps)  # the stock logits are rounded
    _install(inner, keep_logits, gradient_sampling)
    try:
        loss, _ = _trial_loss(inner, head, gain)
        if not math.isclose(loss, expected, rel_tol=tolerance):
            raise UnsupportedError(
                f"patch: {type(inner).__name__}: expected the stock model's loss on a small batch, "
                f"{expected:.6g}, got {loss:.6g}"
            )
    except BaseException:
        unpatch(inner)
        raise
    return model


def unpatch(model: Model) -> Model:
    """Undo `patch`, if the model is patched, and return it."""
    inner = _pretrained("unpatch", model)
    patches: list[_Patch] = vars(inner).get(_PATCHES, [])
    if not patches:
        return model
    # Under another library's wrapper, ours has to stay, and passes every call through.
    patches[-1].active = False
    if id(getattr(inner.forward, "__func__", None)) == patches[-1].wrapper_id:
        replaced = patches.pop().replaced
        del vars(inner)["forward"]
        if replaced is not None:
            vars(inner)["forward"] = replaced
        if not patches:
            del vars(inner)[_PATCHES]
    return model


def _pretrained(caller: str, model: nn.Module) -> PreTrainedModel:
    """The model itself, or the one inside a PEFT, distributed or compiled wrapper."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise ArgumentTypeError(
        f"{caller}: model: expected a Transformers model, got {type(model).__name__}"
    )


def _install(model: PreTrainedModel, keep_logits: bool, sampling: float | None) -> None:
    patches = vars(model).setdefault(_PATCHES, [])
    wrapper = _wrapper(type(model), len(patches))
    patches.append(_Patch(id(wrapper), vars(model).get("forward"), keep_logits, sampling))
    # A bound method, as Accelerate rebinds what it finds; not a hook, as PEFT calls `forward`.
    vars(model)["forward"] = MethodType(wrapper, model)


def _wrapper(kind: type[PreTrainedModel], index: int) -> Callable[..., Any]:
    signature = inspect.signature(kind.forward)
    position = list(signature.parameters).index("labels") - 1

    def forward(model: PreTrainedModel, /, *arguments: Any, **options: Any) -> Any:
        state: _Patch = getattr(model, _PATCHES)[index]
        stock = state.replaced or MethodType(kind.forward, model)
        labels = arguments[position] if len(arguments) > position else options.get("labels")
        if labels is None or not state.active:
            return stock(*arguments, **options)
        if state.keep_logits:
            with _OurCrossEntropy():
                return stock(*arguments, **options)
        try:
            # Looked up for each call, as resizing and adapters replace the layer.
            deferring = Deferring(model.get_output_embeddings(), state.gradient_sampling)
            output = deferring.run(stock, *arguments, **options)
        except HeadError as error:
            raise UnsupportedError(
                f"patch: {kind.__name__} needs its logits: {error}. "
                "Patch it with keep_logits=True, or use it unpatched."
            ) from error
        return _without_logits(output)

    # Trainer and generate() read the signature. Accelerate would strip a `functools.wraps`.
    vars(forward)["__signature__"] = signature
    forward.__doc__ = kind.forward.__doc__
    return forward


def _without_logits(output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(None if isinstance(value, Deferred) else value for value in output)
    return type(output)(**{k: v for k, v in output.items() if not isinstance(v, Deferred)})


class _OurCrossEntropy(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is F.cross_entropy:
            return oarlock.torch.cross_entropy(*arguments, **options)
        return function(*arguments, **(options or {}))


def _trial_loss(model: PreTrainedModel, head: nn.Module, gain: float) -> tuple[float, Tensor]:
    """The loss on a fixed batch, with `head`'s input times `gain`, and what `head` returned."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(model.config.get_text_config().vocab_size, (2, 8), generator=generator)
    tokens = tokens.to(model.device)
    labels = tokens.clone()
    labels[0, :3] = -100
    results: list[Tensor] = []
    modes = {module: module.training for module in model.modules()}
    with (
        head.register_forward_pre_hook(lambda _, inputs: (gain * inputs[0], *inputs[1:])),
        head.register_forward_hook(lambda _, inputs, result: results.append(result)),
        torch.random.fork_rng(devices=[]),  # layer drop draws a number even in evaluation
        torch.no_grad(),
    ):
        try:
            model.eval()
            output = model.forward(input_ids=tokens, labels=labels, use_cache=False)
        finally:
            for module, training in modes.items():
                module.training = training
    if not results:
        raise UnsupportedError(f"patch: {type(model).__name__} does not call its output layer")
    return float(output[0]), results[-1]
