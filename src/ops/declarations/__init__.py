"""Every op, declared once. `./dev generate` writes the API and the table of ops from this."""

from . import (
    activations,
    class_losses,
    cross_entropy,
    ctc,
    decoding,
    elementwise_losses,
    head,
    ranking_losses,
    scaling,
    shards,
    softmax,
)

FAMILIES = [
    activations.FAMILY,
    softmax.FAMILY,
    cross_entropy.FAMILY,
    elementwise_losses.FAMILY,
    class_losses.FAMILY,
    ctc.FAMILY,
    ranking_losses.FAMILY,
    head.FAMILY,
    shards.FAMILY,
    decoding.FAMILY,
    scaling.FAMILY,
]
