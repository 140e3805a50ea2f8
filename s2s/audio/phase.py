"""Phases from magnitudes, in one pass.

Under a Gaussian window, the slopes of the phase over time and frequency follow from those of the
log-magnitude (Prusa et al. 2017), and a Hann window is near enough. Each frame then gets the phases
that fit those slopes best, given the frame before it (Masuyama et al. 2023).
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.audio.mel import OVERLAP
from s2s.store.kernels import compile_kernel, kernel_folder

SPREAD = 0.25645 * OVERLAP
"""Of the Gaussian nearest to a Hann window, over the product of the hop and the window."""
COHESION = 10.0
"""How much more a bin heeds the bins beside it than its own past."""
VOICED_HERTZ, HISS_HERTZ, FADE_HERTZ = 7000, 2000, 2000


def phases(logs: Tensor) -> Tensor:
    """Complex numbers of size 1, for [frames, bins] log-magnitudes."""
    edged = F.pad(logs[None], (1, 1, 1, 1), "replicate")[0]
    over_bins, over_frames = edged[1:-1, 2:] - edged[1:-1, :-2], edged[2:, 1:-1] - edged[:-2, 1:-1]
    centres = torch.arange(logs.shape[1], device=logs.device) % OVERLAP * (2 * math.pi / OVERLAP)
    advances = centres + (over_bins + over_bins.roll(1, 0)) / (4 * SPREAD)
    # With each frame's own slopes taken out, neighbours should be equal, and the system is real.
    within = F.pad((over_frames[:, 1:] + over_frames[:, :-1]).cumsum(1), (1, 0)) * (-SPREAD / 4)
    sizes = logs.exp()
    turns = _phasors(advances + within.roll(1, 0) - within)
    weights = sizes * sizes.roll(1, 0), F.pad(COHESION * sizes[:, 1:] * sizes[:, :-1], (0, 1))
    arrays = [each.contiguous().numpy(force=True) for each in (turns, *weights)]
    _compiled()(*arrays)
    found = torch.from_numpy(arrays[0]).to(logs.device) * _phasors(within)
    found[:, 1::2] *= -1  # Time is counted from a window's start, and not from its middle.
    return found


def scattered(found: Tensor, sizes: Tensor, sample_rate: int, seed: int) -> Tensor:
    """Phases, made random where speech is noise, which would else buzz at the rate of the frames.

    That is from VOICED_HERTZ up, and from lower as more of a frame's power is above HISS_HERTZ.
    """
    hertz, power = torch.linspace(0, sample_rate / 2, sizes.shape[1]).to(sizes), sizes.square()
    voiced = power @ (hertz < HISS_HERTZ).float() / power.sum(1)
    shares = ((hertz - VOICED_HERTZ * voiced[:, None]) / FADE_HERTZ).clamp_(0, 1)
    draws = torch.rand(sizes.shape, generator=torch.Generator().manual_seed(seed)).to(sizes)
    return found * _phasors(shares * (draws - 0.5) * (2 * math.pi))


def _phasors(angles: Tensor) -> Tensor:
    return torch.complex(angles.cos(), angles.sin())  # Several times as fast as `torch.polar`.


def _solve(turns: np.ndarray, to_past: np.ndarray, to_next: np.ndarray) -> None:
    """Replace each frame's turns with the z that, before it is scaled to size 1, has the least

        sum of to_past[k] * |z[k] - turns[k] * last[k]|**2 + to_next[k] * |z[k + 1] - z[k]|**2.

    The system is tridiagonal, and this is Thomas's algorithm.
    """
    frames, bins = turns.shape
    shares, last = np.empty(bins), np.ones(bins, np.complex128)
    for frame in range(frames):
        held, z = 0.0, 0j  # How firmly the bins below hold this one, and their pull.
        for k in range(bins):
            own, link = to_past[frame, k], to_next[frame, k]
            inverse = 1 / (held + own + link + 1e-30)
            last[k] = (z + own * turns[frame, k] * last[k]) * inverse
            shares[k] = link * inverse
            held, z = (held + own) * shares[k], link * last[k]
        for k in range(bins - 1, -1, -1):
            z = last[k] + shares[k] * z
            turns[frame, k] = last[k] = z * (1 / math.sqrt(z.real**2 + z.imag**2 + 1e-60))


@functools.cache
def _compiled() -> Callable[..., None]:
    signature = numba.complex64[:, ::1], numba.float32[:, ::1], numba.float32[:, ::1]
    folder = kernel_folder(Path(__file__).parent)
    return compile_kernel(_solve, signature, folder, nogil=True, error_model="numpy")
