"""What waits for the backward pass in `oarlock.torch`, and who can see it."""

import contextlib
import weakref
from functools import partial

import pytest
import torch
from calls import CALLS, arguments, each_call, results_and_gradients
from head_cases import (
    CLASSES,
    TOKENS,
    WIDTH,
    assert_near,
    each_kind,
    head_case,
    small_weights_count,
    trained,
)
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import oarlock.torch as ot
from oarlock.torch._adapter import ADAPTER
from oarlock.torch._operator import FRONT_END


@pytest.fixture(autouse=True)
def small_weights():
    with small_weights_count():
        yield


@pytest.fixture(params=["a plain loss", *TOKENS])
def case(request):
    """A function of tensors that all need a gradient, and those."""
    if request.param not in TOKENS:
        labels = torch.randint(700, (6,))
        return lambda x: ot.cross_entropy(x, labels), [torch.randn(6, 700, requires_grad=True)]
    _, tensors = head_case("labels", TOKENS[request.param])
    labels = tensors["target"]
    return lambda x, w, b: ot.linear_cross_entropy(x, w, labels, linear_bias=b), trained(tensors)


@pytest.fixture
def made(monkeypatch):
    """Weak references to the memory of what our kernels wrote, but for scalars."""
    references = []

    def spying(function):
        def spy(*given):
            results = function(*given)
            tensors = results if isinstance(results, tuple) else [results]
            large = [tensor for tensor in tensors if tensor is not None and tensor.dim() > 0]
            references.extend(weakref.ref(tensor.untyped_storage()) for tensor in large)
            return results

        return spy

    for name in ("run", "empty", "cast", "concatenate"):
        monkeypatch.setattr(ADAPTER, name, spying(getattr(ADAPTER, name)))
    monkeypatch.setattr(FRONT_END, "detour", ADAPTER.run)
    return references


def waiting_bytes(references, inputs):
    given = {tensor.untyped_storage().data_ptr() for tensor in inputs}
    alive = {s.data_ptr(): s.nbytes() for r in references if (s := r()) is not None}
    return sum(size for address, size in alive.items() if address not in given)


def under(context, function, *inputs):
    with context():
        return function(*inputs)


def off_heap():
    return saved_tensors_hooks(
        lambda t: (t.detach().numpy().copy(),), lambda packed: torch.from_numpy(packed[0])
    )


selective = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
HIDING = {
    "reentrant": partial(checkpoint, use_reentrant=True),
    "checkpoint": partial(checkpoint, use_reentrant=False),
    "selective": partial(checkpoint, use_reentrant=False, context_fn=selective),
    "hooks": partial(under, off_heap),
}


def accumulated(loss, leaves, scale, **options):
    for leaf in leaves:
        leaf.grad = None
    (scale * loss).backward(**options)
    return [leaf.grad for leaf in leaves]


@pytest.mark.parametrize("way", [*HIDING, "save_on_cpu"])
@pytest.mark.parametrize("scale", [1.0, 0.3, 0.0])
def test_checkpointing_and_hooks_take_all_that_waits(case, made, way, scale):
    function, leaves = case
    plain = function(*leaves)
    assert waiting_bytes(made, leaves) >= leaves[0].nbytes
    expected = accumulated(plain, leaves, scale)
    made.clear()
    loss = HIDING.get(way, partial(under, save_on_cpu))(function, *leaves)
    if way in HIDING:
        assert waiting_bytes(made, leaves) < 1024  # the labels
    # Selective checkpointing watches each op, so the gradients are made late.
    assert_near(accumulated(loss, leaves, scale), expected, 1e-5 if way == "selective" else 0)


@each_kind
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("tokens", [1, 8, WIDTH, 2 * WIDTH])
def test_no_more_waits_than_the_logits(kind, dtype, tokens):
    name, tensors = head_case(kind, (tokens,), dtype)
    tensors["target"].clamp_(min=0) if kind == "labels" else tensors["mask"].fill_(True)
    given = {tensor.data_ptr() for tensor in tensors.values()}
    saved = getattr(ot, name)(**tensors)
    saved = [t for t in saved.grad_fn.saved_tensors if t is not None and t.data_ptr() not in given]
    elements = sum(tensor.untyped_storage().nbytes() for tensor in saved) // dtype.itemsize
    # In 16 bits, the small gradients of the hidden states and the bias are made before rounding.
    small = tokens * WIDTH + CLASSES if dtype is torch.bfloat16 or tokens == WIDTH else 0
    assert 0 < elements <= tokens * CLASSES + small


def test_sampled_gradients_of_few_tokens_are_made_late():
    _, tensors = head_case("labels", (4,))
    loss = ot.linear_cross_entropy(**tensors, gradient_sampling=2**-4)
    new = [t for t in loss.grad_fn.saved_tensors if t is not None and not t.requires_grad]
    assert sum(tensor.numel() for tensor in new) == 4 + 2 * 4  # the labels and the statistics


