"""oarlock.graph on the kernels: building, gradients, fusion and running."""

import re
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import torch
import torch.nn.functional as F

from oarlock.graph import Graph

ROOT = Path(__file__).parents[3]


def ops_of(graph):
    return [op for op in re.findall(r" = (\w+)\(", str(graph)) if op not in ("input", "constant")]


# PyTorch under a graph's names, so that one function describes both.
TORCH = SimpleNamespace(
    gelu=F.gelu,
    log_softmax=lambda x, axis=-1: x.log_softmax(axis),
    softmax=lambda x, mask: (x + mask).softmax(-1),
    nll_loss=F.nll_loss,
    cross_entropy=F.cross_entropy,
    sum=lambda x, axis=None: x.sum(axis),
    mean=lambda x, axis=None, keepdims=False: x.mean(axis, keepdims),
    reshape=lambda x, shape: x.reshape(shape),
)
HEAD, PLAIN = ["linear_cross_entropy"], ["matmul", "cross_entropy"]

# A loss, and the forward ops that it runs as.
MODELS = {
    "both fusions": (lambda g, x, w, b, y: g.nll_loss(g.log_softmax(x @ w.T + b), y), HEAD),
    "bias first": (
        lambda g, x, w, b, y: g.cross_entropy(b + x @ w.T, y, label_smoothing=0.1),
        HEAD,
    ),
    "scaled loss": (lambda g, x, w, b, y: 3 * g.cross_entropy(x @ w.T + b, y), HEAD),
    "flattened": (
        lambda g, x, w, b, y: g.cross_entropy(
            g.reshape(g.reshape(x, shape=[-1, 1, 4]) @ w.T + b, shape=[-1, 5]), y
        ),
        HEAD,
    ),
    "logits used twice": (
        lambda g, x, w, b, y: g.cross_entropy(z := x @ w.T + b, y) + g.mean(z * z),
        PLAIN,
    ),
    "log-probabilities used twice": (
        lambda g, x, w, b, y: g.nll_loss(p := g.log_softmax(x @ w.T + b), y) - g.mean(p),
        ["matmul", "log_softmax", "nll_loss"],
    ),
    "another axis": (
        lambda g, x, w, b, y: g.nll_loss(g.log_softmax(x @ w.T * b, axis=0), y),
        ["matmul", "log_softmax", "nll_loss"],
    ),
    "not a bias": (lambda g, x, w, b, y: g.cross_entropy(x @ w.T + g.sum(b * b), y), PLAIN),
    "tied weights": (
        lambda g, x, w, b, y: g.cross_entropy(g.gelu(x @ w.T - b) @ w @ w.T, y),
        ["matmul", "matmul", *HEAD],
    ),
    "broadcasts": (
        lambda g, x, w, b, y: g.sum(
            g.softmax(x @ w.T, b) / (2 + g.mean(x * x, axis=1, keepdims=True)) * g.sum(w, axis=1)
        ),
        ["matmul"],
    ),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_pytorchs_fused_or_not(name, device):
    model, expected_ops = MODELS[name]
    leaves = [
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ([7, 4], [5, 4], [5])
    ]
    labels = torch.tensor([0, 4, -100, 2, 1, 1, 3])
    graph = Graph()
    values = [
        graph.input(*given, "float64") for given in (("x", [None, 4]), ("w", [5, 4]), ("b", [5]))
    ]
    loss = model(graph, *values, graph.input("y", [None], "int64"))
    graph.output("loss", loss)
    notable = ("matmul", "log_softmax", "nll_loss", "cross_entropy", "linear_cross_entropy")
    assert [op for op in ops_of(graph.compile(device)) if op in notable] == expected_ops
    for i, gradient in enumerate(graph.gradients(loss, values)):
        graph.output(f"gradient {i}", gradient)
    program = graph.compile(device)
    assert (HEAD[0] in ops_of(program)) == (HEAD[0] in expected_ops)

    with torch.no_grad():
        results = program.run(dict(zip("xwby", [*leaves, labels], strict=True)))
    expected = model(TORCH, *leaves, labels)
    torch.testing.assert_close(
        list(results.values()), [expected, *torch.autograd.grad(expected, leaves)]
    )


def classifier():
    graph = Graph()
    x, w = graph.input("x", [None, 4]), graph.input("w", [5, 4])
    logits = x @ w.T
    loss = graph.cross_entropy(logits, graph.input("y", [None], "int64"), z_loss=0.5)
    graph.output("loss", loss)
    return graph, x, w, logits, loss


def test_unwanted_gradients_are_pruned_and_the_rest_made_in_the_forward_pass():
    graph, x, w, _, loss = classifier()
    graph.output("dw", graph.gradients(loss, [x, w])[1])
    assert str(graph.compile()).splitlines()[3:] == [
        "loss: float32[], dw (grad_linear_weight): float32[5, 4] = "
        "linear_cross_entropy(x, w, y, z_loss=0.5)",
        "return loss, dw",
    ]


def test_a_gradient_for_the_logits_keeps_them():
    graph, _, _, logits, loss = classifier()
    graph.output("d", graph.gradients(loss, logits))
    assert ops_of(graph.compile()) == ["transpose", *PLAIN]


def test_it_prints_and_draws():
    graph, _, w, _, loss = classifier()
    graph.output('the "gradient"', graph.gradients(loss, w))
    assert str(graph).splitlines()[2:7] == [
        "%0: float32[4, 5] = transpose(w)",
        "%1: float32[batch, 5] = matmul(x, %0)",
        "y: int64[batch] = input()",
        "loss: float32[], %2 (stats): float32[2, batch] = cross_entropy(%1, y, z_loss=0.5)",
        "%3: float32[] = constant(1)",
    ]
    assert "cross_entropy_grad(%3, %1, y, stats=%2, z_loss=0.5)" in str(graph)
    if shutil.which("dot") is None:
        pytest.skip("Graphviz is not installed")
    drawn = subprocess.run(
        ["dot", "-Tsvg"], input=graph.graphviz(), text=True, capture_output=True, check=True
    ).stdout
    assert drawn.count('class="node"') == len(str(graph).splitlines()) + 1
    assert "the &quot;gradient&quot;" in drawn


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 1100, 530), (70, 9, 17), (2, 0, 3)])
def test_the_glue_kernels_in_any_layout(rows, depth, columns, dtype):
    a = torch.randn(depth, 3, rows).permute(2, 1, 0)[:, 1:].to(dtype)
    b = torch.randn(columns, depth).to(dtype).T
    c = torch.randn(rows, 1, 2 * columns).to(dtype)[..., ::2]
    graph = Graph()
    x, y, z = (graph.input(n, t.shape, dtype) for n, t in zip("abc", (a, b, c), strict=True))
    wide = [t.double() for t in (a, b, c)]
    cases = {
        "product": (x @ y, wide[0] @ wide[1]),
        "strided product": (x @ y, wide[0] @ wide[1]),
        "difference": (z - graph.sum(z * 0, axis=0) - 1, wide[2] - 1),
        "rows": (graph.sum(x, axis=-1), wide[0].sum(-1)),
        "columns": (graph.mean(z, axis=[0, 1]), wide[2].mean((0, 1))),
        "all": (graph.sum(y), wide[1].sum()),
        "flat": (graph.reshape(x, shape=[2 * rows * depth]), wide[0].flatten()),
        "wide": (graph.cast(y, dtype="float64"), wide[1]),
    }
    for name, (value, _) in cases.items():
        graph.output(name, value)
    out = {"strided product": torch.empty(columns, 2, rows, dtype=dtype).permute(2, 1, 0)}
    results = graph.compile().run({"a": a, "b": b, "c": c}, out)
    assert results["strided product"] is out["strided product"]
    atol = 1e-12 if dtype == torch.float64 else 1e-4
    for name, (_, expected) in cases.items():
        rtol = 4 * torch.finfo(dtype).eps
        torch.testing.assert_close(results[name].double(), expected, rtol=rtol, atol=atol)


