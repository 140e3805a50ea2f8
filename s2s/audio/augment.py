"""Training's changes to a clip: its speed, noise, and SpecAugment (Park et al. 2019)."""

import functools

import numpy as np
import torch
from torch import Tensor

from s2s.audio.features import Features
from s2s.audio.settings import QUIETEST_NOISE, Augmentation

_NOISE_SECONDS = 30
_WARP_KNOTS = 3


def draw_speed(how: Augmentation, random: np.random.Generator) -> float:
    return 1 + how.speed * int(random.integers(-1, 2))


def augmented(
    how: Augmentation, features: Features, energies: Tensor, random: np.random.Generator
) -> Tensor:
    """`features.frames(energies)`, changed. With `consistency`, two versions, one after another."""
    if how.stretch and features.settings.spectral:
        count = round(len(energies) * (1 + random.uniform(-1, 1) * how.stretch))
        energies = torch.from_numpy(stretched(energies.numpy(), count))
    count = 2 if how.consistency else 1
    return torch.cat([_disguised(how, features, energies, random) for _ in range(count)])


def _disguised(
    how: Augmentation, features: Features, energies: Tensor, random: np.random.Generator
) -> Tensor:
    """With the same timing. Hidden values are 0, which is their mean."""
    settings = features.settings
    if how.warp and settings.spectral:
        energies = _warped(energies, how.warp, random)
    if random.random() < how.noise:
        snr = random.uniform(how.noise_snr, QUIETEST_NOISE)
        energies = _with_noise(features, energies, snr, random)
    frames = features.frames(energies)
    values = (frames.clone() if frames is energies else frames).numpy()
    count, bands = values.shape
    for _ in range(how.frequency_masks):
        values[:, _run(bands, how.frequency_mask * bands, random)] = 0
    each_second = settings.sample_rate / settings.hop
    for _ in range(int(how.time_masks * count / each_second + random.random())):
        values[_run(count, min(how.time_mask * each_second, count / 5), random)] = 0
    return torch.from_numpy(values)


def stretched(frames: np.ndarray, count: int) -> np.ndarray:
    """With frames repeated or left out, to make `count` of them, or at least one."""
    return frames[np.linspace(0, len(frames) - 1, max(count, 1)).round().astype(np.int64)]


def white_noise(features: Features, count: int, random: np.random.Generator) -> np.ndarray:
    """The energies of `count` frames."""
    pool = noise_pool(features)
    return pool.take(np.arange(count) + random.integers(len(pool)), axis=0, mode="wrap")


def _run(count: int, longest: float, random: np.random.Generator) -> slice:
    length = int(random.random() * longest + 0.5) if longest >= 1 else 0
    start = int(random.random() * (count - length + 1))
    return slice(start, start + length)


def _warped(energies: Tensor, most: float, random: np.random.Generator) -> Tensor:
    """The shift runs straight between a few random ones, and is none at either end."""
    last = energies.shape[1] - 1
    bands, shifts = np.arange(last + 1), [0, *random.uniform(-most, most, _WARP_KNOTS) * last, 0]
    places = bands + np.interp(bands, np.linspace(0, last, len(shifts)), shifts)
    weights = np.maximum(1 - np.abs(bands[:, None] - places.clip(0, last)), 0)
    return energies @ torch.from_numpy(weights.astype(np.float32))


def _with_noise(
    features: Features, energies: Tensor, snr: float, random: np.random.Generator
) -> Tensor:
    """The energies of independent sounds add up, and so do their samples."""
    clip, noise = energies.numpy(), white_noise(features, len(energies), random)
    if features.settings.features == "waveform":
        gain = np.sqrt(np.square(clip).mean()) * 10 ** (-snr / 20)
    else:
        noise *= np.arange(1, clip.shape[1] + 1, dtype=np.float32) ** -random.uniform(0, 3)
        gain = clip.mean() / noise.mean() * 10 ** (-snr / 10)
    return torch.from_numpy(clip + noise * np.float32(gain))


@functools.lru_cache(2)
def noise_pool(features: Features) -> np.ndarray:
    count = _NOISE_SECONDS * features.settings.sample_rate
    samples = np.random.default_rng(0).standard_normal(count, np.float32)
    return features.energies(torch.from_numpy(samples)).contiguous().numpy()
