"""Loudness: making it not matter, and finding the sound in a clip by it."""

import functools

import numpy as np
from torch import Tensor

from s2s.audio.features import FLOOR, Features
from s2s.audio.settings import FeatureSettings

# The loudest frame's mean energy, which puts 0 among the frames of speech after the logarithm.
_PEAK = 300.0
_RANGE = 1e-6
# As shares of a clip's loudest frame: what is never part of its sound, and what always is.
_FAINT, _LOUD = 3e-4, 3e-2
_ABOVE_NOISE = 4


class Levelled(Features):
    """Frames relative to the loudest, down to 60 dB below it.

    Unlike a mean, that level is the same for a word alone and for one with silence around it.
    """

    def frames(self, energies: Tensor) -> Tensor:
        if self.settings.features == "waveform":
            return super().frames(energies)
        peak = max(float(energies.mean(1).max()), FLOOR)
        return super().frames(energies.mul(_PEAK / peak).add_(_PEAK * _RANGE))


@functools.lru_cache(8)
def levelled(settings: FeatureSettings) -> Levelled:
    return Levelled(settings)


def sounding(power: np.ndarray) -> slice:
    """From the first frame to the last that stands out from the clip's own noise."""
    peak = power.max()
    least = min(max(_ABOVE_NOISE * power.min(), _FAINT * peak), _LOUD * peak)
    above = np.flatnonzero(power >= least)
    return slice(int(above[0]), int(above[-1]) + 1)
