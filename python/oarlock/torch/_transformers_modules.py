"""Our subclasses of Transformers' activation modules, for `convert`.

They are at the top level of a module so that pickle can find them.
"""

import torch.nn.functional as F
from torch import Tensor, nn
from transformers import activations

from oarlock.torch import _activations
from oarlock.torch._fallback import is_ours, is_scripting


class GELUActivation(activations.GELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input)
        return F.gelu(input)


class GELUTanh(activations.GELUTanh):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input, approximate="tanh")
        return F.gelu(input, approximate="tanh")


class NewGELUActivation(activations.NewGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input, approximate="tanh")
        return F.gelu(input, approximate="tanh")


class FastGELUActivation(activations.FastGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input, approximate="tanh")
        return F.gelu(input, approximate="tanh")


class AccurateGELUActivation(activations.AccurateGELUActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.gelu(input, approximate="tanh")
        return F.gelu(input, approximate="tanh")


class SiLUActivation(activations.SiLUActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.silu(input)
        return F.silu(input)


class MishActivation(activations.MishActivation):
    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting() and is_ours(input):
            return _activations.mish(input)
        return F.mish(input)


CLASSES: dict[type, type[nn.Module]] = {
    activations.GELUActivation: GELUActivation,
    activations.GELUTanh: GELUTanh,
    activations.NewGELUActivation: NewGELUActivation,
    activations.FastGELUActivation: FastGELUActivation,
    activations.AccurateGELUActivation: AccurateGELUActivation,
    activations.SiLUActivation: SiLUActivation,
    activations.MishActivation: MishActivation,
}
