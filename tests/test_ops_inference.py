"""The fused kernels that decode, against the plain torch reference."""

import math

import pytest
import torch
from torch import nn

from s2s.ops import Operations
from s2s.ops.cpu.operations import CpuOperations
from s2s.ops.reference import HIDDEN

REFERENCE = Operations(torch.float32)
TOLERANCE = {"fp32": 1e-5, "bf16": 1e-2, "int16": 1e-3, "int8": 5e-2}
NONE = torch.empty(0, dtype=torch.int64)
OFFSETS = torch.tensor([0, 200, 205, 302, 635])


@pytest.fixture(params=list(TOLERANCE))
def precision(request):
    return request.param


@pytest.fixture(autouse=True)
def inference():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def mixed_rows(count, width):
    """Rows from all zeros to none, in no order."""
    return torch.randn(count, width) * (torch.rand(count, width) < torch.rand(count, 1) ** 3 - 0.01)


@pytest.mark.parametrize("shape", [(1, 2, 3), (3, 40, 52), (29, 600, 300), (500, 64, 17)])
@pytest.mark.parametrize("norm", [None, nn.LayerNorm, nn.RMSNorm])
def test_project(precision, shape, norm):
    rows, inputs, outputs = shape
    x, linear = torch.randn(rows, inputs) + 1, nn.Linear(inputs, outputs, bias=norm is None)
    options = {"residual": torch.randn(rows, outputs) / 10, "norm": norm and norm(inputs, 1e-2)}
    for parameter in options["norm"].parameters() if norm else ():
        parameter += torch.randn(inputs)
    actual = CpuOperations(precision).project(x, linear, **options)
    assert error(actual, REFERENCE.project(x, linear, **options)) < TOLERANCE[precision]


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("gated", [False, True])
def test_activations(activation, gated):
    x, linear = torch.randn(50, 20) * torch.logspace(-2, 3, 50)[:, None], nn.Linear(20, 70)
    actual, expected = (
        operations.project(x, linear, activation=activation, gated=gated)
        for operations in (CpuOperations("fp32"), REFERENCE)
    )
    assert max(map(error, actual, expected)) < 1e-5


def test_gelu_in_int8_is_finer_than_its_rounding():
    x = torch.cat([torch.linspace(-9, 9, 997), torch.tensor([-1e9, 50, math.nan])])[:, None]
    actual = CpuOperations("int8").project_shallow(x, torch.ones(19, 1), None, "gelu")
    assert torch.allclose(actual, nn.functional.gelu(x), rtol=0, atol=3e-4, equal_nan=True)


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_project_shallow_over_rows_that_overlap(activation):
    arguments = torch.randn(203).unfold(0, 10, 5), torch.randn(70, 10), torch.randn(70), activation
    actual = CpuOperations("int16").project_shallow(*arguments)
    assert error(actual, REFERENCE.project_shallow(*arguments)) < 1e-5


@pytest.mark.parametrize(("rows", "activation"), [(7, "relu"), (400, None), (30, "silu")])
@pytest.mark.parametrize("with_residual", [False, True])
def test_rows_that_are_mostly_zero(precision, rows, activation, with_residual):
    x, linear = mixed_rows(rows, 700), nn.Linear(700, 150)
    options = {"activation": activation, "residual": x[:, :150] if with_residual else None}
    actual = CpuOperations(precision).project(x, linear, mostly_zero=True, **options)
    assert max(map(error, actual, REFERENCE.project(x, linear, **options))) < TOLERANCE[precision]


def test_a_row_gives_the_same_bits_in_any_batch_on_any_threads(precision):
    x, linear, tuned = mixed_rows(400, 1100), nn.Linear(1100, 900), CpuOperations(precision)

    def results(rows):
        top = tuned.output_top(x[rows], linear.weight, linear.bias, 3, NONE)
        return torch.cat([tuned.project(x[rows], linear, mostly_zero=True), *top], dim=1)

    together = results(slice(None))
    for threads, rows in [
        (2, slice(5, 6)),
        (2, slice(1, 40)),
        (1, slice(2, 5)),
        (1, slice(3, 300)),
    ]:
        torch.set_num_threads(threads)
        assert torch.equal(results(rows), together[rows])


@pytest.mark.parametrize(("rows", "vocabulary"), [(2, 9), (9, 1003), (400, 300)])
def test_output_top(precision, rows, vocabulary):
    weight, bias = torch.randn(vocabulary, 24), torch.randn(vocabulary)
    arguments = torch.randn(rows, 24), weight, bias, 5, torch.arange(0, vocabulary, 4)
    values, ids = CpuOperations(precision).output_top(*arguments)
    expected_values, expected_ids = REFERENCE.output_top(*arguments)
    assert torch.equal(ids, expected_ids)
    assert error(values, expected_values) < TOLERANCE[precision]


def test_in_int8_the_mean_of_many_banned_tokens_stands_in_for_them():
    x, weight, banned = torch.randn(20, 32), torch.randn(900, 32) / 4, torch.arange(100, 700)
    weight[banned] = weight[100] + torch.randn(600, 32) / 100
    values, ids = CpuOperations("int8").output_top(x, weight, None, 2, banned)
    expected_values, expected_ids = REFERENCE.output_top(x, weight, None, 2, banned)
    assert torch.equal(ids, expected_ids)
    assert torch.allclose(values, expected_values, atol=0.05)