def test_numbers_arrays_and_casts():
    graph = Graph()
    x, rate = graph.input("x", [None], np.float64), graph.input("rate", [], "float64")
    weights = np.array([1.0])
    graph.output("y", graph.cast(weights * x / rate, dtype=np.int32))
    weights[0] = 5  # the graph has its own copy
    program = graph.compile()
    assert program.run({"x": np.array([5.0, -3.0]), "rate": 2})["y"].tolist() == [2, -1]
    with pytest.raises(
        IndexError, match=r"cast: x: .* int32 can hold, got -?nan at position \[0\]"
    ):
        program.run({"x": np.array([0.0]), "rate": 0})


def test_an_integer_is_a_label():
    graph = Graph()
    x = graph.input("x", [3])
    graph.output("loss", graph.cross_entropy(x, 2))
    graph.output("picked", graph.nll_loss(x, 1))
    results = graph.compile().run({"x": np.float32([0, 1, 2])})
    assert np.isclose(results["loss"], 0.407606) and results["picked"] == -1


@pytest.mark.parametrize("number", [256, np.int64(256), np.int8(-1)])
def test_an_integer_that_does_not_fit_is_refused(number):
    graph = Graph()
    graph.output("y", graph.input("x", [], "uint8"))
    assert graph.compile().run({"x": np.int64(255)})["y"] == 255
    with pytest.raises(ValueError, match=f"run: x: .* uint8 can hold, got {number}"):
        graph.compile().run({"x": number})
    with pytest.raises(ValueError, match=f"constant: .* uint8 can hold, got {number}"):
        graph.constant(number, "uint8")


