"""PyTorch's own samples and error inputs, from the installed package, on `oarlock.torch`.

The right answer is PyTorch's in float64, on the same rounded inputs.
"""

import functools
import inspect

import differences
import peers
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import oarlock.torch as ot

FUNCTIONS = [name for name in ot.__all__ if name.islower() and not name.endswith("_")]
WITHOUT_OPINFO = {
    *("swiglu", "geglu", "hinge_loss", "log_loss", "sigmoid_focal_loss"),
    "gumbel_softmax",
    "ctc_loss_with_logits",
    *("token_scores", "token_statistics", "linear_kl_div", "top_k", "sample", "convert"),
}
MIRRORED = [name for name in FUNCTIONS if name not in WITHOUT_OPINFO]
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of deprecations and broadcasting


# Error inputs that Oarlock takes: the row of docs/differences.md, and how to know one.
TAKEN = {
    "`linear_cross_entropy` of one token with a weight of more than two dimensions": (
        lambda name, sample: (
            name == "linear_cross_entropy" and sample.input.dim() == 1 and sample.args[0].dim() > 2
        )
    ),
}


@pytest.fixture(scope="module")
def opinfos():
    """By function. The import takes seconds, so it waits until a test needs it."""
    from torch.testing._internal.common_methods_invocations import op_db

    found = {}
    for info in op_db:
        name = info.name.removeprefix("nn.functional.")
        if name in FUNCTIONS and any(info.supports_dtype(dtype, "cpu") for dtype in DTYPES):
            found.setdefault(name, []).append(info)
    # Each request for samples looks for a unittest on the stack, slowly, and there is none.
    with pytest.MonkeyPatch.context() as patch:
        for module in ("common_utils", "opinfo.core"):
            patch.setattr(f"torch.testing._internal.{module}.extract_test_fn", lambda: None)
        yield found


def samples(infos, dtype):
    for info in infos:
        for sample in info.sample_inputs("cpu", dtype, requires_grad=True):
            yield info, sample


def error_inputs(infos):
    return [error for info in infos if info.error_inputs_func for error in info.error_inputs("cpu")]


def run(function, sample, convert):
    """Return the result, and the tensors that need a gradient."""
    leaves = []

    def prepared(value):
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        tensor = convert(value.detach()).requires_grad_(value.requires_grad)
        leaves.extend([tensor] if value.requires_grad else [])
        return tensor

    arguments = [prepared(value) for value in (sample.input, *sample.args)]
    return function(*arguments, **{k: prepared(v) for k, v in sample.kwargs.items()}), leaves


def in_place(function):
    def call(input, *arguments, **options):
        copy = input.clone()
        assert function(copy, *arguments, **options, inplace=True) is copy
        return copy

    return call


def with_opinfos_seed(function):
    from torch.testing._utils import wrapper_set_seed

    return functools.wraps(function)(functools.partial(wrapper_set_seed, function))


def assert_rounds_to(result, exact, dtype, cancellation):
    """`cancellation` is the error in units of the largest element, for sums of mixed signs."""
    relative = {torch.float64: 2**-42, torch.float32: 2**-19}.get(dtype, torch.finfo(dtype).eps)
    largest = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
    absolute = min(relative, cancellation) * max(largest, 1)
    overflows = exact.to(dtype).isinf()
    exact = torch.where(overflows, exact.to(dtype).double(), exact)
    result = result.detach().double()
    if result.shape != exact.shape or not result.allclose(exact, relative, absolute, True):
        assert_close(result, exact, rtol=relative, atol=absolute, equal_nan=True)  # says where


def exact_results(name, info, sample):
    """Return PyTorch's result, an upstream gradient, and PyTorch's gradients for that."""

    def theirs(*arguments, options=None, **keywords):  # `options` name a narrower accumulator
        return peers.with_flat_corner(name, info.op)(*arguments, **keywords)

    exact, leaves = run(theirs, sample, torch.Tensor.double)
    upstream = torch.rand(exact.shape).add_(0.5).bfloat16().double()  # exact in every dtype
    gradients = torch.autograd.grad(exact, leaves, upstream, allow_unused=True)
    if name == "poisson_nll_loss" and sample.kwargs["full"] and (leaves[1] == 0).any():
        differences.listed(
            "Gradient for a target of 0 in `poisson_nll_loss` with `full`", "PyTorch"
        )
        plain = info.op(*leaves, **sample.kwargs | {"full": False})
        (without,) = torch.autograd.grad(plain, leaves[1], upstream)
        gradients = gradients[0], torch.where(leaves[1] == 0, without, gradients[1])
    if name == "ctc_loss":  # PyTorch adds exp(log_probs) to the true gradient
        differences.listed("Gradient of `ctc_loss`", "PyTorch")
        log_probs, counts = leaves[0].detach(), sample.args[2]
        in_mean = 1 / (len(counts) * torch.as_tensor(counts).double())
        scale = upstream * (in_mean if sample.kwargs["reduction"] == "mean" else 1)
        gradients = (gradients[0] - log_probs.exp() * scale.reshape(-1, 1),)
    return exact.detach(), upstream, differences.corrected(name, gradients)


