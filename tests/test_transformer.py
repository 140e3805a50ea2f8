"""The Transformer against torch's own, and its cached decoding against its training pass."""

import pytest
import torch
from torch import nn

from s2s import ops
from s2s.models.cache import KeyValueCache
from s2s.models.transformer import Transformer, TransformerConfig
from s2s.models.transformer.positions import sinusoids
from s2s.ops import Operations, Packed
from s2s.ops.cpu.operations import CpuOperations

SOURCES, TARGETS = [[4, 9, 7, 3], [5, 3], [8] * 19 + [3]], [[6, 3], [7, 7, 8, 9, 3], [4, 5, 3]]
NO_TOKENS = torch.empty(0, dtype=torch.int64)


@pytest.fixture
def model():
    torch.manual_seed(0)
    config = TransformerConfig(
        encoder_layers=2, decoder_layers=2, width=24, heads=2, feed_forward=40
    )
    model = Transformer(config, 11).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


@pytest.fixture(params=[Operations(torch.float32), None], ids=["reference", "tuned"])
def operations(request):
    with ops.using(request.param or CpuOperations("fp32")):
        yield


def loss_of(model, sources, targets):
    packed = Packed.of(targets)
    return model(Packed.of(sources), packed.shifted(2), packed.values, 0.0)[0]


def torch_twin(model):
    twin = nn.Transformer(24, 2, 2, 2, 40, dropout=0.0, norm_first=True)
    for ours, theirs in [(model.encoder, twin.encoder), (model.decoder, twin.decoder)]:
        theirs.norm = ours.norm
        for layer, other in zip(ours.layers, theirs.layers, strict=True):
            own, forward = layer.self_attention, layer.feed_forward
            other.norm1, other.self_attn.out_proj = own.norm, own.output
            other.self_attn.in_proj_weight, other.self_attn.in_proj_bias = own.input.parameters()
            other.linear1, other.linear2, other.norm2 = forward.input, forward.output, forward.norm
            if ours is model.decoder:
                cross, attention = layer.cross_attention, other.multihead_attn
                other.norm2, other.norm3, attention.out_proj = (
                    cross.norm,
                    forward.norm,
                    cross.output,
                )
                attention.in_proj_weight.data = torch.cat([cross.input.weight, layer.source.weight])
                attention.in_proj_bias.data = torch.cat([cross.input.bias, layer.source.bias])
    return twin


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_packed_batch_gives_the_loss_of_torchs_transformer_row_by_row(model, operations):
    twin, expected = torch_twin(model), 0
    for source, target in zip(SOURCES, TARGETS, strict=True):
        inputs = [
            model.embedding(torch.tensor(t)) * 24**0.5 + sinusoids(torch.arange(len(t)), 24)
            for t in (source, [2, *target[:-1]])
        ]
        states = twin(*inputs, tgt_mask=twin.generate_square_subsequent_mask(len(target)))
        logits = states @ model.embedding.weight.T
        expected += nn.functional.cross_entropy(
            logits, torch.tensor(target), reduction="sum"
        ).item()
    assert loss_of(model, SOURCES, TARGETS).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_tuned_gradients_are_the_references(model, precision, tolerance):
    # Among so few tokens, one ReLU that rounding tips over would outweigh every other error.
    for layer in [*model.encoder.layers, *model.decoder.layers]:
        bias = layer.feed_forward.input.bias
        bias.data = bias.sign() * 4
    gradients = []
    for operations in (Operations(torch.float32), CpuOperations(precision)):
        with ops.using(operations):
            each = torch.autograd.grad(loss_of(model, SOURCES, TARGETS), list(model.parameters()))
        gradients.append(torch.cat([gradient.flatten() for gradient in each]))
    assert (gradients[0] - gradients[1]).norm() < tolerance * gradients[0].norm()


@torch.no_grad()
def test_cached_steps_follow_the_training_pass_through_admissions_and_selections(model, operations):
    state, rows = model.start(), []  # Each row is (source, tokens so far, log-probability).
    draw = torch.Generator().manual_seed(1)
    for step in range(12):
        if step % 4 == 0:
            state.admit(Packed.of(SOURCES))
            rows += [(source, [], 0.0) for source in SOURCES]
        last = torch.tensor([[2, *tokens][-1] for _, tokens, _ in rows])
        scores, best = state.step(last).top(11, NO_TOKENS)
        kept = torch.randint(len(rows), (5,), generator=draw)
        state.select(kept)
        rows = [
            (
                rows[row][0],
                [*rows[row][1], int(best[row, rank])],
                rows[row][2] + float(scores[row, rank]),
            )
            for rank, row in enumerate(kept)
        ]
        for source, tokens, log_prob in rows:
            assert -loss_of(model, [source], [tokens]).item() == pytest.approx(log_prob, abs=1e-3)


def test_the_cache_reuses_the_slots_of_rows_that_have_left():
    cache = KeyValueCache(1, 2, torch.device("cpu"))
    for _ in range(200):
        cache.add_rows(torch.tensor([10, 5]))
        cache.extend()
        cache.select(torch.tensor([len(cache.lengths) - 1]))
    assert len(cache.memory[0]) < 100
