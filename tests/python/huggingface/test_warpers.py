"""`sample` draws from the distribution that Transformers' own warpers leave."""

import pytest
import torch

import oarlock.torch as ot

transformers = pytest.importorskip("transformers")

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}
OPTIONS = [
    {},
    {"temperature": 0.6},
    {"top_k": 7},
    {"top_p": 0.8},
    {"top_p": 0.15},
    {"min_p": 0.2},
    {"temperature": 2.0, "top_k": 12, "top_p": 0.7},
    {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.3},
]
each_option = pytest.mark.parametrize("options", OPTIONS, ids=str)


def probabilities(row, options):
    scores = row[None].double()
    for name, warper in WARPERS.items():
        if name in options:
            scores = warper(options[name])(None, scores)
    return scores[0].softmax(0)


def counts_of(row, draws, options):
    drawn = ot.sample(row.expand(draws, -1), seed=0, **options)
    return torch.bincount(drawn, minlength=len(row)).double()


def assert_fits(counts, p):
    """Pearson's test, at five deviations, with the rare classes pooled."""
    assert not counts[p == 0].any()
    expected = p * counts.sum()
    rare = expected < 10
    counts, expected = (torch.cat([x[~rare], x[rare].sum()[None]]) for x in (counts, expected))
    statistic = ((counts - expected) ** 2 / expected.clamp(min=10)).sum()
    assert statistic < len(counts) + 5 * (2 * len(counts)) ** 0.5


@each_option
@pytest.mark.parametrize(("classes", "draws"), [(60, 100_000), (2500, 10_000)])
def test_frequencies(options, classes, draws):
    row = 1.5 * torch.randn(classes)
    row[::7] = -torch.inf
    assert_fits(counts_of(row, draws, options), probabilities(row, options))


@each_option
def test_frequencies_with_ties(options):
    """So few classes are sorted stably, which decides the equal ones that top_p keeps."""
    row = torch.tensor([1, 0, 2, 1, 1, 0, 2, -1, 1, 0, 0, 2, 1, -1], dtype=torch.bfloat16)
    assert_fits(counts_of(row, 50_000, options), probabilities(row, options))


def test_the_test_notices_a_slightly_wrong_temperature():
    row = 1.5 * torch.randn(60)
    with pytest.raises(AssertionError):
        assert_fits(counts_of(row, 100_000, {"temperature": 1.03}), probabilities(row, {}))


@each_option
@pytest.mark.parametrize("spread", [0.1, 3])
def test_a_whole_vocabulary_keeps_the_same_classes(options, spread):
    """With the same noise, filtering must give what Transformers' filtered scores give."""
    row = spread * torch.randn(50257, dtype=torch.float64)
    filtered = probabilities(row, options).log()
    expected = ot.sample(filtered.expand(20, -1), seed=3)
    assert torch.equal(ot.sample(row.expand(20, -1), seed=3, **options), expected)
