"""The ripple that a pitch leaves across the bands of a frame.

A network that averages over the pitches it might have heard blurs that ripple, and whispers. So it
predicts a pitch and a depth, and the ripple comes from this table.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.audio.mel import MelSettings, mel_of

LOWEST, HIGHEST = 70.0, 420.0
"""In hertz. A pitch is in octaves from the middle of these."""
STEPS = 256
VOICED = 0.6
"""The least correlation with a pitch's ripple at which a frame is taken to have that pitch."""
_OCTAVES = math.log2(HIGHEST / LOWEST)
_RESOLVED_HERTZ = 1500


class Harmonics:
    def __init__(self, settings: MelSettings, device: torch.device) -> None:
        mel, rate = mel_of(settings), settings.sample_rate
        hertz = torch.linspace(0, rate / 2, len(mel.filters))
        pitches = LOWEST * torch.logspace(0, _OCTAVES, STEPS, base=2)[:, None]
        nearest = (hertz / pitches).round().clamp(min=1) * pitches
        # About a Hann window's main lobe, over a floor of breath.
        bins = (hertz - nearest) * settings.window / rate
        combs = mel.frames((torch.exp(-0.6 * bins.square()) + 0.05) @ mel.filters)
        flat = mel.frames(mel.filters.sum(0))
        self._low = max(int((hertz[mel.filters.argmax(0)] < _RESOLVED_HERTZ).sum()), 2)
        self._ripples = (combs - flat - (combs - flat).mean(1, keepdim=True)).to(device)
        self._patterns = self._pattern(combs).to(device)

    def ripples(self, pitches: Tensor) -> Tensor:
        """[frames, bands]."""
        steps = ((pitches / _OCTAVES + 0.5) * (STEPS - 1)).round().long()
        return self._ripples[steps.clamp(0, STEPS - 1)]

    def pitches(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's likeliest, and whether it has one."""
        correlation, steps = (self._pattern(frames) @ self._patterns.T).max(1)
        return (steps / (STEPS - 1) - 0.5) * _OCTAVES, correlation > VOICED

    def _pattern(self, frames: Tensor) -> Tensor:
        """The low bands, without their envelope, at a length of 1."""
        low = frames[:, : self._low]
        return F.normalize(low - F.avg_pool1d(low, 7, 1, 3, count_include_pad=False), dim=1)


harmonics_of = functools.lru_cache(8)(Harmonics)
