"""The head's loss and gradients beside every fused head that runs on a CPU.

Liger's head and Cut Cross-Entropy's own kernel are written in Triton, and need a GPU.
"""

import importlib
import importlib.metadata
from functools import partial
from typing import Any

import torch
from torch import Tensor

import oarlock.torch
from bench.floors import products
from bench.harness.case import (
    CHUNKED,
    COMPILED,
    EAGER,
    OURS,
    PRODUCTS,
    Case,
    Faster,
    Problem,
    Suite,
)
from bench.suites import head
from bench.suites.beside_trl import TRL, as_trl_calls_it

CUT = "Cut Cross-Entropy"
PEERS = (EAGER, COMPILED, CHUNKED, CUT, TRL)


def _cut(hidden: Tensor, weight: Tensor, labels: Tensor, reduction: str) -> Any:
    library = importlib.import_module("cut_cross_entropy")
    return library.linear_cross_entropy(
        hidden, weight, labels, reduction=reduction, impl="torch_compile"
    )


def _trl() -> head.Loss:
    theirs = importlib.import_module("trl.kernels").ChunkedLogProbFunction.apply
    return as_trl_calls_it(theirs, ("log_probs",))


def _problem(batch: head.Batch) -> Problem:
    return Problem(
        {
            **head.with_peers(batch.train, oarlock.torch.linear_cross_entropy),
            COMPILED: lambda: head.warmed(batch.train, torch.compile(head.plain)),
            CUT: lambda: head.warmed(batch.train, _cut),
            TRL: lambda: head.warmed(batch.train, _trl()),
            PRODUCTS: partial(products.ways, batch.hidden, batch.weight, 3),
        }
    )


def _versions() -> str:
    cut, trl = map(importlib.metadata.version, ("cut-cross-entropy", "trl"))
    return f"Cut Cross-Entropy {cut}, TRL {trl}."


def suite(tokens: int, width: int, classes: int) -> Suite:
    case = Case(
        "head, loss and gradients",
        lambda: _problem(head.draw(tokens, width, classes)),
        Faster(1.25, PEERS),
        head.FLOAT32,
        [head.NEAR_PRODUCTS, head.TRAINING],
        long_rounds=3,
        once=[CHUNKED, TRL],
    )
    title = f"The head in float32: {tokens:,} tokens, width {width}, vocabulary {classes:,}"
    return Suite(
        "libraries", title, [OURS, *PEERS, PRODUCTS], [case], package="trl", note=_versions
    )


SUITE = suite(2048, 768, 50257)
