"""Mel-cepstral distortion (Kubichek 1993), along the time warp that makes it least."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from s2s.audio.write import holds_samples
from s2s.metrics.metric import Array, Settings, ratio

BANDS, COEFFICIENTS, HIGHEST_HZ = 40, 13, 8000
WINDOW_SECONDS, HOP_SECONDS = 0.025, 0.01
RANGE_DB = 80
"""A band counts as no further than this below the clip's loudest, so level changes nothing."""

_UNITS = 10_000
"""In a decibel. Distances are whole numbers, so that they sum exactly."""
_DECIBELS = 10 * math.sqrt(2) / math.log(10)
_FRAMES_AT_ONCE = 4096

Sounds = tuple[bytes, bytes]
"""The content of the output's file, and of the recording's."""


class MelCepstralDistortion:
    """Statistics: the sum of the distances along the warp, and its number of steps."""

    signature = f"warp:dtw|bands:{BANDS}|coefs:1-{COEFFICIENTS}|max:{HIGHEST_HZ}Hz|hop:10ms"

    def __init__(self, settings: Settings) -> None:
        pass

    def statistics(
        self, hypotheses: Sequence[Sounds], references: Sequence[Sequence[str]]
    ) -> Array:
        from s2s.audio.read import read_audio  # Text is scored without the libraries for audio.

        rows = []
        for output, reference in hypotheses:
            real = read_audio(reference)
            clips = [read_audio(output) if holds_samples(output) else (np.zeros(1), real[1]), real]
            highest = min(HIGHEST_HZ, *(rate / 2 for _, rate in clips))
            rows.append(warp(*(cepstra(samples, rate, highest) for samples, rate in clips)))
        return np.array(rows)

    def score(self, totals: Array) -> Array:
        return ratio(totals[..., 0], _UNITS * totals[..., 1])


def cepstra(samples: Array, rate: int, highest: float) -> Array:
    """[frames, COEFFICIENTS]: a frame's log amplitude is its level plus their cosine series."""
    size = round(WINDOW_SECONDS * rate)
    padded = np.pad(samples.astype(np.float64), (size // 2, size))
    starts = np.arange(0, len(samples), HOP_SECONDS * rate).astype(int)
    frames, window = np.lib.stride_tricks.sliding_window_view(padded, size), np.hanning(size + 1)
    powers = np.vstack(
        [
            np.abs(np.fft.rfft(frames[part] * window[:-1])) ** 2 @ _filters(size, rate, highest)
            for part in np.split(starts, range(_FRAMES_AT_ONCE, len(starts), _FRAMES_AT_ONCE))
        ]
    )
    floor = max(powers.max() / 10 ** (RANGE_DB / 10), 1e-30)
    angles = np.outer(np.arange(BANDS) + 0.5, np.arange(1, COEFFICIENTS + 1)) * np.pi / BANDS
    return np.log(powers.clip(floor)) @ np.cos(angles) / BANDS


def warp(first: Array, second: Array) -> tuple[int, int]:
    """The least sum of distances on a path of steps right, down or both, and its length."""
    places, never = np.arange(len(second)), 1 << 60
    costs, lengths = np.full(len(second) + 1, never), np.zeros(len(second) + 1, int)
    costs[0] = 0
    for frame in first:
        own = np.rint(_UNITS * _DECIBELS * np.linalg.norm(second - frame, axis=1)).astype(np.int64)
        above = places + (costs[1:] < costs[:-1])  # Where a path would come into this row from.
        # One that comes in at k and runs along to j costs its start and `along[j] - along[k]`.
        along = own.cumsum()
        starts = costs[above] + own - along
        least = np.minimum.accumulate(starts)
        entries = np.maximum.accumulate(np.where(starts == least, places, 0))
        lengths[1:] = lengths[above[entries]] + 1 + places - entries
        costs[0], costs[1:] = never, least + along
    return int(costs[-1]), int(lengths[-1])


@lru_cache(8)
def _filters(size: int, rate: int, highest: float) -> Array:
    """[bins, BANDS]: triangles that are evenly spaced on HTK's mel scale, each taking a mean."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(highest / 700), BANDS + 2))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    weights = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return np.column_stack([each / max(each.sum(), 1e-9) for each in weights])
