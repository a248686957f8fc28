"""Our modules stand in for PyTorch's, and `convert` changes nothing but the kernels that run."""

import copy
import inspect
import io
import math
import pickle

import onnx
import pytest
import torch
from calls import results_and_gradients
from exporting import each_exporter, exported
from torch import Tensor, nn
from torch.jit._script import script  # public until TorchScript was withdrawn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

MODULES = [name for name in ot.__all__ if name[0].isupper() and hasattr(nn, name)]
ACTIVATIONS = [name for name in MODULES if not name.endswith("Loss")]
IN_PLACE = [n for n in ACTIVATIONS if "inplace" in inspect.signature(getattr(nn, n)).parameters]
# Nor are PyTorch's own.
NOT_SCRIPTABLE = {"GaussianNLLLoss", "LinearCrossEntropyLoss", "TripletMarginWithDistanceLoss"}
# These differ from the defaults, so a module that drops an option gives another result.
OPTIONS = {
    **{name: {"dim": 0} for name in ["GLU", "Softmax", "Softmin", "LogSoftmax"]},
    **{name: {"alpha": 0.5} for name in ["ELU", "CELU"]},
    **{name: {"lambd": 0.25} for name in ["Hardshrink", "Softshrink"]},
    "GELU": {"approximate": "tanh"},
    "Hardtanh": {"min_val": -0.5, "max_val": 2.0},
    "LeakyReLU": {"negative_slope": 0.25},
    "PReLU": {"num_parameters": 3},
    "RReLU": {"lower": 0.25, "upper": 0.75},
    "Softplus": {"beta": 2.0, "threshold": 3.0},
    "Threshold": {"threshold": 0.5, "value": -2.0},
    "CosineEmbeddingLoss": {"margin": -0.5},
    "TripletMarginLoss": {"margin": 3.0, "p": 3.0, "eps": 0.25, "swap": True},
    "TripletMarginWithDistanceLoss": {"margin": 3.0, "swap": True},
    "LinearCrossEntropyLoss": {"in_features": 3, "num_classes": 3, "bias": True},
}


def normalise(
    module: nn.Module, inputs: tuple[Tensor, Tensor, Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return inputs[0].log_softmax(2), inputs[1], inputs[2], inputs[3]


def stock(name, **options):
    options |= OPTIONS.get(name, {}) | ({"reduction": "sum"} if name.endswith("Loss") else {})
    module = getattr(nn, name)(**options).double().eval()
    if name == "CTCLoss":  # PyTorch's gradient is right only once it has passed a softmax
        module.register_forward_pre_hook(normalise)
    return module


def inputs_of(name):
    def reals(*shape):
        return (3 * torch.randn(shape or (4, 3), dtype=torch.float64)).requires_grad_()

    def probabilities():
        return torch.rand(4, 3, dtype=torch.float64)

    labels, signs = torch.tensor([0, 2, 1, 2]), torch.randn(4, 3).sign().double()
    if name == "CTCLoss":
        lengths = torch.tensor([4, 3, 4]), torch.tensor([2, 1, 0])
        return reals(4, 3, 3), torch.tensor([1, 1, 2]), *lengths
    if name in ACTIVATIONS:
        return [reals(4, 3, 2)]
    return {
        **dict.fromkeys(["CrossEntropyLoss", "LinearCrossEntropyLoss"], (reals(), labels)),
        **dict.fromkeys(["NLLLoss", "MultiMarginLoss"], (reals(), labels)),
        **dict.fromkeys(["HingeEmbeddingLoss", "SoftMarginLoss"], (reals(), signs)),
        "BCELoss": (probabilities().requires_grad_(), probabilities()),
        "GaussianNLLLoss": (reals(), reals(), probabilities()),
        "MarginRankingLoss": (reals(), reals(), signs),
        "CosineEmbeddingLoss": (reals(), reals(), signs[:, 0]),
        "MultiLabelMarginLoss": (reals(), torch.tensor([[2, -1, 0], [0, 1, -1]] * 2)),
        "TripletMarginLoss": (reals(), reals(), reals()),
        "TripletMarginWithDistanceLoss": (reals(), reals(), reals()),
    }.get(name, (reals(), probabilities()))


def runs_our_kernels(result):
    nodes = [result.grad_fn]
    for node in nodes:
        nodes += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return any("oarlock" in node.name().lower() for node in nodes)


def converted(module):
    return ot.convert(copy.deepcopy(module))


def test_every_activation_of_pytorchs_has_a_module():
    assert set(nn.modules.activation.__all__) - set(ACTIVATIONS) == {"MultiheadAttention"}


@pytest.mark.parametrize("name", MODULES)
def test_a_converted_module_gives_the_stock_results(name):
    theirs, inputs = stock(name), inputs_of(name)
    ours = copy.deepcopy(theirs)
    assert ot.convert(ours) is ours
    assert type(ours) is getattr(ot, name)
    assert_close(ours.state_dict(), theirs.state_dict())
    expected = results_and_gradients(theirs, inputs)
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), ot.convert(ours)):
        assert runs_our_kernels(module(*inputs))
        assert_close(results_and_gradients(module, inputs), expected)


