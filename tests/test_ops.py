"""Each tuned operation against its plain torch reference."""

import itertools
import math

import pytest
import torch
from torch import nn

from s2s.ops import Operations, Packed
from s2s.ops.cpu import backward
from s2s.ops.cpu.operations import CpuOperations
from s2s.ops.cpu.products import PRODUCTS

REFERENCE = Operations(torch.float32)
TOLERANCE = {"fp32": 1e-5, "bf16": 1e-2, "int16": 1e-3, "int8": 5e-2}


@pytest.fixture(params=list(TOLERANCE))
def precision(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm().clamp(min=1e-20)).item()


def assert_same_with_gradients(compute, tuned, inputs, tolerance):
    expected = compute(REFERENCE)
    slope = torch.randn_like(expected)
    actual = compute(tuned)
    assert error(actual, expected) < tolerance
    gradients = (torch.autograd.grad(y, inputs, slope) for y in (actual, expected))
    for ours, plain in zip(*gradients, strict=True):
        assert error(ours, plain) < tolerance


def multiply(precision, a, b, flips=(False, False)):
    """`a @ b`, with each flipped operand stored transposed."""
    products = PRODUCTS[precision]
    stored = ((x.T if flip else x).contiguous() for x, flip in zip((a, b), flips, strict=True))
    return products.multiply(
        *map(products.operand, stored), torch.empty(len(a), b.shape[1]), *flips
    )


every_layout = pytest.mark.parametrize("flips", list(itertools.product([False, True], repeat=2)))


@every_layout
@pytest.mark.parametrize("shape", [(1, 2, 2), (5, 33, 17), (70, 1100, 300), (600, 64, 48)])
def test_products_of_any_shape_and_layout(precision, shape, flips):
    a, b = torch.randn(shape[:2]), torch.randn(shape[1:])
    assert error(multiply(precision, a, b, flips), a @ b) < TOLERANCE[precision]


@every_layout
@pytest.mark.parametrize("size", [1e-12, 1.0, 1e12])
def test_products_do_not_overflow_on_the_worst_inputs(precision, size, flips):
    for count in (1, 2, 4, 5, 32, 4096):  # Equal values, where Cauchy-Schwarz is tight.
        a = (torch.arange(4096) < count) * torch.tensor([[size], [-size]])
        expected = count * torch.tensor([[1.0, -1], [-1, 1]])
        assert error(multiply(precision, a, a.T, flips) / size**2, expected) < 0.05


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_integer_rows_do_not_depend_on_each_other(precision):
    a, b = torch.randn(50, 96) * torch.logspace(-6, 6, 50)[:, None], torch.randn(96, 40)
    assert torch.equal(multiply(precision, a[7:8], b), multiply(precision, a, b)[7:8])


@every_layout
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_products_pass_on_what_is_not_finite(precision, bad, flips):
    a, b = torch.randn(8, 100), torch.randn(100, 20)
    a[3, 5] = b[6, 2] = bad
    product = multiply(precision, a, b, flips)
    assert not product[3].isfinite().any()
    assert not product[:, 2].isfinite().any()
    assert product[4:, 3:].isfinite().all()


@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("with_residual", [False, True])
def test_project(precision, activation, with_residual):
    x, residual = torch.randn(75, 40, requires_grad=True), torch.randn(75, 52, requires_grad=True)
    linear, norm = nn.Linear(40, 52), nn.LayerNorm(40)
    with torch.no_grad():  # Far from zero, where rounding would flip ReLU's gradient.
        linear.bias.copy_(torch.randn(52).sign() * 4)
    inputs = [x, *linear.parameters(), *norm.parameters()] + [residual] * with_residual
    assert_same_with_gradients(
        lambda ops: ops.project(
            x,
            linear,
            norm=norm,
            activation=activation,
            residual=residual if with_residual else None,
        ),
        CpuOperations(precision),
        inputs,
        TOLERANCE[precision],
    )


