"""Attention over long sequences, outside autograd, against the plain torch reference."""

import math
import os

import pytest
import torch
from test_ops_inference import REFERENCE, TOLERANCE, error, inference  # noqa: F401

from s2s.ops.cpu.operations import CpuOperations
from s2s.ops.reference import HIDDEN

OFFSETS = torch.tensor([0, 200, 205, 302, 635])
# Each precision takes many seconds to compile.
PRECISIONS = os.environ.get("S2S_TEST_PRECISIONS", "fp32 int8").split()
pytestmark = pytest.mark.parametrize("precision", PRECISIONS)


def assert_matches(precision, *arguments):
    actual, expected = CpuOperations(precision).attend(*arguments), REFERENCE.attend(*arguments)
    assert error(actual, expected) < TOLERANCE[precision]
    assert max(map(error, actual, expected)) < 5 * TOLERANCE[precision]


@pytest.mark.parametrize(("heads", "size"), [(2, 64), (3, 10), (1, 80)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("far", [None, 0.0, -30.0, HIDDEN])
def test_long_and_short_sequences_together(precision, heads, size, causal, far):
    queries, memory = torch.randn(635, heads * size), torch.randn(800, 2 * heads * size)
    bias = None if far is None else torch.randn(heads, 41).index_fill(1, torch.tensor(0), far)
    memory_offsets = torch.tensor([0, 200, 330, 467, 800])
    assert_matches(precision, queries, memory, OFFSETS, memory_offsets, heads, causal, bias)


def test_more_queries_than_keys(precision):
    offsets = torch.tensor([0, 300]), torch.tensor([0, 100])
    assert_matches(precision, torch.randn(300, 64), torch.randn(100, 128), *offsets, 2)


def test_huge_features_do_not_set_the_rounding(precision):
    queries, memory = torch.randn(635, 64), torch.randn(635, 128)
    queries[:, 3], memory[:, 3], memory[:, 9] = queries[:, 3] * 50, memory[:, 3] / 50, 30
    assert_matches(precision, queries, memory, OFFSETS, OFFSETS, 1)


def test_many_small_weights_count_beside_a_large_one(precision):
    queries, memory = torch.ones(100, 1), torch.zeros(1500, 2)
    memory[0, 0], memory[750:, 1] = math.log(1500), 1
    assert_matches(precision, queries, memory, torch.tensor([0, 100]), torch.tensor([0, 1500]), 1)


@pytest.mark.parametrize("size", [64, 256])
def test_sums_do_not_overflow_on_the_worst_inputs(precision, size):
    """Equal values, where Cauchy-Schwarz is tight."""
    signs, offsets = torch.tensor([1.0, -1]).repeat_interleave(64)[:, None], torch.tensor([0, 128])
    queries, memory = signs.expand(-1, size).clone(), signs.expand(-1, 2 * size).clone()
    assert_matches(precision, queries, memory, offsets, offsets, 1)


@pytest.mark.parametrize("column", [5, 69, 133])
@pytest.mark.parametrize("causal", [False, True])
def test_damaged_weights_show(precision, column, causal):
    queries, memory = (
        torch.randn(635, 192).index_fill(1, torch.tensor(column), math.nan).split([64, 128], 1)
    )
    out = CpuOperations(precision).attend(queries, memory, OFFSETS, OFFSETS, 1, causal)
    assert out.isnan().any(1).all()


def test_a_sequence_gives_the_same_bits_in_any_batch_on_any_threads(precision):
    queries, memory, tuned = (
        torch.randn(635, 96) * 5,
        torch.randn(635, 192),
        CpuOperations(precision),
    )
    together = tuned.attend(queries, memory, OFFSETS, OFFSETS, 3)
    for threads, start, stop in [(1, 0, 200), (2, 200, 205), (2, 205, 302), (2, 302, 635)]:
        torch.set_num_threads(threads)
        offsets = torch.tensor([0, stop - start])
        alone = tuned.attend(queries[start:stop], memory[start:stop], offsets, offsets, 3)
        assert torch.equal(alone, together[start:stop])
