"""Each operation on a GPU against its plain torch reference."""

import math

import pytest
import torch
from torch import nn

from s2s.ops import Operations
from s2s.ops.packed import IGNORED

REFERENCE = Operations(torch.float32)
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}


@pytest.fixture(params=list(TOLERANCE), ids=["fp32", "bf16", "fp16"])
def tuned(request, device):
    from s2s.ops.cuda.operations import CudaOperations

    torch.manual_seed(0)
    operations = CudaOperations(request.param, device)
    with operations.settings():
        yield operations


@pytest.fixture
def random(device):
    return lambda *shape: torch.randn(shape).to(device).requires_grad_()


def assert_near(actual, expected, tolerance):
    assert (actual.float() - expected).norm() <= tolerance * expected.norm()


def assert_same(compute, tuned, inputs=(), slack=1):
    expected, actual, tolerance = compute(REFERENCE), compute(tuned), slack * TOLERANCE[tuned.dtype]
    assert_near(actual, expected, tolerance)
    with torch.no_grad():
        assert_near(compute(tuned), expected, tolerance)
    if inputs:
        slope = torch.randn_like(expected)
        gradients = (torch.autograd.grad(y.float(), inputs, slope) for y in (actual, expected))
        for ours, plain in zip(*gradients, strict=True):
            assert_near(ours, plain, tolerance)


def varied(module, device):
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module.to(device)


@pytest.mark.parametrize(
    ("norm", "activation", "gated", "bias"),
    [
        (nn.LayerNorm, "relu", False, True),
        (nn.LayerNorm, "gelu", False, True),
        (nn.RMSNorm, "relu", False, False),
        (nn.RMSNorm, "gelu_tanh", True, False),
        (None, "gelu_tanh", False, True),
        (None, "silu", False, True),
    ],
)
def test_a_sublayer(tuned, random, device, norm, activation, gated, bias):
    layers = [nn.Linear(40, 150 * (1 + gated), bias), nn.Linear(150, 40, bias)]
    layers = varied(nn.ModuleList(layers + ([norm(40, 1e-5)] if norm else [])), device)
    x, options = random(70, 40), {"activation": activation, "gated": gated, "rounded": True}

    def compute(operations):
        inner = operations.project(x, layers[0], norm=layers[2] if norm else None, **options)
        return operations.project(inner, layers[1], residual=x)

    # Rounding moves some of ReLU's inputs across zero.
    assert_same(compute, tuned, [x, *layers.parameters()], 1 + 9 * (activation == "relu"))


@pytest.mark.parametrize(("kind", "width"), [(nn.LayerNorm, 40), (nn.RMSNorm, 3000)])
def test_normalize(tuned, random, device, kind, width):
    x, norm = random(70, width), varied(kind(width, 1e-5), device)
    assert_same(lambda o: o.normalize(x + 1, norm), tuned, [x, *norm.parameters()])


def test_dropout_has_one_mask_both_ways_and_follows_its_share(tuned, random, device):
    x, linear = random(200, 64), nn.Linear(64, 64).to(device)
    tuned.dropout_share = torch.tensor(0.5, device=device)
    y, other = (tuned.project(x, linear, dropout=0.6) for _ in range(2))
    kept = y != 0
    assert kept.float().mean().item() == pytest.approx(0.7, abs=0.02)
    assert (kept == (other != 0)).float().mean().item() == pytest.approx(0.58, abs=0.02)
    expected = linear(x) * kept / 0.7
    assert_near(y, expected, TOLERANCE[tuned.dtype])
    assert_near(
        *(torch.autograd.grad(z.sum(), x)[0] for z in (y, expected)), TOLERANCE[tuned.dtype]
    )
    dropped = tuned.dropout(x, 0.6)
    assert_near(torch.autograd.grad(dropped.sum(), x)[0] * x, dropped, 1e-6)