@pytest.mark.parametrize("activation", [None, "relu"])
def test_project_drops_the_same_elements_forward_and_backward(activation):
    x, linear = torch.randn(300, 24, requires_grad=True), nn.Linear(24, 50)
    dropped = CpuOperations("fp32").project(x, linear, activation=activation, dropout=0.25)
    plain = REFERENCE.project(x, linear, activation=activation)
    assert (dropped[plain != 0] == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert_same_with_gradients(
        lambda ops: plain * (dropped != 0) / 0.75 if ops is REFERENCE else dropped,
        None,
        [x, *linear.parameters()],
        1e-5,
    )


def test_dropout_masks_are_independent_and_follow_the_seed():
    def mask(seed, threads):
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        return (CpuOperations("fp32").dropout(torch.ones(2000, 256), 0.3) == 0).float()

    first = mask(1, threads=1)
    assert torch.equal(first, mask(1, threads=2))
    assert first.mean() == pytest.approx(0.3, abs=0.003)
    for other in (mask(2, threads=2), first.roll(1, 0), first.roll(1, 1), first.roll(16, 1)):
        assert (first * other).mean() == pytest.approx(0.09, abs=0.002)


@pytest.mark.parametrize(("heads", "size"), [(4, 16), (3, 10), (1, 64)])
@pytest.mark.parametrize("causal", [False, True])
def test_attend(heads, size, causal):
    query_offsets = torch.tensor([0, 1, 17, 22, 92, 95])
    memory_offsets = query_offsets if causal else torch.tensor([0, 33, 34, 50, 57, 95])
    both = torch.randn(95, 3 * heads * size, requires_grad=True)

    def compute(ops):
        queries, memory = both.split([heads * size, 2 * heads * size], dim=1)
        return ops.attend(queries, memory, query_offsets, memory_offsets, heads, causal)

    assert_same_with_gradients(compute, CpuOperations("fp32"), [both], 1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_queries_are_at_the_last_places_of_a_longer_memory(causal):
    whole, bias = torch.tensor([0, 40, 41, 60]), torch.randn(3, 13)
    last, offsets = [*range(35, 41), *range(43, 60)], torch.tensor([0, 5, 6, 23])
    queries, memory = (torch.randn(60, width, requires_grad=True) for width in (30, 60))

    def compute(ops):
        return ops.attend(queries[last], memory, offsets, whole, 3, causal, bias)

    expected = REFERENCE.attend(queries, memory, whole, whole, 3, causal, bias)[last]
    assert error(compute(REFERENCE), expected) < 1e-5
    assert_same_with_gradients(compute, CpuOperations("fp32"), [queries, memory], 1e-5)


@pytest.mark.parametrize(("taps", "before"), [(1, 0), (4, 1), (15, 7), (15, 14)])
@pytest.mark.parametrize("channels", [5, 72])
def test_convolve(taps, before, channels):
    torch.set_num_threads(2)
    offsets, x = torch.tensor([0, 1, 1, 40, 43, 70]), torch.randn(70, channels, requires_grad=True)
    weight = torch.randn(taps, channels, requires_grad=True)
    alone = nn.functional.pad(x[1:40].T, (before, taps - 1 - before))
    expected = nn.functional.conv1d(alone, weight.T[:, None], groups=channels).T
    assert error(REFERENCE.convolve(x, offsets, weight, before)[1:40], expected) < 1e-5
    assert_same_with_gradients(
        lambda ops: ops.convolve(x, offsets, weight, before),
        CpuOperations("fp32"),
        [x, weight],
        1e-5,
    )


def test_reference_attention_keeps_sequences_apart():
    offsets, x = torch.tensor([0, 3, 10]), torch.randn(10, 8)
    together = REFERENCE.attend(x, torch.cat([x, x], 1), offsets, offsets, heads=1)
    assert error(together[:3], (x[:3] @ x[:3].T / math.sqrt(8)).softmax(-1) @ x[:3]) < 1e-5


def test_reference_attention_adds_a_bias_by_distance():
    offsets, bias = torch.tensor([0, 5]), torch.tensor([[1.0, 2, 3, 4, 5]])
    memory = torch.cat([torch.zeros(5, 5), torch.eye(5)], 1)
    weights = REFERENCE.attend(torch.ones(5, 5), memory, offsets, offsets, 1, bias=bias)
    assert error(weights[1], torch.tensor([2.0, 3, 4, 5, 5]).softmax(0)) < 1e-6


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_output_loss(precision, smoothing, monkeypatch):
    monkeypatch.setattr(backward, "LOGITS_AT_ONCE", 1)
    x, weight = torch.randn(601, 24, requires_grad=True), torch.randn(203, 24, requires_grad=True)
    targets, bias = torch.randint(203, (601,)), torch.randn(203, requires_grad=True)
    tuned = CpuOperations(precision)
    assert_same_with_gradients(
        lambda ops: ops.output_loss(x, weight, bias, targets, smoothing)[0],
        tuned,
        [x, weight, bias],
        2 * TOLERANCE[precision],
    )
    for loss, amount in zip(
        tuned.output_loss(x, weight, bias, targets, smoothing), (smoothing, 0), strict=True
    ):
        expected = nn.functional.cross_entropy(x @ weight.T + bias, targets, label_smoothing=amount)
        assert error(loss / 601, expected) < TOLERANCE[precision]


def test_packed_sequences_shift_within_themselves():
    packed = Packed.of([[5, 6, 7], [8], [9, 4]])
    assert packed.positions().tolist() == [0, 1, 2, 0, 0, 1]
    assert packed.shifted(1).values.tolist() == [1, 5, 6, 1, 1, 9]
    joined = packed.without_last().followed_by(packed.without_first())
    assert [part.tolist() for part in joined.split(joined.values)] == [[5, 6, 6, 7], [], [9, 4]]
