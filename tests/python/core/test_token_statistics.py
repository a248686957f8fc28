"""`token_statistics`, against the plain route in float64."""

import math
import random

import numpy as np
import oracle
import pytest
import torch
from head_cases import assert_near, in_float64, trained

import oarlock
import oarlock.torch as ot

pytestmark = pytest.mark.kernels

FLAGS = ["entropy", "argmax", "mean_logit", "log_sum_sq_probs"]
EVERYTHING = {f"return_{name}": True for name in FLAGS}


def draw(seed, dtype):
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    tokens, classes = pick([(), (9,), (3, 13)]), pick([2, 17, 3300])
    kept = torch.rand(tokens) < 0.7
    kept.view(-1)[0] = True
    support = torch.randint(-1, classes, (*tokens, 6))
    tensors = {
        "input": torch.randn(*tokens, 7),
        "linear_weight": torch.randn(classes, 7) / 2,
        "linear_bias": torch.randn(classes),
    }
    tensors = {name: tensor.to(dtype).requires_grad_() for name, tensor in tensors.items()}
    tensors["target"] = torch.randint(classes, tokens).where(kept, -100)
    tensors |= pick([{}, {"support": support}])
    tensors |= pick([{}, {"candidates": support[..., [0, 2, 0]].int()}])
    return tensors, {"logit_scale": pick([1, 0.6]), "softcap": pick([None, 3.0])}


def gradients(results, tensors):
    floats = [result for result in results if result.is_floating_point()]
    total = sum(
        (r * (torch.arange(r.numel()).view(r.shape) % 5 - 1.5 + i)).sum()
        for i, r in enumerate(floats)
    )
    return torch.autograd.grad(total, trained(tensors))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 2**-7)]
)
def test_any_choice_of_results(dtype, tolerance):
    for seed in range(30):
        tensors, options = draw(seed, dtype)
        asked = random.Random(seed).sample(FLAGS, seed % 5)
        flags = {f"return_{name}": True for name in asked}
        results = ot.token_statistics(**tensors, **options, **flags, scratch_bytes=seed % 2)
        got = {name: value for name, value in results._asdict().items() if value is not None}
        assert set(got) == {"logprob", *asked, *["candidate_logprobs"] * ("candidates" in tensors)}
        wide = in_float64(tensors)
        exact = oracle.token_statistics(**wide, **options)
        expected = [exact[name] for name in got]
        for ours, theirs in zip(got.values(), expected, strict=True):
            assert ours.dtype in (torch.int64, torch.promote_types(dtype, torch.float32))
            torch.testing.assert_close(
                ours.to(theirs.dtype), theirs, rtol=0, atol=min(tolerance, 1e-5)
            )
        assert_near(gradients(got.values(), tensors), gradients(expected, wide), tolerance)


def test_it_has_the_bits_of_token_scores():
    x, w, labels = torch.randn(9, 7, requires_grad=True), torch.randn(700, 7), torch.arange(9)
    scores, more = ot.token_scores(x, w, labels), ot.token_statistics(x, w, labels, **EVERYTHING)
    assert all(map(torch.equal, scores, more[:3]))
    pair = [torch.autograd.grad(results.logprob.sum(), x)[0] for results in (scores, more)]
    assert torch.equal(*pair)


def of_logits(logits, label, device, **keywords):
    """The bias holds the one token's logits."""
    bias = np.array(logits, np.float32)
    head = (np.zeros(1, np.float32), np.zeros((len(bias), 1), np.float32), np.array(label))
    return head, {"linear_bias": bias, "device": device, **keywords}


@pytest.mark.parametrize("device", ["cpu", "reference"])
class TestOneToken:
    def test_a_support_has_the_label_and_each_class_once(self, device):
        lists = {"support": np.array([1, -1, 1]), "candidates": np.array([1, 2, -1])}
        head, keywords = of_logits([0, math.log(3), 200], 0, device, **lists)
        results = oarlock.token_statistics(*head, **keywords, **EVERYTHING)
        assert results.logprob == pytest.approx(math.log(1 / 4))
        assert results.candidate_logprobs == pytest.approx([math.log(3 / 4), -math.inf, 0])
        assert results.argmax == 2
        assert oarlock.token_statistics_grad(1.0, *head, **keywords)[2] == pytest.approx(
            [0.75, -0.75, 0]
        )

    def test_a_masked_class(self, device):
        head, keywords = of_logits([1, -math.inf, 1], 0, device, softcap=5.0)
        results = oarlock.token_statistics(*head, **keywords, **EVERYTHING)
        assert results.log_sum_sq_probs == pytest.approx(math.log(0.5))
        assert results.mean_logit == -math.inf
        upstreams = {"entropy_upstream": 1.0, "log_sum_sq_probs_upstream": 1.0}
        of_bias = oarlock.token_statistics_grad(None, *head, **keywords, **upstreams)[2]
        assert of_bias == pytest.approx([0, 0, 0], abs=1e-6)

    def test_the_lowest_floats_have_a_mean(self, device):
        lowest = np.finfo(np.float32).min
        head, keywords = of_logits([0, 0, lowest, lowest], 0, device, return_mean_logit=True)
        assert oarlock.token_statistics(*head, **keywords).mean_logit == lowest / 2

    def test_a_confident_token_keeps_its_relative_accuracy(self, device):
        tiny = math.exp(-30)
        head, keywords = of_logits([30, 0], 0, device, candidates=np.array([0]))
        results = oarlock.token_statistics(*head, **keywords, **EVERYTHING)
        np.testing.assert_allclose(results.log_sum_sq_probs, -2 * tiny, rtol=1e-5)
        np.testing.assert_allclose(results.candidate_logprobs, [-tiny], rtol=1e-5)
        upstreams = {
            "log_sum_sq_probs_upstream": 1.0,
            "candidate_logprobs_upstream": np.float32([0.3]),
        }
        of_bias = oarlock.token_statistics_grad(0.1, *head, **keywords, **upstreams)[2]
        np.testing.assert_allclose(of_bias, [2.4 * tiny, -2.4 * tiny], rtol=1e-5)

    def test_an_ignored_token_may_list_anything(self, device):
        lists = {"support": np.array([77]), "candidates": np.array([-100])}
        head, keywords = of_logits([0, math.nan], -100, device, **lists)
        results = oarlock.token_statistics(*head, **keywords, **EVERYTHING)
        assert [result.item() for result in results] == [0, 0, -1, 0, 0, 0]