@pytest.mark.parametrize(
    ("queries", "keys", "size", "causal", "reach"),
    [
        ([3, 70, 1, 20], [3, 70, 1, 20], 64, True, 0),
        ([5, 0, 40, 30], [90, 4, 1, 7], 12, False, 0),
        ([4, 35], [20, 80], 32, True, 6),
        ([40, 9], [40, 9], 128, False, 6),
    ],
)
def test_attend(tuned, random, device, queries, keys, size, causal, reach):
    offsets = [torch.tensor([0, *lengths]).cumsum(0) for lengths in (queries, keys)]
    q, memory = random(sum(queries), 6 * size), random(sum(keys), 4 * size)
    bias = random(2, 2 * reach + 1).detach() if reach else None
    assert_same(
        lambda o: o.attend(q[:, : 2 * size], memory, *offsets, 2, causal, bias), tuned, [q, memory]
    )


@pytest.mark.parametrize("causal", [False, True])
def test_filler_sees_nothing_and_nothing_sees_it(tuned, random, device, causal):
    q, memory, offsets = random(100, 128), random(120, 256), torch.tensor([0, 7, 30])
    filled = torch.tensor([0, 7, 30, 30, 30], device=device)

    def compute(operations):
        if operations is tuned:
            return tuned.attend(q, memory, filled, filled, 2, causal)
        real = operations.attend(q[:30], memory[:30], offsets, offsets, 2, causal)
        return nn.functional.pad(real, (0, 0, 0, 70))

    assert_same(compute, tuned, [q, memory])


@pytest.mark.parametrize(("size", "longest", "writes"), [(64, 40, True), (12, 300, False)])
@torch.no_grad()
def test_attend_cached(tuned, random, device, size, longest, writes):
    memory, q = random(3 * longest, 4 * size).to(tuned.dtype), random(3, 2 * size)
    slots = torch.randperm(3 * longest, dtype=torch.int32).view(3, -1).to(device)
    lengths, plain = torch.tensor([1, longest, 17], device=device), memory.float().clone()
    more = random(2, 9), random(3, 4 * size) if writes else None
    expected = REFERENCE.attend_cached(q, plain, slots, lengths, 2, *more)
    assert_near(
        tuned.attend_cached(q, memory, slots, lengths, 2, *more), expected, TOLERANCE[tuned.dtype]
    )
    assert_near(memory, plain, TOLERANCE[tuned.dtype])


@pytest.mark.parametrize(("size", "biased"), [(64, False), (2500, True)])
def test_output_loss(tuned, random, device, size, biased, monkeypatch):
    monkeypatch.setattr("s2s.ops.cuda.backward.LOGITS_AT_ONCE", 1)
    rows = 300 if size == 64 else 9
    x, weight, bias = random(rows, 16), random(size, 16), random(size) if biased else None
    targets = torch.randint(size, (rows,)).index_fill(0, torch.tensor([2]), IGNORED).to(device)

    def compute(operations):
        return torch.stack(operations.output_loss(x * 0.3, weight, bias, targets, 0.1))

    assert_same(compute, tuned, [x, weight, bias][: 2 + biased])


@pytest.mark.parametrize(("size", "k"), [(7, 7), (5000, 5), (5000, 20)])
@torch.no_grad()
def test_output_top(tuned, random, size, k):
    x, weight, bias = random(4, 16), random(size, 16), random(size)
    log_probs = tuned.output_logits(x, weight, bias).log_softmax(1)
    assert_near(log_probs, REFERENCE.output_logits(x, weight, bias).log_softmax(1), 2e-2)
    banned = log_probs.argmax(1)[:2].cpu()
    values, tokens = tuned.output_top(x, weight, bias, k, banned)
    best = log_probs.index_fill(1, banned.to(x.device), -math.inf).topk(k)
    torch.testing.assert_close(values, best.values, atol=1e-4, rtol=0)
    assert torch.equal(tokens[values.isfinite()], best.indices[values.isfinite()])
    weight = weight.index_fill(0, tokens[0, :1], math.nan)
    assert not tuned.output_top(x, weight, bias, k, banned)[0][:, 0].isfinite().any()


@pytest.mark.parametrize(("kind", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_recur(tuned, random, kind, gates):
    sizes, state = [3, 3, 2, 1], tuple(random(3, 16) for _ in range(1 + (kind == "lstm")))
    inputs, weight = random(9, 16 * gates), random(16 * gates, 16)

    def compute(operations):
        out, last = operations.recur(kind, inputs, weight * 0.2, sizes, state)
        return torch.cat([out, *last])

    assert_same(compute, tuned, [inputs, weight, *state])
