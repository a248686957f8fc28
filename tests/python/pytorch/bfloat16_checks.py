"""What test_bfloat16_products.py runs, in a process that has a bfloat16 kernel."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from oarlock import _core, _few_tokens

TOKENS, WIDTH, CLASSES = 45, 96, 3301
autocast = partial(torch.autocast, "cpu", torch.bfloat16)


@pytest.fixture(params=["fused", "few tokens", "sharded"])
def route(request):
    """Gives the keywords that lead to it."""
    assert _core.bfloat16_kernel()
    least = 0 if request.param == "few tokens" else 2**60
    with mock.patch.object(_few_tokens, "LEAST_BYTES", least):
        if request.param != "sharded":
            yield {}
            return
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield {"group": dist.group.WORLD}
        dist.destroy_process_group()


def layer(kind="spread", tokens=TOKENS, width=WIDTH, classes=CLASSES):
    hidden, weight = torch.randn(tokens, width), torch.randn(classes, width) / width**0.5
    labels = torch.randint(classes, (tokens,))
    if kind == "untrained":
        weight *= 0.02
    if kind == "confident":
        hidden = 0.1 * hidden + 20 * weight[labels]
    if kind == "common row":  # which changes neither the loss nor any gradient
        hidden -= hidden.mean(1, keepdim=True)
        hidden, weight = 0.02 * hidden, weight + 3
    if kind.startswith("uniform"):  # so that a token's rounding errors share a sign
        hidden -= hidden.mean(1, keepdim=True)
        weight = 2e-4 * torch.randn_like(weight) + (0.05 if "common row" in kind else 0)
    labels[::11] = -100
    return hidden, weight, labels


def logits_of(hidden, weight, widen=False):
    """Transformers widens the logits, so that only the products are in bfloat16."""
    logits = F.linear(hidden, weight)
    return logits.float() if widen else logits


def plain(hidden, weight, labels, divisor=None, widen=False):
    logits = logits_of(hidden, weight, widen)
    if divisor is None:
        return F.cross_entropy(logits, labels)
    return F.cross_entropy(logits, labels, reduction="sum") / divisor


def results(function, hidden, weight, *arguments, context=torch.enable_grad, **options):
    factors = [tensor.detach().requires_grad_() for tensor in (hidden, weight)]
    with context():
        loss = function(*factors, *arguments, **options)
    return [loss.detach(), *torch.autograd.grad(loss, factors)]


def error(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


def assert_no_worse(ours, theirs, exact, widened=False):
    # For few tokens, the weight's gradient is the same product as with widened logits, so they tie.
    ties = [1, 1.001 if widened else 1]
    for got, peer, expected, tie in zip(ours[1:], theirs[1:], exact[1:], ties, strict=True):
        assert error(got, expected) <= tie * error(peer, expected)
        assert error(got, expected) < 2**-7


@pytest.mark.parametrize("kind", ["spread", "untrained", "confident", "common row"])
@pytest.mark.parametrize("divisor", [None, 3e9])
def test_gradients_are_no_worse_than_pytorchs(route, kind, divisor):
    hidden, weight, labels = layer(kind)
    factors = hidden.bfloat16(), weight.bfloat16()
    exact = results(plain, *[t.double() for t in factors], labels, divisor)
    ours = results(ot.linear_cross_entropy, *factors, labels, divisor=divisor, **route)
    for widen in (False, True):
        assert_no_worse(ours, results(plain, *factors, labels, divisor, widen), exact, widen)


def uniform_layer(tokens):
    hidden, weight, labels = layer("uniform, common row", tokens, width=64)
    return hidden.bfloat16(), weight.bfloat16(), labels


def test_corrections_add_no_error_where_rows_have_nothing_in_common(route):
    hidden, weight, labels = layer("uniform")
    factors = hidden.bfloat16(), weight.bfloat16()
    exact = results(plain, *[t.double() for t in factors], labels)[1]
    ours = results(ot.linear_cross_entropy, *factors, labels, **route)[1]
    # No bfloat16 result can be nearer than the exact one once it is rounded.
    assert error(ours, exact) < 1.05 * error(exact.bfloat16(), exact)


@pytest.mark.parametrize("tokens", [TOKENS, 128])  # 128 are too many for the few tokens' route
def test_a_uniform_softmax_is_no_worse_than_pytorchs(route, tokens):
    hidden, weight, labels = uniform_layer(tokens)
    exact = results(plain, hidden.double(), weight.double(), labels)
    ours = results(ot.linear_cross_entropy, hidden, weight, labels, **route)
    for widen in (False, True):
        assert_no_worse(ours, results(plain, hidden, weight, labels, widen=widen), exact, widen)


@pytest.mark.parametrize("op", ["token_scores", "token_statistics", "linear_kl_div"])
@pytest.mark.parametrize("least", [0, 2**60], ids=["few tokens", "fused"])
def test_every_op_cancels_a_common_row(op, least):
    hidden, weight, labels = layer("uniform, common row")
    factors, labels = (hidden.bfloat16(), weight.bfloat16()), labels.clamp(0)
    classes = torch.stack([labels, (labels + 1) % CLASSES], 1)
    teacher = {"teacher_indices": classes, "teacher_logprobs": torch.randn(TOKENS, 2)}

    def loss(hidden, weight):
        if op == "token_scores":
            return ot.token_scores(hidden, weight, labels).logprob.sum()
        if op == "linear_kl_div":
            return ot.linear_kl_div(hidden, weight, **teacher)
        scores = ot.token_statistics(hidden, weight, labels, candidates=classes[:, 1:])
        return scores.logprob.sum() + 0.3 * scores.candidate_logprobs.sum()

    exact = results(loss, *[t.double() for t in factors])
    with mock.patch.object(_few_tokens, "LEAST_BYTES", least):
        assert error(results(loss, *factors)[1], exact[1]) < 2**-7


@pytest.mark.parametrize("allowed", [slice(1, 4), slice(1, None, 2)])
def test_a_masked_class_takes_no_correction(route, allowed):
    hidden, common, _ = layer("uniform, common row")
    weight, bias = torch.full_like(common, 1e6), torch.full((CLASSES,), -torch.inf)
    weight[allowed], bias[allowed] = common[allowed], 0
    factors, labels = (hidden.bfloat16(), weight.bfloat16()), torch.full((TOKENS,), 3)
    loss = partial(ot.linear_cross_entropy, linear_bias=bias)
    exact = results(loss, *[t.double() for t in factors], labels)
    assert error(results(loss, *factors, labels, **route)[1], exact[1]) < 2**-7


@pytest.mark.parametrize("kind", ["spread", "confident", "common row"])
def test_distillation_is_no_worse_than_pytorchs(kind):
    hidden, weight, _ = layer(kind)
    factors = hidden.bfloat16(), weight.bfloat16()
    teacher = (hidden + 0.3 * torch.randn_like(hidden)).bfloat16(), factors[1]

    def divergence(hidden, weight, widen=False):
        log_q = logits_of(*[t.to(hidden.dtype) for t in teacher], widen).log_softmax(1)
        log_p = logits_of(hidden, weight, widen).log_softmax(1)
        return F.kl_div(log_p, log_q, reduction="batchmean", log_target=True)

    ours = results(ot.linear_kl_div, *factors, teacher_input=teacher[0], teacher_weight=teacher[1])
    exact = results(divergence, *[t.double() for t in factors])
    theirs = results(divergence, *factors)
    for got, peer, expected in zip(ours, theirs, exact, strict=True):
        assert error(got, expected) <= error(peer, expected)
    theirs = results(divergence, *factors, widen=True)
    for got, peer, expected in zip(ours[1:], theirs[1:], exact[1:], strict=True):
        assert error(got, expected) <= error(peer, expected)


@pytest.mark.parametrize("hidden_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weight_type", [torch.float32, torch.bfloat16])
def test_autocast_rounds_the_factors_and_not_the_results(route, hidden_type, weight_type):
    hidden, weight, labels = layer()
    factors = hidden.to(hidden_type), weight.to(weight_type)
    ours = results(ot.linear_cross_entropy, *factors, labels, context=autocast, **route)
    assert [result.dtype for result in ours] == [torch.float32, hidden_type, weight_type]
    exact = results(plain, *[t.bfloat16().double() for t in factors], labels)
    assert error(ours[0], exact[0]) < 2e-7 < error(plain(hidden, weight, labels), exact[0])
    assert_no_worse(ours, results(plain, *factors, labels, context=autocast), exact)


@pytest.mark.parametrize(
    ("context", "types"),
    [
        (torch.enable_grad, (torch.float32, torch.float32)),
        (torch.enable_grad, (torch.float32, torch.bfloat16)),
        (partial(torch.autocast, "cpu", torch.float16), (torch.float32, torch.float32)),
        (autocast, (torch.float64, torch.float64)),
    ],
)
def test_nothing_else_is_rounded(route, context, types):
    hidden, weight, labels = layer()
    factors = hidden.to(types[0]), weight.to(types[1])
    ours = results(ot.linear_cross_entropy, *factors, labels, context=context, **route)
    exact = results(plain, *[t.double() for t in factors], labels)
    assert max(error(ours[0], exact[0]), error(ours[1], exact[1])) < 1e-6


def test_the_backward_pass_keeps_the_precision_of_the_forward_one():
    hidden, weight, labels = layer()

    def score(hidden, weight):
        return ot.token_scores(hidden, weight, labels).logprob.sum()

    def of_rounded(hidden, weight):
        return score(hidden.bfloat16(), weight.bfloat16())

    expected = results(score, hidden, weight, context=autocast)
    for a, b in zip(expected[1:], results(of_rounded, hidden, weight)[1:], strict=True):
        assert torch.equal(a.bfloat16().float(), b)
    compiled = torch.compile(score, fullgraph=True, backend="aot_eager")
    for function in (partial(checkpoint, score, use_reentrant=False), compiled):
        got = results(function, hidden, weight, context=autocast)
        assert all(map(torch.equal, got, expected))
    assert all(map(torch.equal, results(compiled, hidden, weight), results(score, hidden, weight)))


def test_a_small_head_is_not_rounded(route):
    hidden, weight, labels = layer()
    call = partial(results, ot.linear_cross_entropy, hidden, weight[:255], labels % 255, **route)
    assert all(map(torch.equal, call(context=autocast), call()))


def on_ranks(sizes, hidden, weight, labels, **options):
    """Gives each rank's results. The ranks are threads, which share the process's kernel."""
    store = dist.HashStore()

    def run(rank):
        group = dist.ProcessGroup(store, rank, len(sizes))
        gloo = dist.ProcessGroupGloo(store, rank, len(sizes), timedelta(seconds=60))
        group._register_backend(torch.device("cpu"), group.BackendType.GLOO, gloo)
        shard = weight.split(sizes)[rank]
        return results(ot.linear_cross_entropy, hidden, shard, labels, group=group, **options)

    # PyTorch looks a back end's name up in its list of groups, which these are not in.
    with ThreadPoolExecutor() as pool, mock.patch.object(dist, "get_backend", return_value="gloo"):
        return list(pool.map(run, range(len(sizes))))


def test_small_shards_of_a_large_head_are_rounded():
    hidden, weight, labels = layer(classes=260)
    exact = results(plain, *[t.bfloat16().double() for t in (hidden, weight)], labels)
    for loss, of_hidden, _ in on_ranks([250, 0, 10], hidden, weight, labels, context=autocast):
        assert error(loss, exact[0]) < 2e-7 and error(of_hidden, exact[1]) < 2**-9


def test_a_shard_cancels_a_common_row_without_the_label():
    hidden, weight, labels = uniform_layer(128)
    exact = results(plain, hidden.double(), weight.double(), labels)
    for _, of_hidden, _ in on_ranks([2000, CLASSES - 2000], hidden, weight, labels):
        assert error(of_hidden, exact[1]) < 2**-8


def test_every_op_follows_autocast():
    hidden, weight, labels = layer()
    calls = [
        lambda x, w: ot.token_scores(x, w, labels).entropy,
        lambda x, w: ot.token_statistics(x, w, labels).logprob,
        lambda x, w: ot.linear_kl_div(x, w, teacher_input=2 * x, teacher_weight=w),
    ]
    for call in calls:
        with autocast():
            got, expected = call(hidden, weight), call(hidden.bfloat16(), weight.bfloat16())
        assert torch.equal(got, expected) and not torch.equal(got, call(hidden, weight))


def test_sampling_gives_way_to_a_faster_exact_pass():
    hidden, weight, labels = layer()
    call = partial(results, ot.linear_cross_entropy, hidden, weight, labels)
    sampling = {"gradient_sampling": 2**-8, "seed": 1}
    with mock.patch.object(_few_tokens, "LEAST_BYTES", 2**60):
        assert not torch.equal(call(**sampling)[1], call()[1])
        assert all(map(torch.equal, call(context=autocast, **sampling), call(context=autocast)))


def test_a_sampled_pass_has_the_same_loss():
    hidden, weight, labels = layer(classes=2**15)  # the fewest that AMX samples at this threshold
    call = partial(results, ot.linear_cross_entropy, hidden, weight, labels, context=autocast)
    with mock.patch.object(_few_tokens, "LEAST_BYTES", 2**60):
        dense, sampled = call(), call(gradient_sampling=2**-8, seed=1)
    assert torch.equal(sampled[0], dense[0])
    assert all(0 < error(a, b.double()) < 0.1 for a, b in zip(sampled[1:], dense[1:], strict=True))


@pytest.mark.parametrize(
    ("dtype", "context", "rounds"),
    [
        (torch.bfloat16, torch.enable_grad, True),
        (torch.float32, autocast, True),
        (torch.float32, torch.enable_grad, False),
    ],
)
@pytest.mark.parametrize("tokens_in_batch", [None, 37])
def test_a_patched_model_multiplies_as_the_stock_one(dtype, context, rounds, tokens_in_batch):
    from language_models import tiny

    from oarlock.transformers import patch

    model = tiny()
    model.resize_token_embeddings(300, mean_resizing=False)
    head = model.to(dtype).get_output_embeddings()
    torch.nn.init.normal_(head.weight, std=0.4)
    tokens, states = torch.randint(300, (2, 19)), []
    model.model.norm.register_forward_hook(lambda _, __, output: states.append(output))

    def step():
        with context():
            loss = model(tokens, labels=tokens, num_items_in_batch=tokens_in_batch).loss
        return [loss.detach(), *torch.autograd.grad(loss, [states[-1], head.weight])]

    def exact(factors):
        def loss(hidden, weight):
            rows, labels = hidden[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()
            return plain(rows, weight, labels, tokens_in_batch)

        return results(loss, *[t.double() for t in factors])

    stock = step()
    patch(model)
    fused = step()
    factors = states[-1], head.weight
    expected = exact([t.bfloat16() for t in factors] if rounds else factors)
    assert fused[0].dtype == torch.float32 and error(fused[0], expected[0]) < 2e-7
    if rounds:
        assert_no_worse(fused, stock, expected)
        # The division by the count of tokens must not round the hidden states' gradient again.
        assert error(fused[1], expected[1]) < 1.25 * error(expected[1].bfloat16(), expected[1])
        # Only the bfloat16 products round the logits' gradient.
        assert error(fused[2], expected[2].to(dtype).double()) > 2**-14
    else:
        assert max(map(error, fused, expected)) < 1e-6


@pytest.mark.parametrize("classes", [CLASSES, 260])
def test_paddle_gets_pytorchs_results(classes):
    paddle = pytest.importorskip("paddle")
    import oarlock.paddle

    # With fewer classes than the width, the logits' gradient waits in float32.
    hidden, weight = torch.randn(TOKENS, 300).bfloat16() / 9, torch.randn(classes, 300).bfloat16()
    labels = torch.randint(classes, (TOKENS,))
    for least in (0, 2**60):
        theirs = [paddle.to_tensor(t.float().contiguous().numpy()) for t in (hidden, weight.T)]
        theirs = [tensor.astype("bfloat16") for tensor in theirs]
        for tensor in theirs:
            tensor.stop_gradient = False
        with mock.patch.object(_few_tokens, "LEAST_BYTES", least):
            expected = results(ot.linear_cross_entropy, hidden, weight, labels)
            loss = oarlock.paddle.linear_cross_entropy(*theirs, paddle.to_tensor(labels.numpy()))
            loss.backward()
        of_hidden, of_weight = (torch.tensor(t.grad.astype("float32").numpy()) for t in theirs)
        assert error(of_hidden, expected[1].double()) < 2**-12
        assert error(of_weight.T, expected[2].double()) < 2**-12
