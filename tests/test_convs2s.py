"""ConvS2S against one that is written a row at a time, over torch's convolution."""

import pytest
import torch
import torch.nn.functional as F

from s2s import ops
from s2s.models.convs2s import ConvS2S, ConvS2SConfig
from s2s.ops import Operations, Packed
from s2s.ops.cpu.operations import CpuOperations

SOURCES = [[4, 9, 7, 3], [3], [8, 5] * 9 + [3], [5, 6, 3]]
TARGETS = [[6, 3], [7, 7, 8, 9, 3], [4, 5, 3], [3]]
WIDTH, POSITIONS = 12, 10


@pytest.fixture(params=[1, 3, 4], ids="kernel {}".format)
def model(request):
    torch.manual_seed(0)
    depth = {"encoder_layers": 2, "decoder_layers": 2}
    config = ConvS2SConfig(width=WIDTH, kernel=request.param, max_positions=POSITIONS, **depth)
    model = ConvS2S(config, 11).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def convolve(layer, x, kernel, before):
    weight = torch.cat([layer.value.weight, layer.gate.weight]).view(-1, kernel, WIDTH).mT
    channels = F.pad(layer.norm(x).T, (before, kernel - 1 - before))
    return F.glu(F.conv1d(channels, weight, torch.cat([layer.value.bias, layer.gate.bias])).T)


def one_row(model, source, target):
    """The logits, and the mean attention, of each target token."""
    kernel, attention = model.config.kernel, []
    x, y = source_embedded, target_embedded = [
        model.embedding(torch.tensor(tokens)) * WIDTH**0.5
        + stack.positions.weight[[min(i, POSITIONS - 1) for i in range(len(tokens))]]
        for stack, tokens in [(model.encoder, source), (model.decoder, [2, *target[:-1]])]
    ]
    for layer in model.encoder.layers:
        x = x + convolve(layer, x, kernel, before=kernel // 2)
    x = model.encoder.norm(x)
    for layer in model.decoder.layers:
        y = y + convolve(layer, y, kernel, before=kernel - 1)
        queries = layer.query(layer.query_norm(y)) + target_embedded
        attention.append((queries @ x.T / WIDTH**0.5).softmax(1))
        y = y + layer.context(attention[-1] @ (x + source_embedded))
    return model.decoder.norm(y) @ model.embedding.weight.T, sum(attention) / len(attention)


@pytest.mark.parametrize("precision", [None, "fp32"])
def test_a_packed_batch_has_the_loss_and_gradients_of_its_rows(model, precision):
    logits = torch.cat([one_row(model, *pair)[0] for pair in zip(SOURCES, TARGETS, strict=True)])
    targets = Packed.of(TARGETS)
    expected = F.cross_entropy(logits, targets.values, reduction="sum")
    with ops.using(CpuOperations(precision) if precision else Operations(torch.float32)):
        loss = model(Packed.of(SOURCES), targets.shifted(2), targets.values, 0.0)[0]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    parameters = dict(model.named_parameters())
    found, wanted = (torch.autograd.grad(each, parameters) for each in (loss, expected))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_alignments_are_the_attention_that_wrote_each_token(model):
    found = model.align(Packed.of(SOURCES), Packed.of([[2, *target] for target in TARGETS]))
    for weights, source, target in zip(found, SOURCES, TARGETS, strict=True):
        torch.testing.assert_close(weights, one_row(model, source, target)[1])
