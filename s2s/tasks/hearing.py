"""What tasks share whose input is audio: its sizes, its frames, and how to train on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.audio.augment import augmented, draw_speed
from s2s.audio.clips import Clips
from s2s.audio.features import Features, features_of
from s2s.errors import S2SError
from s2s.ops import Packed
from s2s.schema import AUDIO, DURATION
from s2s.store.artifact import Artifact
from s2s.tasks.network import NetworkTask
from s2s.training.config import TOKENS_A_SECOND, TrainConfig
from s2s.training.task import INPUTS, Census, Sizes

LONGEST_SECONDS = 40
# A token of text passes this many inputs and outputs of layers, in the models that a pass suits.
_TOKEN_ACTIVATIONS = 40_000


@dataclass
class HearingTask(NetworkTask):
    """Its network's config is a `FeatureSettings`."""

    max_length = LONGEST_SECONDS * TOKENS_A_SECOND
    longest_seconds: float = field(default=0.0, kw_only=True)
    """Of the clips that it was trained on, or 0 if that is unknown."""

    made_for = "audio"

    @classmethod
    def read_parts(cls, model: Artifact, of: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
        parts, config = super().read_parts(model, of)
        return parts | {"longest_seconds": config.get("longest_seconds", 0.0)}, config

    def own_config(self) -> dict[str, Any]:
        return {"longest_seconds": self.longest_seconds}

    @property
    def features(self) -> Features:
        return features_of(self.network.config)

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        """Features need no statistics: each clip is normalised by itself."""
        if config.consistency and not hasattr(self, "consistency"):
            raise S2SError("consistency is for recognisers that train with CTC")
        longest = min(train[DURATION].to_numpy().max(), config.max_length / TOKENS_A_SECOND)
        if self.network.config.features != "waveform":  # An imported model has heard more.
            self.longest_seconds = max(round(float(longest), 2), self.longest_seconds)

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        tokens = np.ceil(rows[DURATION].to_numpy() * TOKENS_A_SECOND).astype(np.int64).clip(1)
        return Sizes(tokens, self.frame_counts(rows) * self._cost // 100 + 1, tokens)

    def length_in_words(self, tokens: int) -> str:
        return f"{tokens / TOKENS_A_SECOND:g} s of audio ({tokens:,} tokens)"

    def batch_in_words(self, tokens: int) -> str:
        return self.length_in_words(tokens)

    def frame_counts(self, rows: pa.RecordBatch | pa.Table) -> np.ndarray:
        """Before augmentation and any tail."""
        samples = rows[DURATION].to_numpy().astype(np.float64) * self.network.config.sample_rate
        return self.features.count(samples.round().astype(np.int64))

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        hours = train.tokens / TOKENS_A_SECOND / 3600
        seconds = 2 ** min(max(round(5.5 + 0.45 * math.log2(hours)), 4), 11)
        fitted = {"batch_tokens": seconds * TOKENS_A_SECOND, "label_smoothing": 0.0}
        if imported:
            return fitted | {"freeze": list(self.network.frozen)}
        fitted |= {"dropout": 0.1, "dropout_epochs": 0 if fine_tuning else 5}
        return fitted | {"speed": 0.1, "noise": 0.2, "frequency_masks": 2, "time_masks": 1.0}

    def inputs(
        self, rows: pa.RecordBatch, config: TrainConfig, draws: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        found = []
        for audio, random in zip(rows[AUDIO], draws, strict=True):
            energies = self._clips.energies(audio.as_buffer(), draw_speed(config, random))
            found.append(augmented(config, self.features, energies, random).numpy())
        return found

    def frames(self, rows: pa.RecordBatch, versions: int = 1) -> Packed:
        """The plain ones, or those that training has augmented: each version of all the rows."""
        if INPUTS in rows.schema.names:
            size = self.network.config.frame_size
            values = torch.from_numpy(rows[INPUTS].flatten().to_numpy().copy()).view(-1, size)
            clips = values.split((rows[INPUTS].value_lengths().to_numpy() // size).tolist())
            return self.joined([clip.chunk(versions)[n] for n in range(versions) for clip in clips])
        energies = [self._clips.energies(audio.as_buffer()) for audio in rows[AUDIO]]
        return self.joined(list(map(self.features.frames, energies)))

    def joined(self, utterances: Sequence[Tensor]) -> Packed:
        """The frames of whole utterances, as the network takes them."""
        if tail := getattr(self.network, "tail", 0):
            utterances = [F.pad(frames, (0, 0, 0, tail)) for frames in utterances]
        return Packed.joining(utterances).to(self.device)

    @cached_property
    def _clips(self) -> Clips:
        return Clips(self.features)

    @cached_property
    def _cost(self) -> int:
        """The memory of 100 frames in training, in tokens of text."""
        layers = [each for each in self.network.modules() if isinstance(each, nn.Linear)]
        activations = sum(layer.in_features + min(layer.out_features, 4096) for layer in layers)
        return math.ceil(100 * max(activations / _TOKEN_ACTIVATIONS, 1) / self.network.stride)
