"""The attention RNN against one that is written a row at a time, over torch's recurrent layers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from s2s import ops
from s2s.models.rnn import AttentionRnn, RnnConfig
from s2s.models.rnn.attention import Memory
from s2s.ops import Operations, Packed
from s2s.ops.cpu.operations import CpuOperations

SOURCES = [[4, 9, 7, 3], [3], [8, 5] * 9 + [3], [5, 6, 3]]
TARGETS = [[6, 3], [7, 7, 8, 9, 3], [4, 5, 3], [3]]
WIDTH = 12


@pytest.fixture(
    params=[
        ("gru", 1, "previous"),
        ("gru", 2, "current"),
        ("lstm", 2, "previous"),
        ("lstm", 3, "current"),
    ],
    ids=str,
)
def model(request):
    torch.manual_seed(0)
    cell, layers, query = request.param
    depth = {"encoder_layers": layers, "decoder_layers": layers}
    config = RnnConfig(cell=cell, width=WIDTH, attention_width=7, query=query, **depth)
    model = AttentionRnn(config, 11).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def run_torchs(model, cells, x, state=None):
    """`nn.GRU` or `nn.LSTM` with the weights of one cell, or of one for each direction."""
    weights = {}
    for cell, name in zip(cells, ["l0", "l0_reverse"], strict=False):
        inputs = [cell.input, cell.context] if hasattr(cell, "context") else [cell.input]
        weights |= {
            f"weight_ih_{name}": torch.cat([linear.weight for linear in inputs], dim=1),
            f"weight_hh_{name}": cell.hidden.weight,
            f"bias_ih_{name}": cell.input.bias,
            f"bias_hh_{name}": torch.zeros_like(cell.input.bias),
        }
    kind = nn.GRU if model.config.cell == "gru" else nn.LSTM
    layer = kind(x.shape[1], WIDTH, bidirectional=len(cells) == 2)
    return functional_call(layer, weights, (x, state))


def one_row(model, source, target):
    """The logits, and the attention, of each target token."""
    encoder, decoder = model.encoder, model.decoder
    x, y = (model.embedding(torch.tensor(t)) * WIDTH**0.5 for t in (source, [2, *target[:-1]]))
    x = encoder.merge(run_torchs(model, [encoder.forwards, encoder.backwards], x)[0])
    for cell in encoder.upper:
        x = x + run_torchs(model, [cell], x)[0]
    x = encoder.norm(x)
    output, context = decoder.bridge(x[:1]).tanh(), torch.zeros(1, WIDTH)
    state = output if model.config.cell == "gru" else (output, torch.zeros(1, WIDTH))
    outputs, attention = [], []

    def attend():
        scores = (decoder.keys(x) + decoder.queries(output)).tanh() @ decoder.scorer
        attention.append(scores.softmax(0)[None])
        return attention[-1] @ x

    for token in y.split(1):
        if model.config.query == "previous":
            context = attend()
        output, state = run_torchs(model, [decoder.bottom], torch.cat([token, context], 1), state)
        if model.config.query == "current":
            context = attend()
        outputs.append(output)
    top, contexts = torch.cat(outputs), torch.cat(attention) @ x
    for cell in decoder.upper:
        top = top + run_torchs(model, [cell], torch.cat([top, contexts], 1))[0]
    features = decoder.norm(decoder.readout(torch.cat([top, contexts, y], 1)).tanh())
    return features @ model.embedding.weight.T, torch.cat(attention)


@pytest.mark.parametrize("precision", [None, "fp32", "bf16"])
def test_a_packed_batch_has_the_loss_and_gradients_of_its_rows(model, precision):
    logits = torch.cat([one_row(model, *pair)[0] for pair in zip(SOURCES, TARGETS, strict=True)])
    targets = Packed.of(TARGETS)
    expected = F.cross_entropy(logits, targets.values, reduction="sum")
    with ops.using(CpuOperations(precision) if precision else Operations(torch.float32)):
        loss = model(Packed.of(SOURCES), targets.shifted(2), targets.values, 0.0)[0]
    tolerance = 5e-2 if precision == "bf16" else 1e-4
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    parameters = dict(model.named_parameters())
    found, wanted = (torch.autograd.grad(each, parameters) for each in (loss, expected))
    for name in parameters:
        assert (found[name] - wanted[name]).norm() < tolerance * wanted[name].norm(), name


@torch.no_grad()
def test_alignments_are_the_attention_that_wrote_each_token(model):
    found = model.align(Packed.of(SOURCES), Packed.of([[2, *target] for target in TARGETS]))
    for weights, source, target in zip(found, SOURCES, TARGETS, strict=True):
        torch.testing.assert_close(weights, one_row(model, source, target)[1])


def test_memory_forgets_the_sources_that_no_row_reads():
    tokens = torch.arange(6.0)[:, None]
    memory = new = Memory(tokens, tokens, torch.tensor([0, 4]), torch.tensor([4, 2]))
    for _ in range(5):
        memory = memory.select(torch.tensor([-1, -1])).followed_by(new)
    assert memory.values[:, 0].tolist() == [4, 5, 0, 1, 2, 3, 4, 5]
    assert memory.starts.tolist() == [0, 0, 2, 6]
