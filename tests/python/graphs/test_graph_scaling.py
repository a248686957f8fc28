"""Large graphs. tests/graph counts the core's work, and this file counts Python's."""

import sys

import numpy as np
import pytest

from oarlock.graph import Graph

pytest.importorskip("onnx")


def python_calls(function):
    count = 0

    def profile(*_):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def test_onnx_takes_linear_work_for_nodes_that_all_differ():
    def round_trip(length):
        graph = Graph()
        x = graph.input("x", [2])
        for i in range(length):
            x = graph.leaky_relu(x, negative_slope=2.0 + i)  # each has a function of its own
            graph.output(f"y{i}", x)
        return python_calls(lambda: Graph.from_onnx(graph.to_onnx()))

    round_trip(1)  # imports
    assert round_trip(400) < 4.05 * round_trip(100)


def test_gradients_asked_for_one_at_a_time_share_a_backward_pass():
    def program(one_at_a_time):
        graph = Graph()
        x = graph.input("x", [])
        weights = [graph.input(f"w{i}", []) for i in range(20)]
        for weight in weights:
            x = graph.tanh(x * weight)
        gradients = (
            [graph.gradients(x, weight) for weight in weights]
            if one_at_a_time
            else graph.gradients(x, weights)
        )
        for i, gradient in enumerate(gradients):
            graph.output(f"dw{i}", gradient)
        return graph.compile()

    assert str(program(True)) == str(program(False))


def test_a_gradient_through_gradients():
    graph = Graph()
    x = w = graph.input("w", [])
    for _ in range(3):  # a step of descent on x^2 multiplies x by 0.8
        x = x - 0.1 * graph.gradients(x * x, x)
    graph.output("dw", graph.gradients(x, w))
    assert graph.compile().run({"w": 5.0})["dw"] == pytest.approx(0.8**3)
    with pytest.raises(ValueError, match="no second derivatives"):
        graph.gradients(graph.gradients(graph.tanh(w), w) * 2, w)


def test_an_overlap_is_found_among_many_outputs():
    graph = Graph()
    x = graph.input("x", [2])
    for i in range(8):
        graph.output(f"y{i}", x * i)
    program, memory = graph.compile(), np.ones(40, "f4")
    # y0 spans the others without touching them.
    out = {"y0": memory[::39]} | {f"y{i}": memory[30 - 2 * i : 32 - 2 * i] for i in range(1, 8)}
    assert program.run({"x": memory[1:3]}, out)["y7"].tolist() == [7, 7]
    with pytest.raises(ValueError, match=r"y0: .* overlap with x"):
        program.run({"x": memory[38:]}, out)
    with pytest.raises(ValueError, match=r"y3: .* overlap with y0"):
        program.run({"x": memory[1:3]}, out | {"y3": memory[38:]})
