"""Tacotron 2 and Centaur, untrained. That they learn is checked in tests/long."""

import pytest
import torch

from s2s import ops
from s2s.models.voice.centaur import Centaur
from s2s.models.voice.tacotron import Tacotron
from s2s.ops import Hardware, Packed

TEXTS = [[3, 4, 1], [5, 6, 7, 8, 9, 4, 3, 1], [1], [9, 8, 7, 6, 1]]
SPEAKERS = torch.tensor([0, 1, 1, 0])
TOY = {"width": 16, "prenet": 16, "postnet": 8, "bands": 8, "reduction": 3, "speakers": 2}
TOY |= {"style_tokens": 3, "token_seconds": 0.05, "sample_rate": 8000, "hop": 256}


@pytest.fixture(params=["tacotron-tiny", "centaur-tiny"])
def voice(request):
    torch.manual_seed(0)
    family = Tacotron if request.param in Tacotron.presets else Centaur
    network = family(family.Config.parse(family.presets[request.param] | TOY), 10).eval()
    torch.nn.init.normal_(network.speaker_embedding.weight)
    torch.nn.init.normal_(network.correction.weight, std=0.1)
    network.output.bias.data[-1] = -100
    return network


def speak(voice, rows, **options):
    with torch.no_grad(), ops.using(Hardware.choose("cpu", "fp32").operations()):
        return voice.speak(Packed.of([TEXTS[row] for row in rows]), SPEAKERS[rows], **options)


def test_speech_that_never_stops_is_cut_at_its_own_limit_and_says_so(voice):
    for text, spoken in zip(TEXTS, speak(voice, [0, 1, 2, 3]), strict=True):
        assert not spoken.stopped
        assert len(spoken.mel) * 256 / 8000 == pytest.approx(1.05 + 0.05 * len(text), abs=0.05)
        assert spoken.alignment.shape == (len(spoken.mel) // 3, len(text))
    voice.output.bias.data[-1] = 100
    assert [(each.stopped, len(each.mel)) for each in speak(voice, [0, 1])] == [(True, 3)] * 2


def test_a_text_does_not_depend_on_its_batch(voice):
    for row, together in enumerate(speak(voice, [0, 1, 2, 3])):
        (alone,) = speak(voice, [row])
        torch.testing.assert_close(alone.mel, together.mel, atol=1e-4, rtol=0)
        torch.testing.assert_close(alone.alignment, together.alignment)


def test_training_predicts_the_frames_that_speaking_wrote(voice):
    voice.correction.weight.data.zero_()
    voice.correction.bias.data.zero_()
    voice.style.scores.weight.data.zero_()  # Any clip then has the usual style.
    voice.style.scores.bias.data.zero_()
    mels = Packed.joining([each.mel for each in speak(voice, [0, 1, 2, 3])])
    assert voice(Packed.of(TEXTS), mels, SPEAKERS)[1] / len(mels.values) < 1e-5


def test_a_batch_has_the_sum_of_its_rows_losses_and_gradients(voice):
    voice.output.bias.data[-1] = 0
    mels, weights = [torch.randn(frames, 8) for frames in (7, 20, 1, 9)], list(voice.parameters())

    def loss(rows):
        ids = Packed.of([TEXTS[row] for row in rows])
        return voice(ids, Packed.joining([mels[row] for row in rows]), SPEAKERS[rows])[0]

    apart = sum(loss([row]) for row in range(4))
    expected = torch.autograd.grad(apart, weights)
    with ops.using(Hardware.choose("cpu", "fp32").operations()):
        together = loss([0, 1, 2, 3])
        found = torch.autograd.grad(together, weights)
    torch.testing.assert_close(together, apart)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_style_and_a_seed_each_change_the_speech(voice):
    choices = [{}, {"seed": 1}, {"style": torch.randn(30, 8)}]
    usual, *others = (speak(voice, [0], **options)[0].mel for options in choices)
    assert all((each - usual).abs().max() > 1e-4 for each in others)