def check(function, info, sample, dtype):
    exact, upstream, exact_gradients = exact_results(function.__name__, info, sample)
    result_dtype = sample.kwargs.get("dtype", dtype)

    variants = [(function, sample), (function, sample.noncontiguous())]
    if "inplace" in inspect.signature(function).parameters:
        variants.append((in_place(function), sample))
    for variant, inputs in variants:
        result, leaves = run(variant, inputs, lambda tensor: tensor)
        assert result.dtype == result_dtype
        assert_rounds_to(result, exact, result_dtype, 2**-19)
        gradients = torch.autograd.grad(
            result, leaves, upstream.to(result_dtype), allow_unused=True
        )
        for gradient, expected in zip(gradients, exact_gradients, strict=True):
            assert (gradient is None) == (expected is None)
            if expected is not None:  # some are taken from the rounded result
                assert_rounds_to(gradient, expected, dtype, 1)


def test_no_function_with_an_opinfo_is_left_out(opinfos):
    lacking = set() if peers.HAS_LINEAR_CROSS_ENTROPY else {"linear_cross_entropy"}
    assert set(opinfos) == set(MIRRORED) - lacking


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", peers.cases(MIRRORED))
def test_samples(opinfos, name, dtype):
    for info, sample in samples(opinfos[name], dtype):
        function = getattr(ot, name)
        check(with_opinfos_seed(function) if name == "rrelu" else function, info, sample, dtype)


def check_derivatives(name, info, sample):
    """PyTorch's checks against finite differences: second order, forward mode, and both."""
    function = with_opinfos_seed(ot.rrelu) if name == "rrelu" else getattr(ot, name)
    given = dict(enumerate((sample.input, *sample.args))) | sample.kwargs
    leaves = {k: v for k, v in given.items() if isinstance(v, torch.Tensor) and v.requires_grad}

    def call(*tensors):
        values = given | dict(zip(leaves, tensors, strict=True))
        positional = [values.pop(i) for i in range(1 + len(sample.args))]
        return info.gradcheck_wrapper(function, *positional, **values)

    inputs = [leaf.detach().requires_grad_() for leaf in leaves.values()]
    settings = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(
        call, inputs, check_forward_ad=True, check_batched_forward_grad=True, **settings
    )
    assert gradgradcheck(call, inputs, check_fwd_over_rev=True, **settings)


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", peers.cases(MIRRORED))
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_second_order_and_forward_mode(opinfos, name, every):
    found = list(samples(opinfos[name], torch.float64))
    for info, sample in found if every else [found[len(found) // 2]]:
        check_derivatives(name, info, sample)


def why_taken(name, error):
    return next((row for row, applies in TAKEN.items() if applies(name, error.sample_input)), None)


@pytest.mark.parametrize("name", peers.cases(MIRRORED))
def test_error_inputs(opinfos, name):
    function = getattr(ot, name)
    for error in error_inputs(opinfos[name]):
        sample = error.sample_input
        if why_taken(name, error):
            function(sample.input, *sample.args, **sample.kwargs)
            continue
        try:
            function(sample.input, *sample.args, **sample.kwargs)
        except error.error_type:
            continue
        pytest.fail(f"expected {error.error_type.__name__}({error.error_regex}) for {sample}")


@peers.needs_linear_cross_entropy
def test_the_docs_give_the_counts_and_every_exception(opinfos):
    every = [info for infos in opinfos.values() for info in infos]
    errors = [why_taken(name, e) for name, infos in opinfos.items() for e in error_inputs(infos)]
    assert {
        "Functions with an OpInfo": len(opinfos),
        "OpInfo samples, over four dtypes": sum(len([*samples(every, d)]) for d in DTYPES),
        "OpInfo error inputs": len(errors),
    } == {
        what: differences.count(what)
        for what in [
            "Functions with an OpInfo",
            "OpInfo samples, over four dtypes",
            "OpInfo error inputs",
        ]
    }
    taken = [differences.listed(case, "PyTorch") for case in errors if case]
    assert set(taken) == set(TAKEN)
    assert len(taken) == differences.count("Error inputs that Oarlock takes, as listed above")
