import numpy as np
import pytest
import tones
import torch
import torchaudio

from s2s.audio.augment import augmented
from s2s.audio.features import FLOOR, SPREAD, Features
from s2s.audio.recording import Recording
from s2s.audio.resample import Resampler, resample
from s2s.audio.settings import Augmentation, FeatureSettings

CLIP = torch.from_numpy(tones.say("ant bee cat"))


def features(**settings):
    return Features(FeatureSettings(**settings))


def tone(pitch, rate, seconds=0.5):
    return torch.sin(
        2 * torch.pi * pitch * torch.arange(int(seconds * rate)).double() / rate
    ).float()


def test_a_spectrogram_is_the_power_of_windowed_frames():
    frames = np.lib.stride_tricks.sliding_window_view(CLIP.numpy(), 512)[::160, 56:456]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1], 512)) ** 2
    found = features(features="spectrogram", normalize="none")(CLIP)
    np.testing.assert_allclose(found, np.log(power + FLOOR) / SPREAD, atol=5e-3)


def test_log_mel_and_mfcc_are_torchaudios():
    framing = {"n_fft": 512, "win_length": 400, "hop_length": 160, "n_mels": 80, "center": False}
    mfcc = torchaudio.transforms.MFCC(n_mfcc=13, log_mels=True, melkwargs=framing)
    found = features(normalize="none")(CLIP) * SPREAD
    torch.testing.assert_close(
        found, (mfcc.MelSpectrogram(CLIP).T + FLOOR).log(), atol=1e-3, rtol=0
    )
    found = features(features="mfcc", cepstra=13, normalize="none")(CLIP) * SPREAD
    torch.testing.assert_close(found, mfcc(CLIP).T, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["log-mel", "mfcc", "spectrogram", "waveform", "whisper"])
def test_silence_full_scale_and_scraps_give_finite_float32_frames(kind):
    made = features(features=kind)
    for samples in (torch.zeros(4000), torch.ones(4000), tone(440, 16_000).sign(), CLIP[:3]):
        frames = made(samples)
        assert frames.dtype == torch.float32 and frames.isfinite().all()
        assert frames.shape == (made.count(np.array(len(samples))), made.settings.frame_size)


@pytest.mark.parametrize("normalize", ["utterance", "running", "level"])
def test_loudness_does_not_change_the_frames(normalize):
    made = features(normalize=normalize)
    assert (made(CLIP) - made(CLIP * 3)).abs().mean() < 0.01


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 44_100, 48_000])
def test_resampling_keeps_a_tone_in_any_chunks(rate):
    samples, resampler = tone(1000, rate, 1), Resampler(rate, 16_000)
    whole = resample(samples, rate, 16_000)
    torch.testing.assert_close(whole[99:-99], tone(1000, 16_000, 1)[99:-99], atol=2e-3, rtol=0)
    parts = [*map(resampler.feed, samples.split(321)), resampler.feed(samples[:0], last=True)]
    torch.testing.assert_close(torch.cat(parts), whole, atol=1e-5, rtol=0)


def test_what_the_new_rate_cannot_hold_is_removed():
    assert resample(tone(11_000, 44_100), 44_100, 16_000)[99:-99].abs().max() < 0.01


def test_a_recording_is_read_once_in_windows():
    recording, parts = Recording(np.array_split(CLIP.numpy(), 9), 16_000, 8000), []
    while len(window := recording.peek(1500)):
        parts.append(window[:1000])
        recording.skip(1000)
    torch.testing.assert_close(torch.cat(parts), resample(CLIP, 16_000, 8000), atol=1e-5, rtol=0)
    assert recording.position == -(-len(CLIP) // 2)


@pytest.mark.parametrize("kind", ["log-mel", "waveform"])
def test_augmentation_follows_its_seed_and_leaves_the_clip_alone(kind):
    made = features(features=kind, normalize="none")
    how = Augmentation(stretch=0.2, noise=1, frequency_masks=2, time_masks=5)
    energies = made.energies(CLIP)
    before = energies.clone()
    first, again, other = (
        augmented(how, made, energies, np.random.default_rng(n)) for n in (1, 1, 2)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert (first == 0).all(1).any() and torch.equal(energies, before)
    plain = augmented(Augmentation(), made, energies, np.random.default_rng(1))
    assert torch.equal(plain, made(CLIP))


def test_noise_is_as_loud_as_asked():
    made, how = features(features="waveform", normalize="none"), Augmentation(noise=1, noise_snr=40)
    noise = augmented(how, made, made.energies(CLIP), np.random.default_rng(0))[:, 0] - CLIP
    assert 10 * (CLIP.square().sum() / noise.square().sum()).log10() == pytest.approx(40, abs=0.2)
