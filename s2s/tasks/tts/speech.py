"""What a voice makes of a text."""

from dataclasses import dataclass

import numpy as np

from s2s.audio.write import save_wav
from s2s.store.artifact import PathLike
from s2s.training.task import Output


@dataclass(frozen=True, kw_only=True)
class Speech(Output):
    """Its `text` is the input. One with nothing to say has no samples and no frames."""

    samples: np.ndarray
    """float32, from -1 to 1."""
    sample_rate: int
    mel: np.ndarray
    """[frames, bands], in the scale of `s2s.audio.mel`."""
    alignment_matrix: np.ndarray
    """[steps, ids]. For a text that was split, it is that of the first part."""

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate

    def save(self, path: PathLike) -> None:
        """As a 16-bit WAV."""
        save_wav(path, [(self.samples, self.sample_rate)])
