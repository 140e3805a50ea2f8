"""The fast vocoder and WaveNet. That they learn from real speech is checked in tests/long."""

import math

import numpy as np
import pytest
import torch
from torchaudio.functional import mu_law_encoding

from s2s import ops
from s2s.audio import phase
from s2s.audio.mel import SILENCE, MelSettings, mel_of
from s2s.models.vocoders.fourier import FourierVocoder
from s2s.models.vocoders.wavenet import LEAD, LEVELS, WaveNet
from s2s.ops import Hardware, Packed

WAVENET = {"cycles": 2, "cycle_layers": 4, "hop": 16, "bands": 8, "sample_rate": 8000}


def new(family, preset, **settings):
    torch.manual_seed(0)
    network = family(family.Config.parse(family.presets[preset] | settings), 0).eval()
    torch.nn.init.normal_(network.output.weight, std=0.1)
    return network


@pytest.fixture(autouse=True)
def tuned():
    with torch.no_grad(), ops.using(Hardware.choose("cpu", "fp32").operations()):
        yield


def test_wavenets_cached_generation_equals_its_parallel_pass():
    network, cached = new(WaveNet, "wavenet-tiny", **WAVENET), []
    conditions = torch.randn(3, 6, network.config.condition)

    def choose(step, logits):
        cached.append(logits)
        return torch.multinomial(logits.softmax(1), 1)[:, 0]

    levels = network.generate(conditions, choose)
    with ops.using(ops.Operations(torch.float32)):
        parallel = network.output(network.read(levels, conditions))
    assert levels.shape == (3, 80) and len(levels.unique()) > 50
    torch.testing.assert_close(torch.stack(cached, 1).flatten(0, 1), parallel, atol=1e-4, rtol=0)


def test_wavenets_samples_are_draws_from_what_training_scores():
    network = new(WaveNet, "wavenet-tiny", **WAVENET, piece=0)
    mels = Packed.joining([torch.randn(9, 8)])
    levels = mu_law_encoding(network.waveforms(mels, seed=3)[0], LEVELS)
    conditions = network.conditions(mels)[[*range(9), 8]]
    below = network.output(network.read(levels[None], conditions[None])).softmax(1).cumsum(1)
    draws = torch.rand(len(levels), 1, generator=torch.Generator().manual_seed(3))
    assert torch.equal((below < draws).sum(1), levels)


def test_wavenets_first_piece_is_that_of_the_whole():
    mels = Packed.joining([torch.randn(14, 8)])
    whole, pieces = (
        new(WaveNet, "wavenet-tiny", **WAVENET, piece=size).waveforms(mels)[0] for size in (0, 6)
    )
    kept = (6 - LEAD // 2) * 16
    assert torch.equal(whole[:kept], pieces[:kept]) and pieces[kept:].count_nonzero() > 120


@pytest.mark.parametrize(
    ("family", "preset", "settings"),
    [(WaveNet, "wavenet-tiny", WAVENET | {"piece": 3}), (FourierVocoder, "vocoder-tiny", {})],
)
def test_a_clip_does_not_depend_on_its_batch(family, preset, settings):
    network = new(family, preset, **settings)
    mels = [torch.randn(frames, network.config.bands) for frames in (5, 1, 11)]
    for mel, together in zip(mels, network.waveforms(Packed.joining(mels)), strict=True):
        assert len(together) == len(mel) * network.config.hop
        torch.testing.assert_close(network.waveforms(Packed.joining([mel]))[0], together)


def test_silence_stays_silent():
    mels = Packed.joining([torch.full((9, 80), level) for level in (SILENCE, -100)])
    assert torch.cat(new(FourierVocoder, "vocoder-tiny").waveforms(mels)).abs().max() < 1e-3


def test_a_steady_hiss_does_not_buzz_at_the_rate_of_the_frames():
    network = FourierVocoder(FourierVocoder.Config(layers=1, width=4), 0).eval()
    sibilant = torch.linspace(-1.5, 0.5, 80).expand(200, -1)
    (samples,) = network.waveforms(Packed.joining([sibilant]))
    power = samples.view(200, 8, 32).square().mean((0, 2))
    assert power.max() / power.min() < 1.3


@pytest.mark.parametrize("kind", ["held", "bursts"])
def test_the_phases_found_give_back_the_magnitudes(kind):
    mel, seconds = mel_of(MelSettings()), torch.arange(16384) / 22050
    cycles = 170 * seconds + 40 * seconds.square()
    samples = sum(torch.sin(2 * math.pi * n * cycles) / n for n in range(1, 12))
    if kind == "bursts":
        samples *= (-((seconds % 0.15 - 0.075) / 0.015).square()).exp()
    sizes = mel.spectrum(samples).abs() + 1e-4
    again = mel.spectrum(mel.samples(sizes * phase.phases(sizes.log()))).abs()
    assert (again - sizes).norm() / sizes.norm() < 0.15


def test_the_phase_kernel_solves_its_least_squares():
    random = np.random.default_rng(0)
    turns = np.exp(1j * random.uniform(0, 6, (3, 7))).astype(np.complex64)
    to_past, to_next = random.uniform(0.1, 2, (2, 3, 7)).astype(np.float32)
    to_next[:, -1], found, last, slopes = 0, turns.copy(), 1, np.diff(np.eye(7), axis=0)
    phase._compiled()(found, to_past, to_next)
    for frame in range(3):
        matrix = np.diag(to_past[frame]) + slopes.T * to_next[frame, :-1] @ slopes
        last = np.linalg.solve(matrix, to_past[frame] * turns[frame] * last)
        np.testing.assert_allclose(found[frame], last := last / abs(last), atol=1e-5)
