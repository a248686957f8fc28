"""Whatever is done to the output layer or its logits, a patched model gives the stock results."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from accelerate.big_modeling import attach_layerwise_casting_hooks
from language_models import VOCABULARY, tiny
from patched_steps import assert_same_step, batch, is_patched, lora, pair, step
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import oarlock.torch
from oarlock.transformers import patch

pytestmark = pytest.mark.filterwarnings("error:patch")  # the warning that logits are computed


def hook(change):
    return lambda model: model.lm_head.register_forward_hook(lambda _, __, logits: change(logits))


def loss(function):
    def install(model):
        model.loss_function = lambda logits, labels, **_: function(logits, labels)

    return install


def forward(function):
    def install(model):
        head = model.lm_head
        head.forward = lambda hidden: function(hidden, head.weight)

    return install


def smoothed(logits, labels):
    logits = logits[..., :-1, :].reshape(-1, logits.size(-1))
    weight = torch.linspace(1, 2, VOCABULARY)
    return F.cross_entropy(logits, labels[:, 1:].flatten(), weight, label_smoothing=0.2)


def halve(logits):
    logits /= 2


def mask_a_class(logits):
    logits[..., 0] = -5.0


def replace_the_data(logits):
    logits.data = 2 * logits.data


def halve_under_a_view(logits, labels):
    flat = logits.view(-1, VOCABULARY)
    logits /= 2
    return F.cross_entropy(flat, labels.flatten())


def halve_unrecorded(logits):
    with torch.no_grad():
        logits /= 2


def shake_the_weight(model):
    """As weight noise does, the weight is changed for the call alone."""
    model.requires_grad_(False).lm_head.requires_grad_(True)
    model.lm_head.register_forward_pre_hook(
        lambda head, _: head.weight.data.mul_(2).size() and None
    )
    model.lm_head.register_forward_hook(lambda head, *_: head.weight.data.div_(2).size() and None)


class Quantised(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = (64 * weight.detach()).to(torch.int8)

    def forward(self, hidden):
        return F.linear(hidden, self.weight / 64)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, logits):
        return logits * 1

    @staticmethod
    def backward(_, gradient):
        return -gradient


def checkpointed(reentrant):
    return forward(lambda *factors: checkpoint(F.linear, *factors, use_reentrant=reentrant))


def swap_the_weight(hidden, weight):
    """As quantisation-aware training does."""
    kept, weight.data = weight.data, weight.data.mul(4).round() / 4
    logits = F.linear(hidden.detach(), weight) + 0 * hidden.sum().expand(VOCABULARY)
    weight.data = kept
    return logits


def double_the_weight(hidden, weight):
    weight.data *= 2
    logits = F.linear(hidden.detach(), weight) + 0 * hidden.sum().expand(VOCABULARY)
    weight.data /= 2
    return logits


def checkpointed_loss(logits, labels):
    return checkpoint(smoothed, logits, labels, use_reentrant=False)


FUSED = {
    "swapped": forward(swap_the_weight),
    "changed by the layer": forward(double_the_weight),
    "scale and cap": hook(lambda z: 3 * (z / 5).tanh() / 2),
    "in place": hook(halve),
    "cap in place": hook(lambda z: 4 * z.mul_(0.25).tanh_()),
    "asks for a tensor": hook(lambda z: z / 2 if torch.is_tensor(z) else z),
    "reads the shape": hook(lambda z: z / (len(z) + z.ndim + z.numel() // 1000 + z.requires_grad)),
    "offset per class": hook(lambda z: torch.linspace(0, 2, VOCABULARY) + z),
    "custom loss": loss(smoothed),
    "two losses": loss(lambda z, y: smoothed(z[:2], y[:2]) + 3 * smoothed(z[1:], y[1:])),
    "flattened": loss(lambda z, y: F.cross_entropy(z.flatten(0, 1), y.flatten())),
    "cast": forward(lambda x, w: F.linear(x.double(), w.double()).float()),
    "matmul": forward(lambda x, w: x @ w.T),
    "keywords": forward(lambda x, w: F.linear(input=x, weight=w)),
    "normalised": forward(lambda x, w: 9 * F.linear(F.normalize(x, dim=-1), F.normalize(w))),
    "pruned": lambda model: prune.l1_unstructured(model.lm_head, "weight", 0.5),
    "parametrised": lambda model: parametrizations.weight_norm(model.lm_head),
    "quantised": lambda model: model.set_output_embeddings(Quantised(model.lm_head.weight)),
    "sequential": lambda model: model.set_output_embeddings(
        torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU(), model.lm_head)
    ),
    "changed by hooks": shake_the_weight,
    "checkpointed": checkpointed(reentrant=False),
}

# Each with a word that its warning must hold.
COMPUTED = {
    "lora": (lambda model: lora(model, "lm_head"), "add"),
    "backward hook": (
        lambda model: model.lm_head.register_full_backward_pre_hook(lambda _, g: (2 * g[0],)),
        "view_as",
    ),
    "gradient hook": (
        hook(lambda z: None if z.requires_grad and z.register_hook(F.relu) else z),
        "hook",
    ),
    "function": (hook(Reversed.apply), "mul"),
    "clamp": (hook(lambda z: z.clamp(max=1)), "clamp"),
    "masked class": (hook(mask_a_class), "setitem"),
    "through data": (hook(lambda z: z.data.div_(2).size() and z), "data"),
    "new data": (hook(replace_the_data), "data"),
    "as a plain tensor": (hook(lambda z: z.as_subclass(torch.Tensor)), "as_subclass"),
    "unrecorded": (hook(halve_unrecorded), "div"),
    "only read": (hook(lambda z: z if z.max() > 0 else None), "max"),
    "through numpy": (hook(lambda z: z / abs(z.detach().numpy()).max().item()), "detach"),
    "offset": (hook(lambda z: z + 1), "add"),
    "negative scale": (hook(lambda z: z * -1), "mul"),
    "scale per class": (hook(lambda z: torch.linspace(1, 2, VOCABULARY) * z), "mul"),
    "two caps": (hook(lambda z: z.tanh().tanh()), "tanh"),
    "rounded": (hook(lambda z: z + z.div(2, rounding_mode="floor")), "div"),
    "a view changes": (hook(lambda z: z[0].div_(2).size() and z), "div_"),
    "the base changes": (loss(halve_under_a_view), "div"),
    "fewer classes": (loss(lambda z, y: F.cross_entropy(z[0, :, :50], y[0] % 50)), "getitem"),
    "classes second": (loss(lambda z, y: F.cross_entropy(z.transpose(1, 2), y)), "transpose"),
    "soft target": (loss(lambda z, y: F.cross_entropy(z[0], z[1].softmax(-1))), "softmax"),
    "z-loss": (loss(lambda z, y: smoothed(z, y) + z.logsumexp(-1).square().mean()), "logsumexp"),
    "ours": (loss(lambda z, y: oarlock.torch.cross_entropy(z[0], y[0])), "cross_entropy"),
    "checkpointed loss": (loss(checkpointed_loss), "cross_entropy"),
    "einsum": (forward(lambda x, w: torch.einsum("bth,vh->btv", x, w)), "Linear"),
    "reentrant": (checkpointed(reentrant=True), "Linear"),
}


def changed(change, patch_first):
    stock = tiny()
    patched = patch(copy.deepcopy(stock)) if patch_first else copy.deepcopy(stock)
    for model in (patched, stock):
        torch.manual_seed(3)
        change(model)
    return (patched if patch_first else patch(patched)), stock


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize("change", FUSED.values(), ids=FUSED)
def test_fused(change, patch_first):
    patched, stock = changed(change, patch_first)
    assert_same_step(patched, stock)
    assert is_patched(patched)


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize(("change", "word"), COMPUTED.values(), ids=COMPUTED)
def test_computed_with_one_warning(change, word, patch_first):
    patched, stock = changed(change, patch_first)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same_step(patched, stock)
        with torch.inference_mode():
            assert_close(patched(**batch())[:2], stock(**batch())[:2])
    (message,) = [str(w.message) for w in caught if str(w.message).startswith("patch")]
    assert word in message
    assert f"{4 * VOCABULARY / 1024:.4g} KiB" in message


def test_under_autocast_the_computed_logits_are_the_stock_ones():
    patched, stock = changed(COMPUTED["clamp"][0], patch_first=True)
    with torch.autocast("cpu"), pytest.warns(UserWarning, match="clamp"):
        assert_same_step(patched, stock, tolerance=0)


def test_logits_that_a_hook_keeps_outlast_the_optimizer():
    kept = []
    patched, stock = changed(hook(kept.append), patch_first=True)
    step(patched, batch())
    step(stock, batch())
    patched.lm_head.weight.data.zero_()
    assert torch.equal(*kept)


@pytest.mark.parametrize("ask", [lambda z: z.register_hook(F.relu), lambda z: z.retain_grad()])
def test_the_logits_gradient_after_the_fused_loss_is_refused(ask):
    kept = []
    patched, _ = changed(hook(kept.append), patch_first=True)
    patched(**batch())
    with pytest.raises(ValueError, match="keep_logits"):
        ask(kept[0])


def test_a_checkpointed_loss_with_the_logits_kept():
    model, stock = changed(loss(checkpointed_loss), patch_first=True)
    assert_close(step(patch(model, keep_logits=True), batch())[1], step(stock, batch())[1])


def test_weights_that_are_stored_in_8_bits():
    def store(model):
        attach_layerwise_casting_hooks(model, torch.float8_e4m3fn, torch.float32)

    patched, stock = changed(store, patch_first=True)
    with torch.no_grad():
        assert_close(patched(**batch())[:2], stock(**batch())[:2])


def test_a_layer_of_the_heads_shape_is_left_alone():
    patched, stock = pair(tiny(intermediate_size=VOCABULARY))
    assert_same_step(patched, stock)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_the_whole_model_in_a_checkpoint(family, reentrant):
    gradients = []
    for model in pair(tiny(family)):
        inputs = batch()
        embedded = model.get_input_embeddings()(inputs.pop("input_ids"))
        run = lambda x, model=model, inputs=inputs: model(inputs_embeds=x, **inputs).loss  # noqa: E731
        checkpoint(run, embedded, use_reentrant=reentrant).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    assert_close(*gradients)


def test_saved_tensors_on_the_cpu():
    with torch.autograd.graph.save_on_cpu():
        assert_same_step(*pair(tiny("gemma2")))


def test_an_error_leaves_no_trace():
    patched, stock = pair(tiny())
    with pytest.raises(IndexError, match="target"):
        patched(**batch() | {"labels": torch.full((3, 12), VOCABULARY)})
    assert not patched.lm_head._forward_pre_hooks
    assert_same_step(patched, stock)
