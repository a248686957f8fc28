"""Follows the logits from a model's output layer to its loss, and fuses the two.

The model's own forward runs. The output layer's product gives a lazy tensor, and beside it we keep
a `Formula`. A cross-entropy of logits that still have a formula is evaluated from that, so the
lazy tensor is never computed. After any other step the model simply goes on with the tensor.

torch.compile needs no lazy tensor: it traces the real product, and drops it if nothing reads it.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from oarlock.transformers import _formula, _traced
from oarlock.transformers._formula import Formula
from oarlock.transformers._lazy import Tape, only_signals, recording, refuse_gradient

_METADATA = (int, str, torch.Size, torch.dtype, torch.device, torch.layout)


class Product:
    """One product of the output layer, and what has become of it."""

    def __init__(self, tape: Tape | None) -> None:
        self.tape = tape
        self.obstacle: str | None = None  # the first step that the fused head cannot express
        self.is_bypassed = False  # whether a fused loss takes its gradient past the logits
        self.tokens = 0
        self.token_bytes = 0
        self.backward_signals: list[Callable[..., Any]] = []

    def bypass(self) -> None:
        self.is_bypassed = True
        if self.tape is not None:
            self.tape.is_bypassed = True

    def why_computed(self) -> str | None:
        """The step that needs the real logits, if one does."""
        reader = None if self.tape is None else self.tape.reader
        return self.obstacle or reader


class _Logits:
    def __init__(self, tensor: Tensor, formula: Formula, product: Product) -> None:
        self.tensor = tensor
        self.formula = formula
        self.product = product
        self.changed_by: str | None = None  # an in-place step on what may be the same memory


class Fusing(TorchFunctionMode):
    """Watches one call of one model, on one thread."""

    def __init__(self, model: Any, gradient_sampling: float | None = None) -> None:
        super().__init__()
        self.model = model
        self.head: nn.Module = model.get_output_embeddings()
        self.gradient_sampling = gradient_sampling
        self.traced = torch.compiler.is_compiling()
        self.grad_enabled = torch.is_grad_enabled()
        self.saved_tensor_hooks = None if self.traced else saved_tensor_hooks()
        self.in_head = False
        self.products: list[Product] = []
        self.logits: list[_Logits] = []

    def run(self, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        hooks: Any = self.head._forward_pre_hooks
        if self.traced:  # torch.compile can replace this dict, but not add to it
            self.head._forward_pre_hooks = OrderedDict([*hooks.items(), (-1, _note_head)])
        else:  # in place and under a key of our own, since calls on other threads share it
            hooks[-id(self)] = _note_head
        try:
            with self:
                return forward(*arguments, **options)
        finally:
            if self.traced:
                self.head._forward_pre_hooks = hooks
            else:
                del hooks[-id(self)]

    def formula_of(self, tensor: Any) -> Formula | None:
        found = self._find(tensor)
        if found is None or found.changed_by or found.product.why_computed():
            return None
        return found.formula

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if not (self.in_head or self.logits):
            return function(*arguments, **(options or {}))
        if self.traced:
            return self._handle(function, arguments, options or {})
        if torch.compiler.is_compiling() and _traced.must_be_one_graph():
            return function(*arguments, **(options or {}))
        # A part of the model may be compiled. Its graph ends here, so that logits can stay lazy.
        return _handle_uncompiled(self, function, arguments, options or {})

    def _handle(self, function: Any, arguments: Any, options: Any) -> Any:
        name = getattr(function, "__name__", "")
        found = [self._find(value) for value in _flattened([arguments, options])]
        touched = [logits for logits in found if logits is not None]
        if not touched:
            formula = _formula.of_product(name, arguments, options) if self.in_head else None
            if formula is None or formula.weight.shape[0] != classes_of(self.model):
                return function(*arguments, **options)
            return self._multiply(formula)
        # An autograd.Function runs its steps without grad mode, and gives them its own gradient.
        if len(touched) == 1 and torch.is_grad_enabled() == self.grad_enabled:
            result = self._try_to_fuse(touched[0], name, function, arguments, options)
            if result is not None:
                return result

        earlier = [logits.product.why_computed() or logits.changed_by for logits in touched]
        result = function(*arguments, **options)
        is_attribute = name == "__get__"
        if isinstance(result, _METADATA) or name == "stride" or (is_attribute and result is None):
            return result
        for logits, step in zip(touched, earlier, strict=True):
            logits.product.obstacle = step or (function.__self__.__name__ if is_attribute else name)
        return result

    def _try_to_fuse(
        self, logits: _Logits, name: str, function: Any, arguments: Any, options: Any
    ) -> Any:
        """Make a call on the logits without computing them, or return None."""
        product = logits.product
        family = [each for each in self.logits if each.product is product]
        if self.traced and name == "cross_entropy" and not product.obstacle:
            product.obstacle = _traced.other_use([each.tensor for each in family]) or None
        if self.traced and name == "register_hook" and product.is_bypassed:
            refuse_gradient(name)
        commutes = name in ("mul", "add") and len(arguments) == 2
        operands = arguments[::-1] if commutes and arguments[1] is logits.tensor else arguments
        formula = self.formula_of(operands[0]) if operands else None
        if formula is None:
            return None
        if name == "cross_entropy" and _is_of_labels(*arguments, **options):
            if not self.traced and saved_tensor_hooks() != self.saved_tensor_hooks:
                return None
            return self._cross_entropy(logits, formula, arguments[1:], options)
        if name == "register_hook" and only_signals(arguments[1]):
            product.backward_signals.append(arguments[1])
            return function(*arguments, **options)
        formula = _formula.after_step(formula, name, operands, options)
        if formula is None:
            return None
        if name in _formula.IN_PLACE:
            for each in family:
                each.changed_by = name
        return self._follow(formula, product, function, arguments, options)

    def _multiply(self, formula: Formula) -> Tensor:
        self.in_head = False
        hidden, weight, bias = formula.hidden, formula.weight, formula.bias
        if not _formula.can_be_fused(formula) or torch.is_grad_enabled() != self.grad_enabled:
            return torch.nn.functional.linear(hidden, weight, bias)
        # The product is made later, from the values that its factors have now.
        hidden, bias = hidden.clone(), None if bias is None else bias.clone()
        weight = weight.clone() if self._may_change(weight) else weight.view_as(weight)
        product = Product(None if self.traced else Tape())
        self.products.append(product)
        factors = (hidden, weight, bias)
        logits = self._follow(Formula(*factors), product, torch.nn.functional.linear, factors, {})
        product.tokens = logits.numel() // logits.shape[-1]
        product.token_bytes = logits.shape[-1] * logits.element_size()
        return logits

    def _may_change(self, weight: Tensor) -> bool:
        """Whether other code runs that could write to the weight, or free it, before it is used.

        FSDP's hook frees it, and a layer that adds noise to it takes the noise away again.
        """
        around = modules_down_to(self.model, self.head)
        if self.grad_enabled:  # nothing reads the logits once the model's own hooks run
            around = around[1:]
        if any(module._forward_hooks for module in [*around, *self.head.modules()]):
            return True
        head = self.head
        is_linear = type(head).forward is nn.Linear.forward and "forward" not in head.__dict__
        is_temporary = not self.traced and not weight.is_leaf and not weight._is_view()
        return not (is_linear or is_temporary)

    def _follow(
        self,
        formula: Formula,
        product: Product,
        function: Callable[..., Any],
        arguments: Any,
        options: Any,
    ) -> Tensor:
        if product.tape is None:
            result: Tensor = function(*arguments, **options)
        else:
            with recording(product.tape):
                result = function(*arguments, **options)
        self.logits.insert(0, _Logits(result, formula, product))
        return result

    def _cross_entropy(
        self, logits: _Logits, formula: Formula, arguments: Any, options: Any
    ) -> Tensor:
        loss = formula.cross_entropy(self.gradient_sampling, *arguments, **options)
        if loss.requires_grad:
            logits.product.bypass()
            for signal in logits.product.backward_signals:
                loss.register_hook(signal)  # type: ignore[no-untyped-call]
        dtype, device = logits.tensor.dtype, logits.tensor.device
        if torch.is_autocast_enabled(device.type):
            dtype = torch.promote_types(dtype, torch.float32)
        return loss.to(device, dtype)

    def _find(self, value: Any) -> _Logits | None:
        """The latest entry, since a step may return the tensor that it was given."""
        for logits in self.logits if isinstance(value, Tensor) else ():
            if logits.tensor is value:
                return logits
        return None


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _handle_uncompiled(fusing: Fusing, *call: Any) -> Any:
    return fusing._handle(*call)


def classes_of(model: Any) -> int:
    classes: int | None = getattr(model.get_output_embeddings(), "out_features", None)
    return classes or model.config.get_text_config(decoder=True).vocab_size


def saved_tensor_hooks() -> Any:
    """Other hooks than at the model's start mean that a checkpoint may hold just a part of it.

    That part would run again without us, and save other tensors than our loss does.
    """
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


def active_fusings() -> list[Fusing]:
    modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return [mode for mode in modes if isinstance(mode, Fusing)]


def _note_head(module: nn.Module, _: Any) -> None:
    for fusing in active_fusings():
        if fusing.head is module:
            fusing.in_head = True


def _is_of_labels(input: Tensor, target: Tensor, *_: Any, **options: Any) -> bool:
    """Whether a cross-entropy is of [tokens, classes] against class labels."""
    return input.dim() == 2 and target.dtype == torch.int64 and _formula.is_plain(target)


def modules_down_to(root: nn.Module, target: nn.Module) -> list[nn.Module]:
    """From the root to the target's parent, or nothing if the target is not in the root."""
    children = list(root.children())
    if any(child is target for child in children):
        return [root]
    for child in reversed(children):  # the head comes last, after the large backbone
        if below := modules_down_to(child, target):
            return [root, *below]
    return []


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in _flattened(item)]
    return [value]