@pytest.mark.parametrize("name", IN_PLACE)
def test_inplace(name):
    theirs, (x,) = stock(name, inplace=True), inputs_of(name)

    def run(module):
        def overwritten(x):
            y = x.clone()
            assert module(y) is y
            return y

        return results_and_gradients(overwritten, [x])

    assert_close(run(converted(theirs)), run(theirs))


@pytest.mark.parametrize("overwritten", ["input", "result"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_tensor_that_pytorch_does_not_save_may_be_overwritten(name, overwritten):
    def gradient(module):
        hidden = x * 1
        result = module(hidden)
        (hidden if overwritten == "input" else result).mul_(2)
        return torch.autograd.grad(result.square().sum(), x)

    theirs, (x,) = stock(name), inputs_of(name)
    try:
        expected = gradient(theirs)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
    else:
        assert_close(gradient(converted(theirs)), expected)


def test_rrelu_keeps_the_draws_of_a_seeded_program():
    x, results = torch.randn(100), []
    for module in (ot.RReLU(), nn.RReLU()):
        torch.manual_seed(1)
        results.append(module(x))
    assert torch.equal(*results)
    assert (results[0] / x).unique().numel() > 10


def test_the_model_keeps_its_objects_flags_and_hooks():
    shared, seen = nn.PReLU(), []
    loss = nn.CrossEntropyLoss(torch.rand(3))
    model = nn.ModuleDict({"net": nn.Sequential(shared, nn.Tanh().eval(), shared), "loss": loss})
    handle = shared.register_forward_hook(lambda module, *_: seen.append(module))
    shared.register_full_backward_hook(lambda *_: seen.append("backward"))

    def state():
        modules = [(name, id(m), m.training) for name, m in model.named_modules()]
        return modules, [(name, id(t)) for name, t in model.state_dict(keep_vars=True).items()]

    before, text = state(), repr(model)
    assert ot.convert(model) is model
    assert (state(), repr(model)) == (before, text)
    assert [type(m) for m in (*model.net, loss)] == [
        ot.PReLU,
        ot.Tanh,
        ot.PReLU,
        ot.CrossEntropyLoss,
    ]
    model.net(torch.randn(3, requires_grad=True)).sum().backward()
    handle.remove()
    model.net(torch.randn(3))
    assert seen == [shared, shared, "backward", "backward"]


def test_a_parametrization_stays_and_can_be_removed():
    theirs = parametrize.register_parametrization(nn.PReLU(3), "weight", nn.Softplus())
    ours, x = converted(theirs), torch.randn(4, 3, requires_grad=True)
    assert isinstance(ours, ot.PReLU)
    assert not isinstance(theirs, ot.PReLU)  # though a deep copy starts with the same class
    assert_close(ours.state_dict(), theirs.state_dict())
    assert_close(copy.deepcopy(ours)(x), theirs(x))
    parametrize.remove_parametrizations(ours, "weight")
    assert type(ours) is ot.PReLU
    assert_close(ours(x), theirs(x))


def test_what_is_left_alone():
    class Mine(nn.ReLU):
        pass

    replaced = nn.ReLU()
    replaced.forward = torch.sin
    odd_options = [nn.LeakyReLU(torch.tensor(0.5)), nn.Softplus(threshold=math.inf)]
    model = nn.Sequential(Mine(), replaced, *odd_options, script(nn.Tanh()))
    before = [type(module) for module in model]
    assert [type(module) for module in ot.convert(model)] == before


def test_only_a_module_is_converted():
    with pytest.raises(TypeError, match=r"^convert: model: expected a torch.nn.Module, got list$"):
        ot.convert([nn.ReLU()])


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("ReLU", lambda x: (9 * x).long()),
        ("ReLU", torch.Tensor.to_sparse),
        ("GELU", lambda x: torch.nested.nested_tensor([x, x[:1]])),
        ("SiLU", lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)),
        ("Hardtanh", lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
        ("Tanh", lambda x: torch.complex(x, x)),
        ("L1Loss", lambda x: torch.complex(x, x)),
    ],
)
def test_a_tensor_without_a_kernel_goes_to_pytorch(name, make):
    inputs = [make(torch.randn(4, 3)) for _ in inputs_of(name)]
    ours, theirs = converted(stock(name))(*inputs), stock(name)(*inputs)
    assert_close(*[result.unbind() if result.is_nested else result for result in (ours, theirs)])