@pytest.mark.parametrize("dtype", ["int32", "bool"])
@pytest.mark.parametrize("to_tensor", [torch.tensor, paddle.to_tensor])
def test_a_framework_gets_outputs_of_any_dtype(to_tensor, dtype):
    graph = Graph()
    graph.output("y", graph.cast(graph.input("x", [None], "int64"), dtype=dtype))
    y = graph.compile().run({"x": to_tensor([5, 0])})["y"]
    np.testing.assert_array_equal(y.numpy(), np.array([5, 0], dtype), strict=True)


def test_threads_share_a_program():
    graph = Graph()
    graph.output("y", graph.relu(graph.input("x", [None]) * 2) + 1)
    program = graph.compile()

    def run(n):
        return program.run({"x": np.full(1000 * n, n, np.float32)})["y"]

    with ThreadPoolExecutor(4) as pool:
        assert all((y == 2 * n + 1).all() for n, y in enumerate(pool.map(run, range(40))))


MISTAKES = [
    (lambda g, x: x @ x, ValueError, r"matmul: b: .* \[batch, 4\], got shape \[batch, 4\]"),
    (
        lambda g, x: x + np.ones((3, 4), "f4"),
        ValueError,
        r"add: b: .* broadcasts with \[batch, 4\]",
    ),
    (lambda g, x: x + np.ones(4), TypeError, "add: b: expected float32, as a is, got float64"),
    (lambda g, x: x * [1, 2], TypeError, "multiply: b: expected an array"),
    (lambda g, x: g.reshape(x, shape=[-1, 3]), ValueError, r"reshape: shape: .* got \[-1, 3\]"),
    (lambda g, x: g.sum(x, axis=2), IndexError, "sum: axis: expected a dimension"),
    (lambda g, x: g.glu(x, axis=0), ValueError, r"glu: .*batch"),
    (lambda g, x: g.softmax(x, dim=1), ValueError, "softmax: options: expected axis, .* got dim"),
    (lambda g, x: g.gelu(x, approximate="fast"), ValueError, 'expected none or tanh, got "fast"'),
    (lambda g, x: g.relu(x, x), TypeError, "relu: expected at most 1 tensors"),
    (lambda g, x: g.relu(x, outputs=["z"]), ValueError, 'relu: output: expected y, got "z"'),
    (lambda g, x: g.op("conv", x), ValueError, 'got "conv"'),
    (lambda g, x: g.conv, AttributeError, "no method or op named 'conv'"),
    (lambda g, x: Graph().relu(x), ValueError, "relu: x: .* got another graph's"),
    (lambda g, x: g.input("x", [1]), ValueError, 'got "x", which an input has'),
    (lambda g, x: g.input("z", [2**40, 2**40]), ValueError, r"at most 2\^59 bytes"),
    (lambda g, x: g.input("z", [1], "int8"), TypeError, "got int8"),
    (lambda g, x: g.gradients(x, x), ValueError, "gradients: upstream: .* got none"),
    (lambda g, x: g.gradients(g.constant(1), x), ValueError, "gradients: wrt: .* position 0"),
    (
        lambda g, x: g.gradients(g.sum(g.gradients(g.sum(g.tanh(x)), x)), x),
        NotImplementedError,
        "tanh_grad: .* no second derivatives",
    ),
    (
        lambda g, x: g.gradients(g.cross_entropy(x, x, g.sum(x, axis=0)), x),
        NotImplementedError,
        "cross_entropy: weight: expected a value that needs no gradient",
    ),
    (lambda g, x: g.compile(), ValueError, "compile: graph: expected at least one output"),
    (lambda g, x: g.compile("cuda"), ValueError, 'graphs run on host memory, got "cuda"'),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES)
