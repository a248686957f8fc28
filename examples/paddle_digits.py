"""Trains a small classifier on scikit-learn's digits, with Paddle's functions and with Oarlock's.

./dev python examples/paddle_digits.py
"""

from types import ModuleType

import numpy as np
import paddle
import paddle.nn.functional
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import oarlock.paddle

EPOCHS, BATCH = 15, 64


def train(F: ModuleType) -> tuple[float, float]:
    """Return the accuracy and the loss on held-out images. Only `F` differs between the runs."""
    images, digits = load_digits(return_X_y=True)
    parts = train_test_split(np.float32(images / 16), digits, random_state=0, stratify=digits)
    x, held_out_x, y, held_out_y = map(paddle.to_tensor, parts)

    paddle.seed(0)
    hidden, output = paddle.nn.Linear(64, 128), paddle.nn.Linear(128, 10)
    optimizer = paddle.optimizer.Adam(0.01, parameters=hidden.parameters() + output.parameters())
    for _ in range(EPOCHS):
        for batch in paddle.randperm(len(x))[: len(x) // BATCH * BATCH].reshape([-1, BATCH]):
            loss = F.cross_entropy(output(F.gelu(hidden(x[batch]))), y[batch])
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()

    with paddle.no_grad():
        logits = output(F.gelu(hidden(held_out_x)))
        correct = logits.argmax(-1) == held_out_y
        return float(correct.numpy().mean()), float(F.cross_entropy(logits, held_out_y))


def main() -> None:
    for module in (paddle.nn.functional, oarlock.paddle):
        accuracy, loss = train(module)
        print(f"{module.__name__:20}  accuracy {accuracy:.2%}  loss {loss:.4f}")


if __name__ == "__main__":
    main()
