"""The default voice learns and speaks on a GPU as it does on a CPU."""

import pytest
import torch

from s2s import ops
from s2s.models.voice.fast import FastVoice, FastVoiceConfig
from s2s.models.voice.voice import GriffinLim
from s2s.ops import Hardware, Packed


def results(device):
    torch.manual_seed(0)
    voice = FastVoice(FastVoiceConfig(**FastVoice.presets["voice-tiny"], speakers=2), 9).to(device)
    ids, speakers = Packed.of([[4, 5, 6, 3], [7, 3]]).to(device), torch.tensor([1, 0]).to(device)
    mels = Packed.joining([torch.randn(31, 80), torch.randn(11, 80)]).to(device)
    with ops.using(Hardware.choose(device.type, "fp32").operations()):
        loss, _ = voice(ids, mels, speakers)
        loss.backward()
        with torch.no_grad():
            spoken = Packed.joining([each.mel for each in voice.eval().speak(ids, speakers)])
            samples = torch.cat(GriffinLim(voice.config).waveforms(spoken))
    norms = [float(weight.grad.norm()) for weight in voice.parameters()]
    return [loss.item(), *norms], spoken.values.cpu(), float(samples.std())


def test_the_loss_the_gradients_and_the_speech_are_the_cpus(device):
    (numbers, mel, level), expected = results(device), results(torch.device("cpu"))
    assert numbers == pytest.approx(expected[0], rel=0.02, abs=1e-4)
    assert (mel - expected[1]).abs().mean() < 0.01
    assert level == pytest.approx(expected[2], rel=0.1)
