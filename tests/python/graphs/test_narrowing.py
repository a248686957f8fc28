"""OpenVINO keeps int64 in 32 bits. A graph gets the right value there, or a refusal."""

import numpy as np
import pytest
from engines import on_openvino

from oarlock.graph import Graph

LOGITS = np.array([[0, 1], [0, 5]], "f4")


def run(build, **inputs):
    graph = Graph()
    values = [graph.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    graph.output("y", build(graph, *values))
    return on_openvino(graph, inputs)["y"]


def refused(match):
    return pytest.raises(ValueError, match=match)


@pytest.mark.parametrize("ignore_index", [2**31, 2**32, 2**32 + 1, -(2**32), -(2**63)])
def test_a_wide_ignore_index(ignore_index):
    def loss(graph, labels):
        return graph.cross_entropy(LOGITS, labels, ignore_index=ignore_index)

    wide = np.array([0, ignore_index])
    with refused(rf"labels: expected values that fit in 32 bits.* got {ignore_index} at"):
        run(loss, labels=wide)
    with refused("constant: expected values that fit in 32 bits"):
        run(lambda graph: loss(graph, wide))
    # It must not be taken for the class that its low bits spell.
    assert run(loss, labels=np.array([0, 1])) == pytest.approx((1.313262 + 0.006715) / 2)


def test_the_widest_ignore_index_that_fits():
    for ignore_index in (2**31 - 1, -(2**31)):
        got = run(
            lambda graph, labels, i=ignore_index: graph.cross_entropy(
                LOGITS, labels, ignore_index=i
            ),
            labels=np.array([0, ignore_index]),
        )
        assert got == pytest.approx(1.313262)


@pytest.mark.parametrize(
    "build",
    [
        lambda graph, n: n,
        lambda graph, n: graph.cast(n, dtype="float32"),
        lambda graph, n: graph.cross_entropy(LOGITS, np.array([0, 1]), divisor=n),
        lambda graph, n: graph.mse_loss(np.zeros(1, "f4"), n),
        lambda graph, n: graph.cross_entropy(LOGITS[0], graph.reshape(n, shape=[])),
    ],
    ids=["output", "cast", "divisor", "target", "reshaped labels"],
)
def test_a_wide_input(build):
    with refused(rf"n: expected values that fit in 32 bits.* got {2**32 + 1} at position \[0\]"):
        run(build, n=np.array([2**32 + 1]))
    assert np.isfinite(run(build, n=np.array([1])))


def test_a_cast_that_makes_wide_values():
    def cast(graph, x):
        return graph.cast(x, dtype="int64")

    assert run(cast, x=np.array([2**31 - 128, -7.5], "f4")).tolist() == [2**31 - 128, -7]
    for x in (np.array([1, -3e9], "f4"), np.array(2**31, "f4")):
        with refused("cast: x: expected values that fit in 32 bits"):
            run(cast, x=x)


def test_the_class_numbers_of_a_shard():
    def target_weights(first_class):
        return run(
            lambda graph, labels: graph.shard_stats(LOGITS, labels, first_class=first_class),
            labels=np.array([0, 2**31 - 2]),
        )[2]

    assert target_weights(2**31 - 3).tolist() == [0, 1]
    with refused("shard_stats: .*expected class numbers that fit in 32 bits"):
        target_weights(2**32)


def test_a_wide_size():
    x = np.broadcast_to(np.float32(1), 2**31)
    for shape in (x.shape, [None]):
        graph = Graph()
        graph.output("y", graph.sum(graph.input("x", shape)))
        with refused("shape: expected sizes that fit in 32 bits"):
            on_openvino(graph, {"x": x})
