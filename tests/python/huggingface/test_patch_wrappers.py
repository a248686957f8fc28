"""A patched model stays fused, on its own weights, when it is copied, wrapped or compiled."""

import copy
import functools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import accelerate
import pytest
import torch
import transformers
from accelerate.hooks import AlignDevicesHook, add_hook_to_module, remove_hook_from_module
from language_models import VOCABULARY, tiny
from patched_steps import assert_same_step, batch, is_patched, pair, step
from torch._dynamo.backends.common import aot_autograd
from torch.testing import assert_close

import oarlock.transformers
from oarlock.transformers import patch, unpatch

pytestmark = pytest.mark.filterwarnings("error:patch")  # the warning that logits are computed


def test_a_deep_copy_is_patched_and_independent():
    original = patch(tiny())
    twin = copy.deepcopy(original)
    unpatch(original)
    assert_same_step(twin, original)


def test_is_patched_follows_the_model():
    model = tiny()
    wrapped = torch.compile(model)
    assert not oarlock.transformers.is_patched(model)
    patch(wrapped, keep_logits=True)
    assert all(map(oarlock.transformers.is_patched, (model, wrapped, copy.deepcopy(model))))
    assert not oarlock.transformers.is_patched(unpatch(wrapped))
    with pytest.raises(TypeError, match="is_patched: model: expected a Transformers model"):
        oarlock.transformers.is_patched(torch.nn.Linear(1, 1))


def test_true_is_no_threshold_for_sampled_gradients():
    model = tiny()
    with pytest.raises(TypeError, match="gradient_sampling: expected a number, got True"):
        patch(model, gradient_sampling=True)
    assert not oarlock.transformers.is_patched(model)


def test_a_pickle_loads_unpatched():
    model = pickle.loads(pickle.dumps(patch(tiny())))
    assert type(model) is transformers.LlamaForCausalLM
    assert b"oarlock" not in pickle.dumps(patch(tiny()))
    assert not is_patched(model)
    assert is_patched(patch(model))


def test_another_wrapper_of_forward_is_kept():
    model, calls = tiny(), []
    stock = model.forward
    model.forward = theirs = functools.wraps(stock)(lambda **x: calls.append(1) or stock(**x))
    patch(model)
    calls.clear()
    assert is_patched(model)
    assert calls == [1]
    assert unpatch(model).forward is theirs


def test_save_pretrained_names_the_stock_class(tmp_path):
    patch(tiny()).save_pretrained(tmp_path)
    assert transformers.AutoConfig.from_pretrained(tmp_path).architectures == ["LlamaForCausalLM"]


def test_forward_is_patched_too():
    model = patch(tiny())
    assert is_patched(model.forward)
    assert type(unpatch(model)) is transformers.LlamaForCausalLM


@pytest.mark.parametrize("twin_of", [copy.copy, torch.nn.Module._replicate_for_data_parallel])
def test_a_shallow_copy_runs_its_own_weights(twin_of):
    original = patch(tiny())
    twin = twin_of(original)
    twin._modules = dict(twin._modules)
    twin.lm_head = torch.nn.Linear(32, VOCABULARY, bias=False)
    torch.nn.init.zeros_(twin.lm_head.weight)
    assert twin(**batch()).loss.item() == pytest.approx(math.log(VOCABULARY))
    assert is_patched(twin)
    unpatch(twin)
    assert is_patched(original)


def test_threads_share_a_model():
    patched, stock = pair(tiny())
    with ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: patched(**batch()).loss, range(24)))
    assert_close(losses, [stock(**batch()).loss] * 24)


@pytest.fixture
def accelerator():
    def reset():
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)

    reset()
    yield accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    reset()


WRAPPINGS = [
    ("prepare", "unwrap", "hook", "unhook"),
    ("prepare", "hook", "unhook", "unwrap"),
    ("hook", "prepare", "unwrap", "unhook"),
    ("hook", "unhook", "prepare", "unwrap"),
]
ORDERS = [(*steps[:i], "patch", *steps[i:]) for steps in WRAPPINGS for i in range(5)]


def test_accelerate_in_any_order(accelerator):
    steps = {
        "patch": patch,
        "prepare": accelerator.prepare,
        "unwrap": functools.partial(accelerator.unwrap_model, keep_fp32_wrapper=False),
        "hook": lambda model: add_hook_to_module(
            model, AlignDevicesHook("cpu", io_same_device=True)
        ),
        "unhook": remove_hook_from_module,
    }
    original = tiny()
    for order in ORDERS:
        model, stock = copy.deepcopy(original), copy.deepcopy(original)
        for count, name in enumerate(order, start=1):
            model, stock = steps[name](model), stock if name == "patch" else steps[name](stock)
            assert is_patched(model) == ("patch" in order[:count]), order[:count]
            assert_close(model(**batch()).loss, stock(**batch()).loss, rtol=2e-3, atol=0)
        assert_same_step(model, stock, tolerance=3e-2)
        assert torch.equal(unpatch(model)(**batch()).logits, stock(**batch()).logits)


