"""Oarlock's ops for PyTorch, with autograd.

The functions have the names, signatures and defaults of `torch.nn.functional`, and the modules
those of `torch.nn`. Options that PyTorch lacks are keyword-only.
"""

from oarlock.torch._activations import gelu, relu, sigmoid, silu, tanh
from oarlock.torch._head import linear_cross_entropy, linear_kl_div, token_scores
from oarlock.torch._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    hinge_loss,
)
from oarlock.torch._modules import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HingeLoss,
    LinearCrossEntropyLoss,
)
from oarlock.torch._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HingeLoss",
    "LinearCrossEntropyLoss",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "gelu",
    "hinge_loss",
    "linear_cross_entropy",
    "linear_kl_div",
    "log_softmax",
    "logsumexp",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
    "token_scores",
]
