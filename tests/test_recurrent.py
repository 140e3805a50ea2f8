import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from s2s import ops
from s2s.models.rnn.language import RecurrentLm, RecurrentLmConfig
from s2s.ops import Hardware, Operations, Packed

TORCH_CELLS = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
FORMS = {"plain": 1e-5, "fp32": 1e-5, "int16": 2e-3}


def error(found, wanted):
    return ((found - wanted).norm() / wanted.norm()).item()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", TORCH_CELLS)
@pytest.mark.parametrize("width", [21, 144])
def test_a_layer_and_its_gradients_are_those_of_torch(kind, form, width):
    torch.manual_seed(0)
    theirs = TORCH_CELLS[kind](5, width, bias=False)
    lengths = [9, 9, 7, 7, 7, 4, 2, 1, 1]
    x = pack_sequence([torch.randn(length, 5) for length in lengths])
    state = tuple(torch.randn(9, width).requires_grad_() for _ in range(1 + (kind == "lstm")))
    first = tuple(part[None] for part in state)
    out, last = theirs(x, first if kind == "lstm" else first[0])
    wanted = [out.data, *(part[0] for part in (last if kind == "lstm" else [last]))]

    operations = Operations(torch.float32)
    if form != "plain":
        operations = Hardware.choose("cpu", form).operations()
    gates = x.data @ theirs.weight_ih_l0.T
    out, last = operations.recur(kind, gates, theirs.weight_hh_l0, x.batch_sizes.tolist(), state)
    found = [out, *last]

    slopes, leaves = [torch.randn_like(part) for part in wanted], [*theirs.parameters(), *state]
    wanted += torch.autograd.grad(wanted, leaves, slopes)
    found += torch.autograd.grad(found, leaves, slopes)
    assert max(error(*pair) for pair in zip(found, wanted, strict=True)) < FORMS[form]


@pytest.mark.parametrize("cell", TORCH_CELLS)
def test_reading_in_parts_or_by_steps_is_reading_whole(cell):
    torch.manual_seed(0)
    model = RecurrentLm(RecurrentLmConfig(cell=cell, layers=2, width=8, hidden=20), 30).eval()
    texts = [[3, 4, 5, 6, 7], [8, 9, 10], [11, 12, 13, 14]]
    with torch.no_grad(), ops.using(Hardware.choose("cpu", "fp32").operations()):
        whole = model.read_on(Packed.of(texts), model.first_state(3))[0].logits()[[4, 7, 11]]
        state = model.read_on(Packed.of([text[:2] for text in texts]), model.first_state(3))[1]
        rest = model.read_on(Packed.of([text[2:] for text in texts]), state)[0].logits()[[2, 3, 5]]
        decoder = model.start()
        decoder.admit(Packed.of([text[:-1] for text in texts]))
        decoder.step(torch.zeros(3, dtype=torch.long))
        decoder.select(torch.tensor([2, 0]))
        stepped = decoder.step(torch.tensor([14, 7])).logits()
    torch.testing.assert_close(rest, whole)
    torch.testing.assert_close(stepped, whole[[2, 0]])