def test_class_weights_may_be_learned():
    x, y, weight = torch.randn(4, 3), torch.rand(4, 3), torch.rand(3, requires_grad=True)
    ours, theirs = (m.CrossEntropyLoss(weight)(x, y) for m in (ot, nn))
    assert_close(torch.autograd.grad(ours, weight), torch.autograd.grad(theirs, weight))


@pytest.mark.parametrize("name", sorted(set(MODULES) - NOT_SCRIPTABLE))
def test_torchscript_and_fx_take_a_converted_module(name):
    theirs, inputs = stock(name), inputs_of(name)
    ours = converted(theirs)
    assert_close(script(ours)(*inputs), theirs(*inputs))
    assert runs_our_kernels(ours(*inputs))
    if name in ACTIVATIONS:
        assert_close(torch.fx.symbolic_trace(nn.Sequential(ours))(*inputs), theirs(*inputs))


@each_exporter
def test_onnx_of_a_converted_model_has_the_stock_nodes(dynamo):
    def nodes(model):
        file, inputs = io.BytesIO(), (torch.randn(2, 3),)
        if dynamo:
            proto = torch.onnx.export(model, inputs, dynamo=True, verbose=False).model_proto
        else:
            torch.onnx.export(model, inputs, file, dynamo=False)
            proto = onnx.load_from_string(file.getvalue())
        return [node.op_type for node in proto.graph.node]

    theirs = nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.Linear(3, 3), nn.Softmax(1)).eval()
    assert nodes(converted(theirs)) == nodes(theirs)


@pytest.mark.full
@each_exporter
def test_onnx_of_every_activation_computes_what_ours_does(dynamo):
    class Each(nn.ModuleList):
        def forward(self, x):
            return [module(x) for module in self]

    model = ot.convert(Each(stock(name).float() for name in ACTIVATIONS))
    x = 3 * torch.randn(4, 3, 2)
    x[0] = torch.tensor([[0, 0.5], [100, -100], [1e4, -1e4]])
    results = exported(model, [x], [[]], dynamo)(x)
    by_name = [dict(zip(ACTIVATIONS, each, strict=True)) for each in (results, model(x))]
    assert_close(*by_name, rtol=2e-5, atol=2e-5)


