"""Activation and softmax modules that are PyTorch's own in all but `forward`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oarlock._errors import ArgumentError
from oarlock.torch import _activations, _gates, _softmax
from oarlock.torch._fallback import is_ours, is_ours_even_in_onnx, is_scripting
from oarlock.torch._operands import needs_gradient

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class ReLU(nn.ReLU):
    """`relu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.relu(input, self.inplace)
        return F.relu(input, self.inplace)


class ReLU6(nn.ReLU6):
    """`relu6` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.hardtanh(input, self.min_val, self.max_val, self.inplace)
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class LeakyReLU(nn.LeakyReLU):
    """`leaky_relu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.leaky_relu(input, self.negative_slope, self.inplace)
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(nn.PReLU):
    """`prelu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.prelu(input, self.weight)
        return F.prelu(input, self.weight)


class RReLU(nn.RReLU):
    """`rrelu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        # The newer ONNX exporter cannot translate PyTorch's function.
        if not is_scripting() and is_ours_even_in_onnx(input):
            return _activations.rrelu(input, self.lower, self.upper, self.training, self.inplace)
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(nn.Threshold):
    """`threshold` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        # TorchScript's ONNX exporter takes PyTorch's function only with a threshold of 0.
        if not is_scripting() and is_ours_even_in_onnx(input):
            return _activations.threshold(input, self.threshold, self.value, self.inplace)
        return F.threshold(input, self.threshold, self.value, self.inplace)


class ELU(nn.ELU):
    """`elu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.elu(input, self.alpha, self.inplace)
        return F.elu(input, self.alpha, self.inplace)


class CELU(nn.CELU):
    """`celu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.celu(input, self.alpha, self.inplace)
        return F.celu(input, self.alpha, self.inplace)


class SELU(nn.SELU):
    """`selu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.selu(input, self.inplace)
        return F.selu(input, self.inplace)


class GELU(nn.GELU):
    """`gelu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input, approximate=self.approximate)
        return F.gelu(input, approximate=self.approximate)


class SiLU(nn.SiLU):
    """`silu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.silu(input, self.inplace)
        return F.silu(input, self.inplace)


class Mish(nn.Mish):
    """`mish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.mish(input, self.inplace)
        return F.mish(input, self.inplace)


class Sigmoid(nn.Sigmoid):
    """`sigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.sigmoid(input)
        return torch.sigmoid(input)


class LogSigmoid(nn.LogSigmoid):
    """`logsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        # PyTorch's function is exported as log(sigmoid(x)), which is -inf for a very negative x.
        if not is_scripting() and is_ours_even_in_onnx(input):
            return _activations.logsigmoid(input)
        return F.logsigmoid(input)


class Tanh(nn.Tanh):
    """`tanh` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.tanh(input)
        return torch.tanh(input)


class Softplus(nn.Softplus):
    """`softplus` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        # TorchScript's ONNX exporter drops the threshold of PyTorch's function.
        if not is_scripting() and is_ours_even_in_onnx(input):
            return _activations.softplus(input, self.beta, self.threshold)
        return F.softplus(input, self.beta, self.threshold)


class Softsign(nn.Softsign):
    """`softsign` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.softsign(input)
        return F.softsign(input)


class Hardtanh(nn.Hardtanh):
    """`hardtanh` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.hardtanh(input, self.min_val, self.max_val, self.inplace)
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Hardsigmoid(nn.Hardsigmoid):
    """`hardsigmoid` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.hardsigmoid(input, self.inplace)
        return F.hardsigmoid(input, self.inplace)


class Hardswish(nn.Hardswish):
    """`hardswish` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.hardswish(input, self.inplace)
        return F.hardswish(input, self.inplace)


class Hardshrink(nn.Hardshrink):
    """`hardshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.hardshrink(input, self.lambd)
        return F.hardshrink(input, self.lambd)


class Softshrink(nn.Softshrink):
    """`softshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.softshrink(input, self.lambd)
        return F.softshrink(input, self.lambd)


class Tanhshrink(nn.Tanhshrink):
    """`tanhshrink` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            # We save the input, and PyTorch does not, so a model may go on to overwrite it.
            return _activations.tanhshrink(input.clone() if needs_gradient(input) else input)
        return F.tanhshrink(input)


class GLU(nn.GLU):
    """`glu` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _gates.glu(input, self.dim)
        return F.glu(input, self.dim)


class Softmax(nn.Softmax):
    """`softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _softmax.softmax(input, self.dim, _stacklevel=5)
        return F.softmax(input, self.dim, _stacklevel=5)


class Softmin(nn.Softmin):
    """`softmin` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _softmax.softmin(input, self.dim, _stacklevel=5)
        return F.softmin(input, self.dim, _stacklevel=5)


class LogSoftmax(nn.LogSoftmax):
    """`log_softmax` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _softmax.log_softmax(input, self.dim, _stacklevel=5)
        return F.log_softmax(input, self.dim, _stacklevel=5)


class Softmax2d(nn.Softmax2d):
    """`softmax` over the channels of an image, or of a batch of images."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            if input.dim() not in (3, 4):
                raise ArgumentError(
                    f"Softmax2d: input: expected 3 or 4 dimensions, got shape {list(input.shape)}"
                )
            return _softmax.softmax(input, -3)
        return F.softmax(input, -3)
