import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.nn.functional as F

from s2s.errors import S2SError
from s2s.models import FAMILIES, PRESETS
from s2s.models.rnn.cells import Cell
from s2s.models.speech.frames import centred, windows
from s2s.ops import Packed
from s2s.tasks.asr.ctc_loss import ctc_loss, frames_needed

HEARING = [name for name, family in PRESETS.items() if FAMILIES[family].made_for == "audio"]


def network(preset, **shape):
    torch.manual_seed(0)
    family = FAMILIES[PRESETS[preset]]
    return family(family.Config.parse(family.presets[preset] | shape), 12).eval()


@pytest.mark.parametrize("preset", HEARING)
def test_every_preset_has_valid_settings_that_survive_json(preset):
    family = FAMILIES[PRESETS[preset]]
    config = family.Config.parse(family.presets[preset])
    assert family.Config.parse(config.model_dump(mode="json")) == config


@pytest.mark.parametrize("preset", [preset for preset in HEARING if preset.endswith("-tiny")])
@torch.no_grad()
def test_a_short_clip_alone_and_beside_long_ones(preset):
    model, counts = network(preset), [90, 1, 17, 41]
    clips = [torch.randn(count + model.tail, model.config.frame_size) for count in counts]
    together = model.encode(Packed.joining(clips))
    assert together.lengths.tolist() == model.encoded_lengths(np.array(counts)).tolist()
    for clip, found in zip(clips, together.split(together.values), strict=True):
        alone = model.encode(Packed.joining([clip])).values
        torch.testing.assert_close(found, alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(3, 2, 1), (5, 1, 2), (7, 4, 1)])
def test_projected_windows_are_a_convolution(size, stride, dilation):
    clips, weight = [torch.randn(count, 3) for count in (9, 1, 14)], torch.randn(4, size, 3)
    padding = centred(size, dilation)
    found = windows(Packed.joining(clips), size, stride, padding, dilation).values
    wanted = [F.conv1d(clip.T, weight.mT, None, stride, padding[0], dilation).T for clip in clips]
    torch.testing.assert_close(found @ weight.flatten(1).T, torch.cat(wanted))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_a_projected_lstm_is_torchs():
    cell, peer = Cell("lstm", 8, inputs=5, projection=3), torch.nn.LSTM(5, 8, proj_size=3)
    ours = cell.input.weight, cell.hidden.weight, cell.input.bias, torch.zeros(32)
    for theirs, weight in zip(peer.parameters(), [*ours, cell.projection.weight], strict=True):
        theirs.data = weight.data
    x = torch.randn(6, 2, 5)
    found = cell(x.flatten(0, 1), [2] * 6, cell.first_state(torch.zeros(2, 8)))[0]
    torch.testing.assert_close(found, peer(x)[0].flatten(0, 1))


def test_the_ctc_loss_and_its_gradient_are_torchs():
    labels, counts = Packed.of([[3, 3, 5], [], [7]]), [9, 4, 6]
    logits = torch.randn(sum(counts), 20, requires_grad=True)
    parts = logits.log_softmax(1).split(counts)
    ours = ctc_loss(Packed.joining(parts), labels, blank=4)
    padded = torch.nn.utils.rnn.pad_sequence(parts)
    theirs = F.ctc_loss(padded, labels.values, torch.tensor(counts), labels.lengths, 4, "sum")
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(loss, logits, retain_graph=True) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients)


def test_a_clip_too_short_for_its_labels_counts_for_nothing():
    logits = torch.randn(7, 20, requires_grad=True)
    fit, short = logits.log_softmax(1).split([5, 2])
    loss = ctc_loss(Packed.joining([fit, short]), Packed.of([[3], [5, 5]]), blank=4)
    torch.testing.assert_close(loss, ctc_loss(Packed.joining([fit]), Packed.of([[3]]), blank=4))
    assert not torch.autograd.grad(loss, logits)[0][5:].any()


@pytest.mark.parametrize("preset", ["conformer-tiny", "jasper-tiny", "deepasr-tiny"])
@pytest.mark.parametrize("features", ["waveform", "whisper"])
def test_the_features_of_imported_models_are_refused(preset, features):
    with pytest.raises(S2SError, match="is for imported models"):
        network(preset, features=features)


def test_labels_that_repeat_need_a_frame_between():
    assert frames_needed(pa.array([[9], [1, 1, 2], [2, 2, 2], []])[1:]).tolist() == [4, 5, 0]
