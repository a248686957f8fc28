"""A graph runs `top_k` and `sample` on Oarlock's kernels, and refuses what they cannot do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import oarlock
from oarlock.graph import Graph


@pytest.mark.parametrize("k", [5, 10007])  # the second also stands in for the batch in checks
def test_both_run_with_an_open_batch(k):
    graph = Graph()
    x, seed = graph.input("x", [None, 11000]), graph.input("seed", [], "int64")
    values, indices = graph.top_k(x, k=k, outputs=["values", "indices"])
    assert list(values.shape) == [None, k]
    graph.output("indices", indices)
    graph.output("drawn", graph.sample(values, seed=seed, top_k=4, top_p=0.9))
    graph.output("greedy", graph.sample(x, temperature=0))
    program = graph.compile()
    for rows in (2, 9):
        array = np.random.default_rng(rows).standard_normal((rows, 11000), np.float32)
        results = program.run({"x": array, "seed": np.array(rows)})
        top = oarlock.top_k(array, k)
        assert_array_equal(results["indices"], top.indices)
        drawn = oarlock.sample(top.values, seed=rows, top_k=4, top_p=0.9)
        assert_array_equal(results["drawn"], drawn)
        assert_array_equal(results["greedy"], array.argmax(1))


def test_what_is_refused():
    graph = Graph()
    x = graph.input("x", [2, 5])
    for fixed in ({}, {"seed": 1}):
        with pytest.raises(
            ValueError, match=r"^sample: seed: expected an int64 value of the graph"
        ):
            graph.sample(x, **fixed)
    graph.output("values", values := graph.top_k(x, k=2))
    with pytest.raises(ValueError, match=r"top_k: expected an op that can be lowered"):
        graph.to_onnx()
    with pytest.raises(ValueError, match=r"top_k: expected an op that has a gradient"):
        graph.output("gradient", graph.gradients(graph.sum(values), x))
        graph.compile()
