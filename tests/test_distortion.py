"""Mel-cepstral distortion, against its textbook recurrence and a filter whose answer is known."""

import math

import numpy as np
import pytest

from s2s.audio.write import wav_bytes
from s2s.metrics.distortion import MelCepstralDistortion, warp

RATE = 16_000


def mcd(output, reference, rate=RATE):
    metric = MelCepstralDistortion(None)
    sounds = wav_bytes(output, rate), wav_bytes(reference, RATE)
    return float(metric.score(metric.statistics([sounds], [[""]]).sum(0)))


def chord(pitches, rate=RATE, seconds=0.3):
    """Each of the pitches in turn, with its harmonics up to 8 kHz."""
    times = np.arange(round(seconds * rate)) / rate
    notes = [
        sum(np.sin(2 * np.pi * f * times + f**2) * pitch / f for f in range(pitch, 7800, pitch))
        for pitch in pitches
    ]
    return np.concatenate(notes) * 0.1


@pytest.mark.parametrize("lengths", [(1, 1), (1, 6), (7, 1), (9, 14), (20, 11)])
def test_the_warp_is_that_of_the_plain_recurrence(lengths):
    first, second = (np.random.default_rng(n).normal(size=(n, 13)) + n for n in lengths)
    best = {(-1, -1): (0.0, 0)}
    for i, a in enumerate(first):
        for j, b in enumerate(second):
            cost, steps = min(
                best[k] for k in [(i - 1, j - 1), (i - 1, j), (i, j - 1)] if k in best
            )
            best[i, j] = cost + 10 / math.log(10) * math.sqrt(2 * sum((a - b) ** 2)), steps + 1
    total, length = warp(first, second)
    assert (total / 10_000, length) == pytest.approx(best[i, j], abs=0.002)


def test_a_ripple_on_the_mel_scale_costs_its_root_mean_square_in_decibels():
    noise = np.random.default_rng(0).normal(0, 0.05, RATE)
    mels = np.log1p(np.fft.rfftfreq(RATE, 1 / RATE) / 700) / np.log1p(8000 / 700)
    gain = 10 ** (3 * np.cos(2 * np.pi * mels) / 20)
    filtered = np.fft.irfft(np.fft.rfft(noise) * gain)
    assert mcd(filtered, noise) == pytest.approx(3 / math.sqrt(2), rel=0.04)


def test_level_pace_and_sample_rate_count_for_little():
    real = chord([110, 330])
    other = mcd(chord([330, 110]), real)
    assert mcd(real, real) == 0
    assert mcd(real * 2, real) < other / 50
    assert mcd(chord([110, 330], seconds=0.6), real) < other / 10
    assert mcd(chord([110, 330], 22_050), real, 22_050) < other / 10
