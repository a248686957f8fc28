"""What a front end sums or divides after a kernel, it does in float32, and rounds once."""

import paddle
import pytest
import torch
from torch.testing import assert_close

import oarlock.paddle as op
import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings("ignore:.*broadcast")
each_type = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
ROWS = 3000
# So small that each term of a broadcast gradient is below float16's normal range.
UPSTREAM = 2.0**-10


def test_a_batch_mean_whose_sum_would_overflow():
    input, target = torch.full((2, 1), -40000.0).half(), torch.full((2, 2), 0.5).half()
    assert_close(ot.kl_div(input, target, reduction="batchmean"), torch.tensor(40000.0).half())


def test_terms_that_would_overflow_cancel():
    x = torch.zeros(1, dtype=torch.float16, requires_grad=True)
    ot.mse_loss(x, torch.tensor([40000, -39968]).half(), reduction="sum").backward()
    assert x.grad == -64


# Each takes a module, a row that is broadcast, and a matrix.
BOTH = {
    "mse_loss input": lambda m, row, x: m.mse_loss(row, x),
    "mse_loss target": lambda m, row, x: m.mse_loss(x, row),
    "l1_loss": lambda m, row, x: m.l1_loss(row, x),
    "hinge_embedding_loss": lambda m, row, x: m.hinge_embedding_loss(row, (x > 0) * 2 - 1),
    "margin_ranking_loss": lambda m, row, x: m.margin_ranking_loss(x, row, x),
    "gaussian_nll_loss target": lambda m, row, x: m.gaussian_nll_loss(x, row, x),
    "gaussian_nll_loss var": lambda m, row, x: m.gaussian_nll_loss(x.T, x.flip(0).T, row.T),
}
PYTORCH = BOTH | {
    "smooth_l1_loss": lambda m, row, x: m.smooth_l1_loss(row, x),
    "huber_loss": lambda m, row, x: m.huber_loss(x, row),
    "soft_margin_loss": lambda m, row, x: m.soft_margin_loss(x, row),
    "kl_div": lambda m, row, x: m.kl_div(x, row, reduction="batchmean"),
    "poisson_nll_loss": lambda m, row, x: m.poisson_nll_loss(row, x),
    "multilabel_soft_margin_loss": lambda m, row, x: m.multilabel_soft_margin_loss(row, x),
    "multilabel weight": lambda m, row, x: m.multilabel_soft_margin_loss(x, x, row),
    "mse_loss weight": lambda m, row, x: m.mse_loss(x[:1] + 8, x[1:2], weight=row),
    "swiglu gate": lambda m, row, x: m.swiglu(row, x - 1),
    "geglu up": lambda m, row, x: m.geglu(x, row),
}
PADDLE = BOTH | {
    "hinge_embedding_loss": lambda m, row, x: m.hinge_embedding_loss(
        row, paddle.ones(x.shape, "int64")
    ),
    "gaussian_nll_loss var": lambda m, row, x: m.gaussian_nll_loss(x.T, x[::-1].T, row.T),
    "cross_entropy weight": lambda m, row, x: m.cross_entropy(x, paddle.arange(ROWS) % 8, row[0]),
}


def operands(dtype):
    """Multiples of 1/16, so that the calls above make exact arguments of them in any type."""
    return [(torch.randint(4, 28, (rows, 8)) / 16).to(dtype) for rows in (1, ROWS)]


def assert_rounded_once(narrow, wide, dtype):
    for got, exact in zip(narrow, wide, strict=True):
        assert_close(got, exact.to(dtype), rtol=0, atol=0)


def differentiated(function, row, x):
    result = function(ot, row.requires_grad_(), x)
    return result.detach(), torch.autograd.grad(result, row, torch.full_like(result, UPSTREAM))[0]


@each_type
@pytest.mark.parametrize("name", PYTORCH)
def test_pytorch(name, dtype):
    row, x = operands(dtype)
    wide = differentiated(PYTORCH[name], row.float(), x.float())
    assert_rounded_once(differentiated(PYTORCH[name], row, x), wide, dtype)


COMPILED = PYTORCH | {"softmax mask": lambda m, row, x: m.softmax(x, 1, mask=row) * x}
QUICK = ("kl_div", "swiglu gate", "softmax mask")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.full) for n in COMPILED]
)
def test_compiled(name):
    torch.compiler.reset()
    compiled = torch.compile(COMPILED[name], fullgraph=True, dynamic=True, backend="aot_eager")
    row, x = operands(torch.float16)
    assert_close(differentiated(compiled, row, x), differentiated(COMPILED[name], row, x))


@each_type
@pytest.mark.parametrize("name", PADDLE)
def test_paddle(name, dtype):
    def run(dtype, *tensors):
        kind = str(dtype).removeprefix("torch.")
        row, x = (paddle.to_tensor(tensor.numpy()).astype(kind) for tensor in tensors)
        row.stop_gradient = False
        loss = PADDLE[name](op, row, x)
        results = loss, paddle.grad(loss, row, paddle.to_tensor(UPSTREAM).astype(kind))[0]
        assert all(result.dtype == row.dtype for result in results)
        return [torch.tensor(result.astype("float32").numpy()).to(dtype) for result in results]

    tensors = operands(torch.float32)
    assert_rounded_once(run(dtype, *tensors), run(torch.float32, *tensors), dtype)


def test_the_gradient_of_a_float32_mask_is_summed_in_float32():
    x, mask = torch.zeros(1001, 2, dtype=torch.float16), torch.zeros(2, requires_grad=True)
    ot.softmax(x, 1, mask=mask).backward(torch.tensor([1000.0, 0]).half().expand(1001, 2))
    assert mask.grad.tolist() == [250250, -250250]
    x, mask = paddle.to_tensor(x.numpy()), paddle.to_tensor([0.0, 0.0], stop_gradient=False)
    op.softmax(x, mask=mask).backward(paddle.to_tensor([[1000.0, 0]] * 1001).astype("float16"))
    assert mask.grad.tolist() == [250250, -250250]
