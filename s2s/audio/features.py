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
_CPU = torch.device("cpu")
_PLANNED_FRAMES = 64
"""A GPU plans a transform for each number of frames, so that is made a multiple of this."""


class Features:
    def __init__(self, settings: FeatureSettings, device: torch.device = _CPU) -> None:
        self.settings, kind = settings, settings.features
        self._window = torch.hann_window(settings.window).to(device)
        scale = {"norm": "slaney", "mel_scale": "slaney"} if kind == "whisper" else {}
        rate, bins = settings.sample_rate, settings.span // 2 + 1
        self._filters = self._cosines = None
        if kind in ("log-mel", "mfcc", "whisper"):
            with warnings.catch_warnings(action="ignore"):  # An empty filter gives a constant.
                self._filters = audio.melscale_fbanks(
                    bins, 0.0, rate / 2, settings.bands, rate, **scale
                ).to(device)
        if kind == "mfcc":
            self._cosines = audio.create_dct(settings.cepstra, settings.bands, "ortho").to(device)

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
        count = int(self.count(np.array(len(samples))))
        if not samples.is_cpu and not whisper:
            samples = F.pad(samples, (0, -count % _PLANNED_FRAMES * settings.hop))
        spectrum = audio.spectrogram(
            samples, 0, self._window, settings.span, settings.hop, settings.window,
            power=None, normalized=False, center=whisper,
        ).T  # fmt: skip
        power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        power = power[:-1] if whisper else power[:count]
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
def features_of(settings: FeatureSettings, device: torch.device = _CPU) -> Features:
    return Features(settings, device)


def without_running_mean(logs: Tensor) -> Tensor:
    """Each frame, less the mean of the last RUNNING_FRAMES up to it."""
    sums = logs.T.cumsum(1, dtype=torch.float64).T  # A GPU sums down columns slowly.
    sums[RUNNING_FRAMES:] -= sums[:-RUNNING_FRAMES].clone()
    counts = torch.arange(1, len(logs) + 1, device=logs.device).clamp(max=RUNNING_FRAMES)
    return logs - (sums / counts[:, None]).float()