def test_mistakes_in_building(mistake, error, message):
    graph = Graph()
    with pytest.raises(error, match=message):
        mistake(graph, graph.input("x", [None, 4]))


def test_mistakes_in_running():
    program = classifier()[0].compile()
    good = {"x": np.ones((2, 4), "f4"), "w": np.ones((5, 4), "f4"), "y": np.array([0, 1])}
    for change, error, message in [
        (
            {"y": np.array([0])},
            ValueError,
            r"y: expected shape \[batch\] with a batch of 2, got \[1",
        ),
        ({"w": np.ones((5, 4))}, TypeError, "run: w: expected float32, got float64"),
        ({"w": None}, ValueError, "run: w: expected an array"),
        ({"v": 1}, ValueError, "run: inputs: .* got 'v'"),
        ({"y": np.array([0, 5])}, IndexError, r"target: expected a class in \[0, 5\)"),
    ]:
        with pytest.raises(error, match=message):
            program.run(good | change)
    with pytest.raises(ValueError, match="loss: expected memory of its own"):
        program.run(good, {"loss": good["w"][0, 0, ...]})
    assert program.run(good)["loss"] == pytest.approx(np.log(5) + 0.5 * (4 + np.log(5)) ** 2)


def test_digits_train_to_the_same_loss_on_openvino():
    pytest.importorskip("onnx")
    from engines import skip_without_openvino

    example = runpy.run_path(str(ROOT / "examples" / "digits.py"))
    graph = example["training_step"]()
    loss, accuracy = example["train"](graph, "cpu")
    assert loss < 0.2
    assert accuracy > 0.93
    skip_without_openvino()
    assert example["train"](graph, "openvino:CPU") == pytest.approx((loss, accuracy), rel=1e-5)
    with pytest.raises(ValueError, match=r'openvino: device: expected CPU.* got "ABACUS"'):
        graph.compile("openvino:ABACUS")


def test_it_needs_neither_onnx_nor_openvinos_python_package():
    """Importing the latter would send telemetry."""
    script = """if True:
        import contextlib, sys
        from oarlock.graph import Graph
        graph = Graph()
        graph.output("y", graph.relu(graph.input("x", [1])))
        graph.compile()
        assert "libopenvino" not in open("/proc/self/maps").read()
        with contextlib.suppress(NotImplementedError):
            graph.compile("openvino")
        assert not [name for name in sys.modules if name.startswith(("openvino", "onnx"))]
    """
    subprocess.run([sys.executable, "-c", script], check=True)
