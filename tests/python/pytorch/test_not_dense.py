"""A tensor that is no strided array gets one clear error, as any argument of any function."""

import inspect

import pytest
import torch

import oarlock
import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

KINDS = {
    "jagged": ("nested", lambda x: torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)),
    "nested": ("nested", lambda x: torch.nested.nested_tensor([x, x[:1]])),
    "coo": ("sparse_coo", torch.Tensor.to_sparse),
    "csr": ("sparse_csr", torch.Tensor.to_sparse_csr),
    "quantized": ("quantized", lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)),
    "masked": ("masked", lambda x: torch.masked.masked_tensor(x, x > 0)),
}
if torch.backends.mkldnn.is_available():
    KINDS["mkldnn"] = ("mkldnn", torch.Tensor.to_mkldnn)
REQUIRED = {"dim": 0, "threshold": 0.5, "value": 0.0, "k": 1}
VARIANTS = [{}, {"inplace": True}, {"dtype": torch.float64}, {"dim": (0, 1)}]


def calls_of(function):
    """Yield keyword arguments, each time with the name of a tensor among them."""
    parameters = inspect.signature(function).parameters
    tensors = [name for name, p in parameters.items() if "Tensor" in str(p.annotation)]
    tensors = [name for name in tensors if name != "distance_function"]
    given = {name: value for name, value in REQUIRED.items() if name in parameters}
    given |= {
        name: torch.rand(2, 2)
        for name in tensors
        if parameters[name].default is inspect.Parameter.empty
    }
    for variant in VARIANTS:
        suits = variant.get("dim") is None or function is ot.logsumexp
        if suits and variant.keys() <= parameters.keys():
            yield from ((given | variant, name) for name in tensors)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_every_argument_of_every_function(kind, requires_grad):
    words, convert = KINDS[kind]
    for name in filter(str.islower, ot.__all__):
        first, *_ = inspect.signature(getattr(ot, name)).parameters
        for given, argument in calls_of(getattr(ot, name)):
            bad = convert(torch.rand(2, 2))
            if requires_grad and kind != "quantized" and argument == first:
                bad.requires_grad_()
            op = name.rstrip("_")
            message = rf"^{op}: \w+: expected a dense array of numbers, got a {words} tensor$"
            with pytest.raises(TypeError, match=message):
                getattr(ot, name)(**given | {argument: bad})


@pytest.mark.parametrize("kind", KINDS)
def test_the_plain_functions(kind):
    words, convert = KINDS[kind]
    x = torch.rand(2, 2)
    with pytest.raises(TypeError, match=f"^relu: x: expected a dense array .* a {words} tensor$"):
        oarlock.relu(convert(x))
    with pytest.raises(TypeError, match=f"^relu: y: expected a dense array .* a {words} tensor$"):
        oarlock.relu(x, out=convert(x))
