"""`patch` and `unpatch`."""

import inspect
from typing import TypeVar

import torch
from torch import nn

import oarlock.torch
from oarlock._errors import ArgumentError, UnsupportedError
from oarlock.transformers import _self_check
from oarlock.transformers._install import install, uninstall
from oarlock.transformers._models import pretrained
from oarlock.transformers._step import Settings

Model = TypeVar("Model", bound=nn.Module)


def patch(
    model: Model,
    keep_logits: bool = False,
    *,
    gradient_sampling: float | None = None,
    generate: bool = False,
) -> Model:
    """Make a language model compute its loss without the logits, and return it.

    Given `labels`, the model then returns None for `logits`, or under `torch.no_grad()` a tensor
    that is computed when it is read. With `keep_logits` it always returns them, and only their
    cross-entropy is Oarlock's. Without `labels` the model is stock. `gradient_sampling` is that of
    `oarlock.torch.linear_cross_entropy`.

    With `generate`, greedy search and sampling use a `PreparedHead` and Oarlock's `sample`. The
    distribution is the stock one, but a seed gives other draws.

    TRL's trainers then use Oarlock's head too, also for their reference and teacher models.

    If a hook, an adapter or the loss needs the logits, the model computes them and warns once.

    Raises ValueError, and leaves the model unpatched, if it has no language-model head or its loss
    on a small batch is not the stock model's.
    """
    if gradient_sampling is not None:
        _check_sampling(gradient_sampling, keep_logits)
    inner = pretrained("patch", model)
    head = inner.get_output_embeddings()
    takes_labels = "labels" in inspect.signature(type(inner).forward).parameters
    if head is None or not takes_labels:
        raise UnsupportedError(
            "patch: model: expected one that has a language-model head and takes labels, got "
            f"{type(inner).__name__}"
        )
    if generate and not inner.can_generate():
        raise UnsupportedError(
            f"patch: generate: expected False for a model that cannot generate, got {generate} "
            f"for {type(inner).__name__}"
        )
    uninstall(inner)
    if not keep_logits:
        _self_check.check(inner)
    install(inner, Settings(keep_logits, gradient_sampling, generate))
    return model


def unpatch(model: Model) -> Model:
    """Undo `patch`, if the model is patched, and return it."""
    uninstall(pretrained("unpatch", model))
    return model


def _check_sampling(gradient_sampling: float, keep_logits: bool) -> None:
    if keep_logits:
        raise ArgumentError(
            "patch: gradient_sampling: expected None with keep_logits, as the model then makes "
            f"the products itself, got {gradient_sampling}"
        )
    # The op knows the option's range, and a mistake should not wait for the first step.
    one = torch.ones(1, 1, device="cpu")
    oarlock.torch.linear_cross_entropy(
        one, one, one[0].long() - 1, gradient_sampling=gradient_sampling, seed=0
    )
