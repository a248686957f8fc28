"""Sums of millions of terms in a graph, which one float32 accumulator would get wrong."""

import numpy as np
import pytest
from engines import LOWERED

from oarlock.graph import Graph

pytestmark = pytest.mark.parametrize("run", LOWERED.values(), ids=LOWERED)
TENTH = float(np.float32(0.1))


def result(run, build, x, open_axis=None):
    graph = Graph()
    shape = [None if d == open_axis else size for d, size in enumerate(x.shape)]
    graph.output("y", build(graph, graph.input("x", shape)))
    return run(graph, {"x": x})["y"]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5)


@pytest.mark.parametrize("open_axis", [None, 0])
def test_a_mean_loss(run, open_axis):
    x = np.random.default_rng(0).random(10**7, "f4")
    got = result(run, lambda graph, x: graph.mse_loss(x, x * 0), x, open_axis)
    assert_close(got, np.square(x).mean(dtype="f8"))


@pytest.mark.parametrize(
    ("shape", "axis", "open_axis"),
    [
        ((2**20,), (0,), None),
        ((300_001, 3), (0,), None),
        ((300_001, 3), (0,), 0),
        ((3, 300_001), (1,), 0),
        ((256, 2, 256, 16), (0, 2), None),
        ((100, 100, 100), (0, 1, 2), 1),
    ],
)
def test_sums_over_any_axes(run, shape, axis, open_axis):
    x = np.full(shape, TENTH, "f4")  # equal terms round the same way each time
    got = result(run, lambda graph, x: graph.sum(x, axis=list(axis)), x, open_axis)
    assert_close(got, x.sum(axis, dtype="f8"))


def test_a_sum_of_sums(run):
    x = np.full((200, 200, 50), TENTH, "f4")
    got = result(run, lambda graph, x: graph.sum(graph.sum(graph.sum(x, axis=0), axis=0)), x)
    assert_close(got, x.size * TENTH)


@pytest.mark.parametrize("batch", [1, 255, 256, 257, 65536, 2**24 + 259])
def test_a_mean_counts_any_batch(run, batch):
    x = np.full(batch, TENTH, "f4")
    x[-1] = batch  # so that losing the last term shows
    assert_close(result(run, lambda graph, x: graph.mean(x), x, 0), x.mean(dtype="f8"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_softmax_row(run, axis):
    x = np.moveaxis(np.full((10**6, 2), -2.3, "f4"), 0, axis).copy()
    x[0, 0] = 0
    got = result(run, lambda graph, x: graph.softmax(x, axis=axis), x)
    assert_close(got.sum(axis, dtype="f8"), [1, 1])


def test_the_gradient_of_a_broadcast_value(run):
    def gradient(graph, x):
        scale = graph.constant(np.ones(2, "f4"))
        return graph.gradients(graph.sum(x * scale), scale)

    assert_close(result(run, gradient, np.full((10**6, 2), TENTH, "f4"), 0), [10**6 * TENTH] * 2)
