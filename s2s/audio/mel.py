"""The log-mel spectrogram that a voice writes and a vocoder reads. All of it is float32.

Frame t is centred on sample `t * hop`, and n frames stand for `n * hop` samples. Unlike a
recogniser's features, these keep the level, since they are to be played.
"""

import functools
import math
import warnings
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from s2s.audio.read import read_audio
from s2s.audio.resample import resample
from s2s.store.settings import Settings

FLOOR = 1e-5
CENTRE, SPREAD = -5.0, 2.0
"""About the mean and the deviation of speech's log-magnitudes, which frames have as 0 and 1."""
SILENCE = (math.log(FLOOR) - CENTRE) / SPREAD
"""The least value in a frame."""
OVERLAP = 4
"""Hops in a window."""
_CPU = torch.device("cpu")


class MelSettings(Settings):
    """Every voice and vocoder has these among its settings."""

    sample_rate: int = Field(22_050, ge=4000, le=48_000)
    """Of the speech. Audio at any other rate is resampled."""
    bands: int = Field(80, ge=4, le=256)
    """Mel filters."""
    hop: int = Field(256, ge=16, le=1024)
    """Samples from one frame to the next: 256, or 128 below 12 kHz. A window is four hops."""

    @model_validator(mode="before")
    @classmethod
    def _fit_hop(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"hop": 128} | values if int(values.get("sample_rate", 22_050)) < 12_000 else values

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if self.bands > self.hop:
            raise ValueError(f"model.bands={self.bands} is too many for model.hop={self.hop}")
        return self

    @property
    def window(self) -> int:
        return OVERLAP * self.hop

    @property
    def mel(self) -> "MelSettings":
        """These settings, without those of a subclass."""
        return MelSettings(**self.model_dump(include=set(MelSettings.model_fields)))

    def frame_counts(self, seconds: np.ndarray) -> np.ndarray:
        samples = (seconds.astype(np.float64) * self.sample_rate).round().astype(np.int64)
        return np.maximum(-(-samples // self.hop), 1)


class Mel:
    def __init__(self, settings: MelSettings, device: torch.device = _CPU) -> None:
        self.settings, rate = settings, settings.sample_rate
        self.window = torch.hann_window(settings.window).to(device)
        with warnings.catch_warnings(action="ignore"):  # An empty filter gives a constant.
            self.filters = melscale_fbanks(
                settings.window // 2 + 1, 0.0, rate / 2, settings.bands, rate, "slaney", "slaney"
            ).to(device)
            """[bins, bands]."""

    def __call__(self, samples: Tensor) -> Tensor:
        """[..., frames, bands] for [..., samples]. Gradients pass through it."""
        return self.frames(self.energies(samples))

    def energies(self, samples: Tensor) -> Tensor:
        """Each band's magnitude."""
        return self.spectrum(samples).abs() @ self.filters

    def frames(self, energies: Tensor) -> Tensor:
        return (energies.clamp(min=FLOOR).log() - CENTRE) / SPREAD

    def magnitudes(self, mel: Tensor) -> Tensor:
        """Frames, with their logarithm undone."""
        return (mel * SPREAD + CENTRE).exp()

    def spectrum(self, samples: Tensor) -> Tensor:
        """[..., frames, bins], complex. A last part of a hop counts as a frame."""
        hop, size = self.settings.hop, self.settings.window
        frames = max(-(-samples.shape[-1] // hop), 1)
        after = (frames - 1) * hop + size // 2 - samples.shape[-1]
        return torch.fft.rfft(
            F.pad(samples, (size // 2, after)).unfold(-1, size, hop) * self.window
        )

    def samples(self, spectrum: Tensor) -> Tensor:
        """The inverse of `spectrum`, by least squares: [..., frames * hop]."""
        window = self.window.view(OVERLAP, -1)
        hops = torch.fft.irfft(spectrum).unflatten(-1, (OVERLAP, -1))
        return _overlapped(hops, window) / _overlapped(window.expand(hops.shape[-3:]), window)

    def read(self, source: Any) -> Tensor:
        """The samples of a file, or of its bytes, at this rate and on the CPU."""
        samples, rate = read_audio(source)
        return resample(torch.from_numpy(samples), rate, self.settings.sample_rate)


@functools.lru_cache(8)
def mel_of(settings: MelSettings, device: torch.device = _CPU) -> Mel:
    return Mel(settings, device)


def _overlapped(hops: Tensor, window: Tensor) -> Tensor:
    """[..., frames, OVERLAP, hop], weighted and added up at their places: [..., frames * hop]."""
    count = hops.shape[-3]
    total = hops.new_zeros(*hops.shape[:-3], count + OVERLAP - 1, hops.shape[-1])
    for part in range(OVERLAP):
        total[..., part : part + count, :].addcmul_(hops[..., part, :], window[part])
    return total[..., OVERLAP // 2 : OVERLAP // 2 + count, :].flatten(-2)
