"""`patch`, `unpatch` and `is_patched`."""

import inspect
from typing import TypeVar

import torch
from torch import nn

import oarlock.torch
from oarlock._errors import ArgumentError, UnsupportedError
from oarlock.transformers import _self_check
from oarlock.transformers._ctc import is_ctc_model
from oarlock.transformers._install import install, is_installed, uninstall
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

    The model needs an output layer (`get_output_embeddings()`), and must take `labels`. It is
    changed in place, and becomes an instance of a subclass of its class, with the same name. A
    PEFT, distributed or compiled wrapper of it is taken too. A second `patch` replaces the first.

    The loss stays fused with tied weights, a bias, a resized vocabulary, and a weight that is cast,
    pruned, parametrised or dequantised before an `F.linear` or a `matmul`. It stays fused through a
    positive scale, one `tanh` soft cap and an offset for each class, in the model or in a hook. The
    label shift, `shift_labels`, `num_items_in_batch` and auxiliary losses all work, and so does a
    custom loss that slices or reshapes the tokens and then takes `F.cross_entropy` against labels.
    A speech model whose name ends in `ForCTC` gets Oarlock's CTC loss instead, and always returns
    its logits.

    If a hook, an adapter or the loss needs the logits, the model computes them and warns once.

    Given `labels`, a call with gradients enabled returns None for `logits`, even after `eval()`.
    `output[1]` and `output["logits"]` then raise a ValueError, `values()` leaves the logits out,
    and the other fields keep their indices. Under `no_grad` or `inference_mode`, `logits` is a
    subclass of Tensor that is computed when it is read, and any op on it gives an ordinary tensor.
    Reading it first after the weights have changed raises the same error. Without `labels` the
    model is stock.

    The fused loss's gradient does not pass through the logits. So `register_hook` or `retain_grad`
    on them must come before the loss, and `torch.autograd.grad` with respect to them needs
    `keep_logits`. Other code may change or free the weight before the loss is reached, as FSDP's
    hook does. So the head keeps a copy of it until the backward pass, unless the output layer is a
    plain `nn.Linear` with no forward hook on it or on the modules between it and the model.

    Before it changes the model, `patch` compares the fused loss with PyTorch's on 16 tokens, with
    the logits amplified so that a wrong scale or cap shows on an untrained model. That takes one
    forward pass, and leaves the random state, the gradients and the training mode alone. An encoder
    of sound or images is skipped, and its decoder gets random states. The check is left out for a
    model that is sharded, offloaded or on `meta`, or that cannot run on token ids alone.

    With `generate`, the head is prepared at the first token, and again with calibration after 32.
    Each `generate()` call hashes the whole weight, and so follows any change to it. The model
    computes its own logits, and only the sampler is Oarlock's, on CUDA, under `torch.compile`, and
    if the output layer is not a plain `nn.Linear`. The same holds if that layer or the model has a
    hook or a wrapped `forward`, as under FSDP or offloading, and when a 16-bit model samples more
    than 8 sequences.

    Args:
        keep_logits: always return the logits, so that only their cross-entropy is Oarlock's.
        gradient_sampling: a threshold such as 2**-11, as in `oarlock.torch.linear_cross_entropy`.
        generate: make greedy search and sampling use a `PreparedHead` and Oarlock's `sample`. The
            distribution is the stock one, but a seed gives other draws.

    Raises:
        ValueError: if the model has no language-model head, or its fused loss on the small batch is
            not the stock one. The model is then left unpatched.
    """
    if gradient_sampling is not None:
        _check_sampling(gradient_sampling, keep_logits)
    inner = pretrained("patch", model)
    takes_labels = "labels" in inspect.signature(type(inner).forward).parameters
    if takes_labels and is_ctc_model(inner):
        _check_ctc_options(gradient_sampling, generate)
        install(inner, Settings(True, None, False))
        return model
    if inner.get_output_embeddings() is None or not takes_labels:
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


def is_patched(model: nn.Module) -> bool:
    """Tell whether the model, or the one inside a wrapper, is patched."""
    return is_installed(pretrained("is_patched", model))


def _check_ctc_options(gradient_sampling: float | None, generate: bool) -> None:
    if gradient_sampling is not None:
        raise ArgumentError(
            f"patch: gradient_sampling: expected None for a CTC model, got {gradient_sampling}"
        )
    if generate:
        raise ArgumentError(f"patch: generate: expected False for a CTC model, got {generate}")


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