def test_torchscript_does_not_drop_our_own_options():
    x, y = torch.randn(4, 3), torch.tensor([0, 2, 1, 2])
    for module, inputs in [
        (ot.CrossEntropyLoss(z_loss=0.5), (x, y)),
        (ot.NLLLoss(), (x, y, 2.0)),
        (ot.BCEWithLogitsLoss(ignore_value=2.0), (x, x.sigmoid())),
    ]:
        with pytest.raises(torch.jit.Error, match="TorchScript runs PyTorch's loss"):
            script(module)(*inputs)


def test_a_converted_model_compiles_into_one_graph_of_our_ops():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(True), nn.PReLU(), nn.Softmax(1))
            self.losses = nn.ModuleList([nn.CrossEntropyLoss(), nn.MSELoss()])

        def forward(self, x):
            return sum(loss(self.net(x), x.sigmoid()) for loss in self.losses)

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    theirs, x, graphs = Model(), torch.randn(4, 3), []
    assert_close(torch.compile(converted(theirs), backend=backend, fullgraph=True)(x), theirs(x))
    for op in ("relu", "prelu", "softmax", "cross_entropy", "mse_loss"):
        assert f"oarlock.{op}" in graphs[0]


@pytest.mark.parametrize("hooked", [False, True])
def test_the_encoder_keeps_its_fast_path(hooked, monkeypatch):
    """A hook closes that path, and the activation then gets a nested tensor."""
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=nn.GELU(), batch_first=True)
    theirs = nn.TransformerEncoder(layer, 1).eval()
    if hooked:
        theirs.layers[0].linear1.register_forward_hook(lambda *_: None)
    x, padding = torch.randn(2, 3, 8), torch.tensor([[0, 0, 0], [0, 0, 1]]).bool()
    fused, calls = torch._transformer_encoder_layer_fwd, []
    monkeypatch.setattr(torch, fused.__name__, lambda *a: calls.append(1) or fused(*a))
    with torch.no_grad():
        assert_close(*[m(x, src_key_padding_mask=padding) for m in (converted(theirs), theirs)])
    assert len(calls) == (0 if hooked else 2)


def test_a_model_for_quantization_still_fuses_and_quantizes():
    from torch.ao import quantization as q

    layers = [q.QuantStub(), nn.Linear(3, 3), nn.ReLU(), nn.Hardswish(), q.DeQuantStub()]
    model = ot.convert(nn.Sequential(nn.Sequential(*layers), nn.Tanh()).eval())
    assert type(model[1]) is ot.Tanh
    x = torch.randn(40, 3)
    expected = model(x)
    model[0].qconfig = q.default_qconfig
    model = q.prepare(q.fuse_modules(model, ["0.1", "0.2"]))
    model(x)
    assert_close(q.convert(model)(x), expected, rtol=0, atol=0.1)


def test_transformers_activations():
    from transformers.activations import ACT2FN

    switched, x = set(), torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    for name in set(ACT2FN) - {"xielu"}:
        theirs = ACT2FN[name].double()
        ours = pickle.loads(pickle.dumps(converted(theirs)))
        assert isinstance(ours, type(theirs))
        assert_close(*[results_and_gradients(m, [x * 1]) for m in (ours, theirs)])
        switched |= {name} if runs_our_kernels(ours(x * 1)) else set()
    assert switched >= {"gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "silu", "mish"}
    assert not switched & {"gelu_python", "quick_gelu"}


@pytest.mark.parametrize("name", [name for name in ot.__all__ if name.endswith("_")])
def test_functions_that_end_in_an_underscore(name):
    options = {"relu_": [], "selu_": [], "elu_": [0.5], "celu_": [0.5], "leaky_relu_": [0.5]}
    ours, options = torch.randn(20), options.get(name, [0.25, 0.5])
    theirs = getattr(nn.functional, name)(ours.clone(), *options)
    assert getattr(ot, name)(ours, *options) is ours
    assert_close(ours, theirs)
