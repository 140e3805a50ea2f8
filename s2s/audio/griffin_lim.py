"""Samples from a log-mel spectrogram with no training: fast Griffin-Lim (Perraudin et al. 2013)."""

import functools
import math

import torch
from torch import Tensor

from s2s.audio.mel import Mel

ITERATIONS = 16
MOMENTUM = 0.9
_TINY = 1e-20


def griffin_lim(mel: Mel, frames: Tensor, seed: int = 0, iterations: int = ITERATIONS) -> Tensor:
    """[frames * hop] for [frames, bands]. `seed` draws the first phases."""
    magnitudes = (mel.magnitudes(frames) @ _inverse_filters(mel)).clamp_(min=0)
    phases = torch.rand(magnitudes.shape, generator=torch.Generator().manual_seed(seed))
    samples = last = mel.samples(torch.polar(magnitudes, 2 * math.pi * phases.to(frames.device)))
    for _ in range(iterations):
        # The transform is linear, so momentum can act on the samples, which are far fewer.
        spectrum, last = mel.spectrum(last.lerp(samples, 1 + MOMENTUM)), samples
        real, imaginary = torch.view_as_real(spectrum).movedim(-1, 0).contiguous()
        gains = real.square().addcmul_(imaginary, imaginary).add_(_TINY).rsqrt_().mul_(magnitudes)
        samples = mel.samples(torch.complex(real.mul_(gains), imaginary.mul_(gains)))
    return samples


@functools.lru_cache(8)
def _inverse_filters(mel: Mel) -> Tensor:
    return torch.linalg.pinv(mel.filters.cpu(), rtol=1e-3).to(mel.filters.device)