@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("way", ["plain", "checkpoint"])
def test_every_backward_pass_gives_the_same_bits(case, scale, way):
    function, leaves = case
    loss = HIDING[way](function, *leaves) if way in HIDING else function(*leaves)
    upstream, passes = torch.tensor(scale), []
    for retain_graph in (True, True, False):
        gradients = torch.autograd.grad(loss, leaves, upstream, retain_graph=retain_graph)
        passes.append([gradient.clone() for gradient in gradients])
        for gradient in gradients:
            gradient.zero_()
    assert passes[0][0].any()
    assert_close(passes[1:], passes[:2], rtol=0, atol=0)


@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("registered", ["before", "afterwards"])
def test_what_a_hook_keeps_is_not_changed(case, scale, registered):
    function, leaves = case
    kept = []

    def pack(tensor):
        kept.append((tensor.detach(), tensor.detach().clone()))
        return kept[-1][0]

    if registered == "before":
        loss = under(partial(saved_tensors_hooks, pack, lambda t: t), function, *leaves)
    else:
        loss = function(*leaves)
        node = loss.grad_fn
        for tensor, raw in zip(node.saved_tensors, node._raw_saved_tensors, strict=True):
            if tensor is not None and not tensor.requires_grad:
                raw.register_hooks(pack, lambda t: t)
    for gradient in torch.autograd.grad(scale * loss, leaves):
        gradient.zero_()
    assert kept and all(torch.equal(now, before) for now, before in kept)


def test_grad_takes_the_buffer_that_checkpointing_made_again(case, made):
    function, leaves = case
    gradients = accumulated(HIDING["checkpoint"](function, *leaves), leaves, 1.0)
    assert {g.data_ptr() for g in gradients} <= {s.data_ptr() for r in made if (s := r())}


def test_a_weight_may_lose_its_memory_until_the_backward_pass(case):
    """As under FSDP2."""
    function, leaves = case
    expected = accumulated(function(*leaves), leaves, 0.3)
    loss, values = function(*leaves), [leaf.detach().clone() for leaf in leaves]
    for leaf in leaves:
        leaf.untyped_storage().resize_(0)
    decoys = [torch.full_like(value, torch.nan) for value in values]
    for leaf, value in zip(leaves, values, strict=True):
        leaf.untyped_storage().resize_(value.nbytes)
        leaf.data.copy_(value)
    assert_close(accumulated(loss, leaves, 0.3), expected, rtol=0, atol=0)
    del decoys


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@each_call
@pytest.mark.parametrize("mode", [contextlib.nullcontext, Watching])
def test_inputs_from_inference_mode(name, mode):
    function, (x, *rest) = CALLS[name][0], arguments(name)
    rest = [tensor.detach() for tensor in rest]
    with torch.inference_mode():
        frozen = [tensor.clone() for tensor in rest]
    with mode():
        got, expected = (results_and_gradients(function, [x, *r]) for r in (frozen, rest))
    assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_inference_mode_may_reuse_a_target_before_the_backward_pass(reduction):
    x = torch.zeros(2, requires_grad=True)
    with torch.inference_mode():
        target = torch.tensor([1.0, -1.0])
    loss = ot.l1_loss(x, target, reduction=reduction)
    with torch.inference_mode():
        target.neg_()
    (2 * loss).sum().backward()
    assert x.grad.tolist() == [-2, 2]


@pytest.mark.parametrize("tokens", TOKENS.values(), ids=TOKENS)
def test_a_teachers_weight_from_inference_mode_is_not_copied(tokens):
    _, tensors = head_case("teacher", tokens)
    tensors |= {
        "teacher_input": torch.randn(*tokens, 16),
        "teacher_weight": torch.randn(CLASSES, 16),
    }
    expected = accumulated(ot.linear_kl_div(**tensors), trained(tensors), 0.3)
    with torch.inference_mode():
        teacher = {name: tensors[name].clone() for name in ("teacher_input", "teacher_weight")}
    loss = ot.linear_kl_div(**tensors | teacher)
    assert loss.grad_fn.saved_tensors[3].data_ptr() == teacher["teacher_weight"].data_ptr()
    assert_close(accumulated(loss, trained(tensors), 0.3), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["mse", "labels", "teacher", "top-k teacher"])
def test_compiled_code_takes_inputs_from_inference_mode(name):
    function, (x, *rest) = CALLS[name][0], arguments(name)
    rest = [tensor.detach() for tensor in rest]
    with torch.inference_mode():
        frozen = [tensor.clone() for tensor in rest]
    torch.compiler.reset()
    compiled = torch.compile(
        lambda x, *rest: function(x, *[t[:] for t in rest]), fullgraph=True, backend="aot_eager"
    )
    expected = results_and_gradients(function, [x, *rest])
    for others in (rest, frozen):
        assert_close(results_and_gradients(compiled, [x, *others]), expected)
