"""Changing the sample rate, of a whole clip or of one that arrives in chunks."""

import functools
from fractions import Fraction

import torch
from torch import Tensor
from torchaudio.transforms import Resample

# The filter grows with the product of the ratio's terms. This bound leaves usual rates exact.
_LARGEST_TERM = 1000
_ZERO_CROSSINGS = 16


@functools.lru_cache(32)
def _filter(rate: float, wanted: int) -> Resample:
    ratio = (Fraction(rate) / wanted).limit_denominator(_LARGEST_TERM)
    return Resample(ratio.numerator, ratio.denominator, lowpass_filter_width=_ZERO_CROSSINGS)


def resample(samples: Tensor, rate: float, wanted: int) -> Tensor:
    return _filter(rate, wanted)(samples) if len(samples) else samples


class Resampler:
    """The outputs, end to end, are those of `resample` for the inputs end to end."""

    def __init__(self, rate: int, wanted: int) -> None:
        self._filter = _filter(rate, wanted)
        self._taken, self._given = self._filter.orig_freq, self._filter.new_freq
        width = getattr(self._filter, "width", 0)
        self._margin = -(-width // self._taken)
        """Periods on either side that an output depends on. A period is `_taken` samples."""
        self._held = torch.zeros(self._margin * self._taken)

    def feed(self, samples: Tensor, last: bool = False) -> Tensor:
        held, margin = torch.cat([self._held, samples]), self._margin
        periods = len(held) // self._taken - 2 * margin
        if not len(held) or (periods <= 0 and not last):
            self._held = held
            return held[:0]
        self._held = held[periods * self._taken :]
        out = self._filter(held)[margin * self._given :]
        return out if last else out[: periods * self._given]
