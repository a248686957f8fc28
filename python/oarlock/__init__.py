"""Fast, exact kernels for neural-network losses and activations.

Every op takes NumPy arrays, PyTorch or Paddle tensors, or any other DLPack array, without a copy.
NumPy, PyTorch and Paddle callers get their own kind of array back, and others an `Array`.
`<op>_grad` takes the gradient of the op's result, then what the op read or wrote, then the same
options. For autograd, use `oarlock.torch`.

Every op also takes:
    out: an array for the first result, which is then returned.
    device: such as "reference". The default is the device that holds the arrays.
    provider: one of the device's sets of kernels. `oarlock info` lists them.
"""

from oarlock import _core
from oarlock._activations import (
    gelu,
    gelu_grad,
    relu,
    relu_grad,
    sigmoid,
    sigmoid_grad,
    silu,
    silu_grad,
    tanh,
    tanh_grad,
)
from oarlock._array import Array
from oarlock._cross_entropy import (
    cross_entropy,
    cross_entropy_grad,
    cross_entropy_grad_from_softmax,
)
from oarlock._devices import load_plugin, synchronize, to_device
from oarlock._head import (
    linear_cross_entropy,
    linear_cross_entropy_grad,
    linear_kl_div,
    linear_kl_div_grad,
    token_scores,
    token_scores_grad,
)
from oarlock._pointwise_losses import (
    binary_cross_entropy,
    binary_cross_entropy_grad,
    binary_cross_entropy_with_logits,
    binary_cross_entropy_with_logits_grad,
    hinge_loss,
    hinge_loss_grad,
)
from oarlock._softmax import (
    log_softmax,
    log_softmax_grad,
    logsumexp,
    logsumexp_grad,
    softmax,
    softmax_grad,
)
from oarlock._threads import get_num_threads, set_num_threads

__version__: str = _core.version

__all__ = [
    "Array",
    "binary_cross_entropy",
    "binary_cross_entropy_grad",
    "binary_cross_entropy_with_logits",
    "binary_cross_entropy_with_logits_grad",
    "cross_entropy",
    "cross_entropy_grad",
    "cross_entropy_grad_from_softmax",
    "gelu",
    "gelu_grad",
    "get_num_threads",
    "hinge_loss",
    "hinge_loss_grad",
    "linear_cross_entropy",
    "linear_cross_entropy_grad",
    "linear_kl_div",
    "linear_kl_div_grad",
    "load_plugin",
    "log_softmax",
    "log_softmax_grad",
    "logsumexp",
    "logsumexp_grad",
    "relu",
    "relu_grad",
    "set_num_threads",
    "sigmoid",
    "sigmoid_grad",
    "silu",
    "silu_grad",
    "softmax",
    "softmax_grad",
    "synchronize",
    "tanh",
    "tanh_grad",
    "to_device",
    "token_scores",
    "token_scores_grad",
]
