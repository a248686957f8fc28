"""What a patched model does when it is called."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._dynamo.eval_frame import skip_code
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

import oarlock.torch
from oarlock.transformers import _traced
from oarlock.transformers._ctc import OurCtcLoss, is_ctc_model
from oarlock.transformers._fusion import Fusing, active_fusings, classes_of, saved_tensor_hooks
from oarlock.transformers._output import without_logits


class Settings:
    """What `patch` was given. A shallow copy or a replica of the model shares it."""

    def __init__(self, keep_logits: bool, gradient_sampling: float | None, generate: bool) -> None:
        self.keep_logits = keep_logits
        self.gradient_sampling = gradient_sampling
        self.generate = generate
        self.has_warned = False


def run_with_labels(
    model: Any, settings: Settings, forward: Callable[..., Any], arguments: Any, options: Any
) -> Any:
    if is_ctc_model(model):
        with OurCtcLoss():
            return forward(*arguments, **options)
    if any(fusing.model is model for fusing in active_fusings()):  # we are around `forward` twice
        return forward(*arguments, **options)
    if settings.keep_logits or _must_return_logits():
        with _OurCrossEntropy():
            return forward(*arguments, **options)
    fusing = Fusing(model, settings.gradient_sampling)
    output = fusing.run(forward, *arguments, **options)
    if fusing.grad_enabled:
        output = without_logits(output)
    _warn_if_computed(fusing, settings)
    return output


# torch.compile traces these as part of one whole graph. If the graph breaks, they run as ordinary
# Python, and `Fusing` then knows that it needs lazy tensors.
for _function in (run_with_labels, Fusing.__init__, Fusing.run):
    skip_code(_function.__code__)


def _must_return_logits() -> bool:
    """An exported model or a compiled evaluation cannot know whether its logits will be read.

    Forward mode needs them all for the tangent of the loss, so fusing would save nothing.
    """
    if _traced.is_exporting() or forward_ad._current_level >= 0:
        return True
    return bool(torch.compiler.is_compiling()) and not torch.is_grad_enabled()


def _warn_if_computed(fusing: Fusing, settings: Settings) -> None:
    computed = [product for product in fusing.products if product.why_computed()]
    if settings.has_warned or (fusing.products and not computed):
        return
    if computed:
        product = computed[0]
        cause = f"the fused head cannot express this step on them: {product.why_computed()}"
        token_bytes, tokens = product.token_bytes, 0 if fusing.traced else product.tokens
    else:
        layer = type(fusing.head).__name__
        cause = (
            f"its output layer, {layer}, calls no linear or matmul on ordinary CPU or CUDA "
            "tensors, or is compiled apart from the patched model"
        )
        token_bytes, tokens = 4 * classes_of(fusing.model), 0
    if not fusing.traced:  # a traced call warns only as it is compiled
        settings.has_warned = True
    _warn(type(fusing.model).__name__, cause, token_bytes, tokens)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn(model: str, cause: str, token_bytes: int, tokens: int) -> bool:
    """A warning would break a graph, so torch.compile just runs this as it compiles."""
    total = f" ({tokens * token_bytes / 2**20:.3g} MiB in this call)" if tokens else ""
    warnings.warn(
        f"patch: {model} computes its logits in full, since {cause}. The results are the stock "
        f"model's. The logits take {token_bytes / 2**10:.4g} KiB of memory for each token{total}, "
        "and the loss and its gradient take a few times that.",
        stacklevel=2,
    )
    return True


class _OurCrossEntropy(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._hooks = None if torch.compiler.is_compiling() else saved_tensor_hooks()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if function is F.cross_entropy and (
            torch.compiler.is_compiling() or saved_tensor_hooks() == self._hooks
        ):
            return oarlock.torch.cross_entropy(*arguments, **options)
        return function(*arguments, **(options or {}))