def test_output_top_marks_a_lack_of_tokens_and_damaged_weights(precision):
    x, weight, tuned = torch.randn(1, 8), torch.randn(4, 8), CpuOperations(precision)
    values, _ = tuned.output_top(x, weight, None, 3, torch.tensor([0, 2]))
    assert values.isfinite().tolist() == [[True, True, False]]
    damaged = weight.index_fill(0, torch.tensor([3]), math.nan)
    assert not tuned.output_top(x, damaged, None, 1, NONE)[0].isfinite().any()


@pytest.mark.parametrize("causal", [False, True])
def test_attend_with_a_bias_by_distance(causal):
    offsets, bias = torch.tensor([0, 1, 30, 35]), torch.randn(3, 13)
    arguments = torch.randn(35, 30), torch.randn(35, 60), offsets, offsets, 3, causal, bias
    assert error(CpuOperations("fp32").attend(*arguments), REFERENCE.attend(*arguments)) < 1e-5


@pytest.mark.parametrize(("heads", "size"), [(4, 32), (2, 64), (3, 10)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("writes", [False, True])
def test_attend_cached(heads, size, dtype, tolerance, writes):
    queries, memory = torch.randn(5, heads * size), torch.randn(65, 2 * heads * size).to(dtype)
    slots, lengths = torch.randint(60, (5, 40)).int(), torch.tensor([1, 16, 17, 40, 3])
    slots[range(5), lengths - 1] = torch.arange(60, 65).int()
    more = (torch.randn(heads, 21), torch.randn(5, 2 * heads * size)) if writes else ()
    expected_memory = memory.clone()
    expected = REFERENCE.attend_cached(queries, expected_memory, slots, lengths, heads, *more)
    actual = CpuOperations("fp32").attend_cached(queries, memory, slots, lengths, heads, *more)
    assert error(actual, expected) < tolerance
    assert error(memory.float(), expected_memory.float()) < tolerance


def assert_attends(precision, *arguments):
    actual, expected = CpuOperations(precision).attend(*arguments), REFERENCE.attend(*arguments)
    assert error(actual, expected) < TOLERANCE[precision]
    assert max(map(error, actual, expected)) < 5 * TOLERANCE[precision]


@pytest.mark.parametrize(("heads", "size"), [(2, 64), (3, 10), (1, 80)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("far", [None, 0.0, -30.0, HIDDEN])
def test_long_attention_beside_short_sequences(precision, heads, size, causal, far):
    queries, memory = torch.randn(635, heads * size), torch.randn(800, 2 * heads * size)
    bias = None if far is None else torch.randn(heads, 41).index_fill(1, torch.tensor(0), far)
    memory_offsets = torch.tensor([0, 200, 330, 467, 800])
    assert_attends(precision, queries, memory, OFFSETS, memory_offsets, heads, causal, bias)


def test_long_attention_with_more_queries_than_keys(precision):
    offsets = torch.tensor([0, 300]), torch.tensor([0, 100])
    assert_attends(precision, torch.randn(300, 64), torch.randn(100, 128), *offsets, 2)


def test_long_attention_is_not_rounded_by_its_huge_features(precision):
    queries, memory = torch.randn(635, 64), torch.randn(635, 128)
    queries[:, 3], memory[:, 3], memory[:, 9] = queries[:, 3] * 50, memory[:, 3] / 50, 30
    assert_attends(precision, queries, memory, OFFSETS, OFFSETS, 1)


def test_long_attention_in_int8_leaves_a_head_with_huge_scores_to_int16():
    queries, memory = torch.randn(635, 128), torch.randn(635, 256)
    queries[:, 64:] *= 60
    assert_attends("int8", queries, memory, OFFSETS, OFFSETS, 2)


def test_long_attention_counts_many_small_weights_beside_a_large_one(precision):
    queries, memory = torch.ones(100, 1), torch.zeros(1500, 2)
    memory[0, 0], memory[750:, 1] = math.log(1500), 1
    assert_attends(precision, queries, memory, torch.tensor([0, 100]), torch.tensor([0, 1500]), 1)


@pytest.mark.parametrize("size", [64, 256])
def test_long_attention_does_not_overflow_on_the_worst_inputs(precision, size):
    """Equal values, where Cauchy-Schwarz is tight."""
    signs, offsets = torch.tensor([1.0, -1]).repeat_interleave(64)[:, None], torch.tensor([0, 128])
    queries, memory = signs.expand(-1, size).clone(), signs.expand(-1, 2 * size).clone()
    assert_attends(precision, queries, memory, offsets, offsets, 1)


@pytest.mark.parametrize("column", [5, 69, 133])
@pytest.mark.parametrize("causal", [False, True])
def test_long_attention_shows_damaged_weights(precision, column, causal):
    queries, memory = (
        torch.randn(635, 192).index_fill(1, torch.tensor(column), math.nan).split([64, 128], 1)
    )
    out = CpuOperations(precision).attend(queries, memory, OFFSETS, OFFSETS, 1, causal)
    assert out.isnan().any(1).all()


def test_long_attention_gives_the_same_bits_in_any_batch_on_any_threads(precision):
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
