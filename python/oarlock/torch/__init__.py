"""Oarlock's ops for PyTorch, with autograd.

The functions have the names, signatures and defaults of `torch.nn.functional`, and the modules
those of `torch.nn`. Options that PyTorch lacks are keyword-only.
"""

from oarlock.torch._activations import (
    celu,
    elu,
    gelu,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
)
from oarlock.torch._gates import geglu, glu, swiglu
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
from oarlock.torch._softmax import log_softmax, logsumexp, softmax, softmin

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "HingeLoss",
    "LinearCrossEntropyLoss",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "celu",
    "cross_entropy",
    "elu",
    "geglu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_loss",
    "leaky_relu",
    "linear_cross_entropy",
    "linear_kl_div",
    "log_softmax",
    "logsigmoid",
    "logsumexp",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "tanh",
    "tanhshrink",
    "threshold",
    "token_scores",
]
