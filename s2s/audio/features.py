"""Samples to frames, the same in training, decoding and streaming. All of it is float32.

There are two steps. `energies` are linear, so that noise can be added to them. `frames` takes
their logarithm and normalises it.
"""

import functools
import warnings

import numpy as np
import torch
import torch.nn.functional as F
import torchaudio.functional as audio
from torch import Tensor

from s2s.audio.settings import WHISPER_SECONDS, FeatureSettings

FLOOR = 1e-6
"""Added to each energy. It is a little above the rounding noise of 16-bit samples."""
SPREAD = 3.0
"""About the deviation of a log-energy of speech."""
RUNNING_FRAMES = 600


class Features:
    def __init__(self, settings: FeatureSettings) -> None:
        self.settings, kind = settings, settings.features
        self._window = torch.hann_window(settings.window)
        scale = {"norm": "slaney", "mel_scale": "slaney"} if kind == "whisper" else {}
        rate, bins = settings.sample_rate, settings.span // 2 + 1
        self._filters = self._cosines = None
        if kind in ("log-mel", "mfcc", "whisper"):
            with warnings.catch_warnings(action="ignore"):  # An empty filter gives a constant.
                self._filters = audio.melscale_fbanks(
                    bins, 0.0, rate / 2, settings.bands, rate, **scale
                )
        if kind == "mfcc":
            self._cosines = audio.create_dct(settings.cepstra, settings.bands, "ortho")

    def __call__(self, samples: Tensor) -> Tensor:
        """[frames, frame_size] for samples at the settings' rate."""
        return self.frames(self.energies(samples))

    def count(self, samples: np.ndarray) -> np.ndarray:
        """How many frames so many samples give. A clip shorter than a frame gives one."""
        settings = self.settings
        if settings.features == "whisper":
            return np.full_like(samples, WHISPER_SECONDS * settings.sample_rate // settings.hop)
        return np.maximum(samples - settings.span, 0) // settings.hop + 1

    def energies(self, samples: Tensor) -> Tensor:
        """[frames, bands]. For a waveform, they are the samples."""
        settings, whisper = self.settings, self.settings.features == "whisper"
        least = WHISPER_SECONDS * settings.sample_rate if whisper else settings.span
        if len(samples) < least:
            samples = F.pad(samples, (0, least - len(samples)))
        if settings.features == "waveform":
            return samples[:, None]
        spectrum = audio.spectrogram(
            samples, 0, self._window, settings.span, settings.hop, settings.window,
            power=None, normalized=False, center=whisper,
        ).T  # fmt: skip
        power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        power = power[:-1] if whisper else power
        return power if self._filters is None else power @ self._filters

    def frames(self, energies: Tensor) -> Tensor:
        kind, normalize = self.settings.features, self.settings.normalize
        if kind == "whisper":
            logs = energies.clamp(min=1e-10).log10()
            return (logs.clamp(min=logs.max() - 8) + 4) / 4
        if kind == "waveform":
            if normalize == "none":
                return energies
            return (energies - energies.mean()) * (energies.var(correction=0) + 1e-7).rsqrt()
        logs = self.logarithms(energies)
        if normalize == "running":
            return without_running_mean(logs)
        if normalize == "level":
            return logs.sub_(logs.mean())
        return logs if normalize == "none" else logs.sub_(logs.mean(0))

    def logarithms(self, energies: Tensor) -> Tensor:
        logs = energies.add(FLOOR).log_().div_(SPREAD)
        return logs if self._cosines is None else logs @ self._cosines


@functools.lru_cache(8)
def features_of(settings: FeatureSettings) -> Features:
    return Features(settings)


def without_running_mean(logs: Tensor) -> Tensor:
    """Each frame, less the mean of the last RUNNING_FRAMES up to it."""
    sums = logs.double().cumsum(0)
    sums[RUNNING_FRAMES:] -= sums[:-RUNNING_FRAMES].clone()
    counts = torch.arange(1, len(logs) + 1).clamp(max=RUNNING_FRAMES)
    return logs - (sums / counts[:, None]).float()


class FeatureStream:
    """For features whose normalisation is running, or none: the same frames from any chunks."""

    def __init__(self, features: Features) -> None:
        self._features, self._settings = features, features.settings
        self._samples, self._started = torch.empty(0), False
        self._logs = torch.empty(0, self._settings.frame_size)

    def feed(self, samples: Tensor, last: bool = False) -> Tensor:
        """The frames that these samples complete."""
        held, settings = torch.cat([self._samples, samples]), self._settings
        if len(held) < settings.span and (self._started or not last):
            self._samples = held
            return self._logs[:0]
        logs = self._features.logarithms(self._features.energies(held))
        self._samples, self._started = held[len(logs) * settings.hop :], True
        if settings.normalize == "none":
            return logs
        known = torch.cat([self._logs, logs])
        self._logs = known[-RUNNING_FRAMES:]
        return without_running_mean(known)[-len(logs) :]
