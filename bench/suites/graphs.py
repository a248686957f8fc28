"""One graph on Oarlock's kernels, and lowered to ONNX Runtime and OpenVINO."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.floors import native
from bench.harness.case import (
    COPY,
    ONNX_RUNTIME,
    OPENVINO,
    OURS,
    Call,
    Case,
    Faster,
    Problem,
    Suite,
)
from bench.suites import runtimes
from bench.suites.losses import FLOAT32
from oarlock.graph import Graph

PEERS = (ONNX_RUNTIME, OPENVINO)


def _cross_entropy(rows: int, classes: int, times: float) -> Case:
    def make() -> Problem:
        inputs = {"x": torch.randn(rows, classes).mul_(2), "y": torch.randint(classes, (rows,))}
        outputs = {"loss": torch.empty(()), "gradient": torch.empty(rows, classes)}
        graph = Graph()
        x = graph.input("x", [rows, classes])
        loss = graph.cross_entropy(x, graph.input("y", [rows], "int64"))
        graph.output("loss", loss)
        graph.output("gradient", graph.gradients(loss, x))

        def on(device: str) -> list[Call]:
            program = graph.compile(device)
            return [lambda: list(program.run(inputs, outputs).values())]

        def expected() -> list[Tensor]:
            leaf = inputs["x"].detach().requires_grad_()
            loss = F.cross_entropy(leaf, inputs["y"])
            return [loss.detach(), *torch.autograd.grad(loss, leaf)]

        return Problem(
            {
                OURS: lambda: on("cpu"),
                ONNX_RUNTIME: lambda: runtimes.model_on_onnx_runtime(
                    graph.to_onnx().SerializeToString(), inputs, outputs
                ),
                OPENVINO: lambda: on("openvino:CPU"),
                COPY: lambda: native.copies(inputs["x"], outputs["gradient"]),
            },
            reset=lambda: [output.fill_(torch.nan) for output in outputs.values()],
            expected=expected,
        )

    return Case(f"graph cross_entropy {rows} x {classes}", make, Faster(times, PEERS), FLOAT32)


SUITE = Suite(
    "graphs",
    "Loss and gradient from one graph, into given outputs",
    [OURS, *PEERS, COPY],
    [_cross_entropy(1024, 50257, 2), _cross_entropy(256, 1000, 2)],
)