@pytest.mark.parametrize("patch_first", [False, True])
def test_offloading(patch_first):
    stock = tiny()
    model = copy.deepcopy(stock)
    offload = functools.partial(accelerate.cpu_offload, execution_device="cpu")
    model = offload(patch(model)) if patch_first else patch(offload(model))
    assert model.lm_head.weight.is_meta
    assert is_patched(model)
    assert_close(model(**batch()).loss, stock(**batch()).loss)
    with torch.no_grad():
        assert torch.equal(model(**batch()).logits, stock(**batch()).logits)


def test_a_device_map(tmp_path):
    stock = tiny()
    stock.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map={"model": "cpu", "lm_head": "disk"}, offload_folder=tmp_path / "disk"
    )
    assert is_patched(patch(model))
    assert_close(model(**batch()).loss, stock(**batch()).loss)


@pytest.fixture
def compiled():
    """Compiles a model, and notes the shapes that the optimised graphs compute."""

    def note(graph, _):
        values = [node.meta.get("val") for node in graph.graph.nodes]
        shapes.update(tuple(map(int, v.shape)) for v in values if isinstance(v, torch.Tensor))
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    def compile(model, **options):
        model.compile(backend=aot_autograd(fw_compiler=note), **options)
        return model

    shapes = set()
    compile.has_logits = lambda: bool(shapes & {(3, 12, VOCABULARY), (36, VOCABULARY)})
    torch.compiler.reset()
    yield compile
    torch.compiler.reset()


def test_one_whole_graph(compiled):
    patched, stock = pair(tiny("gemma2"))
    assert_same_step(compiled(patched, fullgraph=True), stock)
    assert not compiled.has_logits()
    tokens = batch()["input_ids"]
    assert_close(patched(tokens).logits, stock(tokens).logits)
    assert compiled.has_logits()


@pytest.mark.full
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@torch._dynamo.config.patch({"capture_scalar_outputs": True} if torch.__version__ < "2.16" else {})
def test_sampled_gradients_in_one_graph(backend):
    stock = tiny()
    patched = patch(copy.deepcopy(stock), gradient_sampling=0.25)
    torch.compiler.reset()
    patched.compile(fullgraph=True, backend=backend)
    gradients = []
    for _ in range(2):
        loss = patched(**batch()).loss
        assert_close(loss, stock(**batch()).loss)
        gradients += torch.autograd.grad(loss, patched.lm_head.weight)
    assert not torch.equal(*gradients)  # each step draws its own seed


@pytest.mark.full
def test_a_compiled_evaluation(compiled):
    patched, stock = pair(tiny())
    with torch.no_grad():
        assert_close(compiled(patched, fullgraph=True)(**batch())[:2], stock(**batch())[:2])


@pytest.mark.full
def test_a_graph_with_breaks(compiled):
    patched, stock = pair(tiny("gemma2"))
    patched.model.norm.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    assert_same_step(compiled(patched), stock)
    assert not compiled.has_logits()


@pytest.mark.full
@pytest.mark.xfail(torch.__version__ < "2.9", reason="its Inductor writes invalid C++", strict=True)
def test_inductor_with_dynamic_shapes():
    patched, stock = pair(tiny())
    torch.compiler.reset()
    patched.compile(fullgraph=True, dynamic=True)
    for length in (12, 9):
        assert_same_step(patched, stock, {k: v[:, :length] for k, v in batch().items()})


@pytest.mark.full
@pytest.mark.parametrize("part", ["forward", "lm_head"])
def test_a_part_that_is_one_graph(part):
    model = tiny()
    stock = copy.deepcopy(model)
    torch.compiler.reset()
    setattr(model, part, torch.compile(getattr(model, part), fullgraph=True, backend="aot_eager"))
    with pytest.warns(UserWarning, match="compiled apart"):
        (output, got), (expected, wanted) = step(patch(model), batch()), step(stock, batch())
    assert_close((output.loss, [*got.values()]), (expected.loss, [*wanted.values()]))


def mask_a_class(_, __, logits):
    logits[..., 0] = -5.0


def halve_a_view(_, __, logits):
    logits[0].div_(2)


def double_the_gradient(_, __, logits):
    logits.register_hook(lambda gradient: 2 * gradient)


@pytest.mark.full
@pytest.mark.parametrize("hook", [mask_a_class, halve_a_view, double_the_gradient])
def test_a_whole_graph_that_needs_its_logits(compiled, hook):
    if hook is double_the_gradient and torch.__version__ < "2.16":
        pytest.skip("older releases cannot compile a gradient hook in the stock model either")
    patched, stock = pair(tiny())
    for model in (patched, stock):
        model.lm_head.register_forward_hook(hook)
    with pytest.warns(UserWarning, match="computes its logits in full"):
        assert_same_step(compiled(patched, fullgraph=True), stock)
