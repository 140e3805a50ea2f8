"""A dataset's clips as energies. Those of the first hours are kept, and decoded only once."""

import hashlib

import torch
from torch import Tensor, distributed

from s2s.audio.features import Features
from s2s.audio.mel import Mel
from s2s.audio.read import read_audio
from s2s.audio.resample import resample

KEPT_BYTES = 1 << 30
"""By all of a run's processes together. Nothing is ever dropped to make room: every clip is wanted
again only an epoch later."""


class Clips:
    def __init__(self, features: Features | Mel, processes: int | None = None) -> None:
        if processes is None:
            processes = distributed.get_world_size() if distributed.is_initialized() else 1
        self._features, self._room = features, KEPT_BYTES // processes
        self._kept: dict[tuple[bytes, float], Tensor] = {}

    def energies(self, content: memoryview, speed: float = 1.0) -> Tensor:
        """The caller must leave them as they are."""
        key = hashlib.sha256(content).digest(), speed
        if (energies := self._kept.get(key)) is None:
            samples, rate = read_audio(bytes(content))
            wanted = self._features.settings.sample_rate
            played = resample(torch.from_numpy(samples), round(rate * speed), wanted)
            energies = self._features.energies(played).contiguous()
            if energies.nbytes <= self._room:
                self._kept[key], self._room = energies, self._room - energies.nbytes
        return energies
