"""Trains a softmax classifier on scikit-learn's digits from one graph, on each of two engines."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

from oarlock.graph import Graph

EPOCHS, BATCH, LEARNING_RATE, HELD_OUT = 20, 100, 1.0, 360


def training_step() -> Graph:
    graph = Graph()
    pixels = graph.input("pixels", [None, 64])
    labels = graph.input("labels", [None], "int64")
    weight = graph.input("weight", [64, 10])
    bias = graph.input("bias", [10])
    loss = graph.nll_loss(graph.log_softmax(pixels @ weight + bias), labels)
    weight_gradient, bias_gradient = graph.gradients(loss, [weight, bias])
    graph.output("loss", loss)
    graph.output("new weight", weight - LEARNING_RATE * weight_gradient)
    graph.output("new bias", bias - LEARNING_RATE * bias_gradient)
    return graph


def train(graph: Graph, device: str) -> tuple[float, float]:
    """Return the loss on the training images, and the accuracy on the others."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels = (digits.data / 16).astype(np.float32)
    labels = digits.target.astype(np.int64)
    held_out, training = order[:HELD_OUT], order[HELD_OUT:]

    program = graph.compile(device)
    model = {"weight": np.zeros((64, 10), np.float32), "bias": np.zeros(10, np.float32)}
    for _ in range(EPOCHS):
        for first in range(0, len(training), BATCH):
            rows = training[first : first + BATCH]
            step = program.run({"pixels": pixels[rows], "labels": labels[rows], **model})
            model = {"weight": step["new weight"], "bias": step["new bias"]}

    loss = program.run({"pixels": pixels[training], "labels": labels[training], **model})["loss"]
    guesses = (pixels[held_out] @ model["weight"] + model["bias"]).argmax(axis=1)
    return float(loss), float(np.mean(guesses == labels[held_out]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=["cpu", "openvino:CPU"], metavar="DEVICE")
    devices = parser.parse_args().devices
    graph = training_step()
    print(f"The graph:\n{graph}\nAs it runs on Oarlock's kernels:\n{graph.compile()}")
    for device in devices:
        loss, accuracy = train(graph, device)
        print(f"{device:<14} loss {loss:.6f}, held-out accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
