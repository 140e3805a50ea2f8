"""Samples from a log-mel spectrogram, with no training.

It is fast Griffin-Lim (Perraudin et al. 2013), from phases so good that a few steps are enough.
"""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.audio.mel import FLOOR, Mel
from s2s.audio.phase import phases, scattered

ITERATIONS = 4
MOMENTUM = 0.9
_TINY = 1e-20


def rough_log_magnitudes(mel: Mel, frames: Tensor) -> Tensor:
    """[frames, bins], by the filters' pseudo-inverse."""
    exact, smooth = (mel.magnitudes(frames) @ _inverses(mel)).chunk(2, dim=1)
    # The pseudo-inverse rings, and goes below zero beside a peak.
    return torch.maximum(exact, smooth / 10).clamp_(min=FLOOR).log_()


def griffin_lim(mel: Mel, logs: Tensor, seed: int = 0, iterations: int = ITERATIONS) -> Tensor:
    """[frames * hop] for [frames, bins] log-magnitudes. `seed` draws the phases of noise."""
    sizes = logs.exp()
    first = scattered(phases(logs), sizes, mel.settings.sample_rate, seed)
    samples = last = mel.samples(first * sizes)
    for _ in range(iterations):
        # The transform is linear, so momentum can act on the samples, which are far fewer.
        spectrum, last = mel.spectrum(last.lerp(samples, 1 + MOMENTUM)), samples
        real, imaginary = torch.view_as_real(spectrum).movedim(-1, 0).contiguous()
        gains = real.square().addcmul_(imaginary, imaginary).add_(_TINY).rsqrt_().mul_(sizes)
        samples = mel.samples(torch.complex(real.mul_(gains), imaginary.mul_(gains)))
    return samples


@functools.lru_cache(8)
def _inverses(mel: Mel) -> Tensor:
    """[bands, 2 * bins]: the pseudo-inverse, and then interpolation between the bands."""
    filters = mel.filters.cpu()
    smooth = F.normalize(filters, p=1, dim=1) / filters.sum(0).clamp(min=FLOOR)
    return torch.cat([torch.linalg.pinv(filters, rtol=1e-3), smooth.T], 1).to(mel.filters.device)
