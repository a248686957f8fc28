"""Fine-tunes a language model with the exact and with the sampled gradient of its head."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import oarlock.torch
import oarlock.transformers
from bench.sampling import text

STEPS, BATCH, LENGTH = 150, 4, 128
HELD_OUT_PIECES = 32
LEARNING_RATE = 5e-5


@dataclass
class Run:
    """ "Unseen" tokens never occur in the training text, so only the softmax moves their rows."""

    threshold: float | None
    order: int
    held_out: tuple[float, float]  # the loss before training, and after it
    unseen_labels: int
    unseen_loss: float  # at the end, over the held-out labels that are unseen
    unseen_movement: float  # the mean distance that an unseen token's row has moved


def train(threshold: float | None, order: int) -> Run:
    """Runs with the same `order` have the same batches and the same dropout."""
    model = text.load_model()
    pieces = text.pieces(LENGTH)
    pieces = pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(0))]
    held_out, training = pieces[:HELD_OUT_PIECES], pieces[HELD_OUT_PIECES:]
    weight = model.get_output_embeddings().weight
    start = weight.detach().clone()
    unseen = torch.bincount(training.flatten(), minlength=len(weight)) == 0

    oarlock.transformers.patch(model, gradient_sampling=threshold)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    before = float(_token_losses(model, held_out).mean())
    for step, batch in enumerate(itertools.islice(_batches(training, order), STEPS), start=1):
        torch.manual_seed(order * STEPS + step)
        model.train()(batch, labels=batch, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    losses = _token_losses(model, held_out)
    curve = before, float(losses.mean())
    rare = losses[unseen[held_out[:, 1:]]]
    movement = (weight.detach() - start)[unseen].norm(dim=1).mean()
    return Run(threshold, order, curve, len(rare), float(rare.mean()), float(movement))


def _batches(pieces: Tensor, order: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(order)
    while True:
        shuffled = pieces[torch.randperm(len(pieces), generator=generator)]
        yield from torch.split(shuffled[: len(pieces) // BATCH * BATCH], BATCH)


@torch.no_grad()
def _token_losses(model: Any, pieces: Tensor) -> Tensor:
    body = model.eval().base_model
    parts = torch.split(pieces, BATCH)
    hidden = torch.cat([body(part, use_cache=False).last_hidden_state for part in parts])
    weight = model.get_output_embeddings().weight
    return -oarlock.torch.token_scores(hidden[:, :-1], weight, pieces[:, 1:]).logprob
