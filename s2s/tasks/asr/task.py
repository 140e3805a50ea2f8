"""Recognition by CTC: a network that labels frames, with its tokenizer and its loss."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from torch import Tensor

from s2s.models import PRESETS
from s2s.models.speech.acoustic import Acoustic
from s2s.schema import AUDIO, DURATION, schema_of
from s2s.store.artifact import Artifact
from s2s.store.bundle import bundle_files
from s2s.tasks.asr.ctc_loss import ctc_loss, disagreement, frames_needed
from s2s.tasks.asr.recognizer import DecodableCtc
from s2s.tasks.hearing import HearingTask
from s2s.training.batches import by_length
from s2s.training.config import TOKENS_A_SECOND, TrainConfig
from s2s.training.task import INPUTS, Census, Output, Sizes

log = logging.getLogger(__name__)

CTC_SHARE = 0.3
"""Of the loss, if there is an attention decoder too."""
FEW_TOKENS_A_SECOND = 4.5
AMPLE_HOURS = 30
"""From one hour of training audio up to this many, the defaults go from SCARCE to the usual."""
SCARCE = {"stretch": 0.3, "warp": 0.05, "noise": 0.5, "time_masks": 4.5, "dropout": 0.15}
_VALID_PASS = 5000


@dataclass
class Recognition(HearingTask, DecodableCtc):
    network: Acoustic
    bundled: bool = False
    """Whether the folder that it came from holds a language model or lists of words too."""
    consistency: float = 0.0
    """The training setting."""

    name = "asr"
    schema = schema_of("asr")
    columns: ClassVar[tuple[str, ...]] = (AUDIO, DURATION, "text_ids")

    @staticmethod
    def default_preset(train_rows: int) -> str:
        if train_rows < 10_000:
            return "conformer-tiny"
        return "conformer-small" if train_rows < 100_000 else "conformer-base"

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        """Where tokens are few, a Conformer's frames are 80 ms, which nearly halves its work."""
        train = dataset.manifest.details["splits"]["train"]
        rate = (train["text_tokens"] - train["rows"]) / train["seconds"]
        if PRESETS[preset] == "conformer" and rate <= FEW_TOKENS_A_SECOND:
            shape = {"halvings": 3, **shape}
        return cls(**cls.new_parts(dataset, preset, shape))

    @classmethod
    def load(cls, model: Artifact) -> Self:
        parts, config = cls.read_parts(model)
        consistency = config.get("consistency", 0.0)
        return cls(**parts, bundled=bool(bundle_files(model)), consistency=consistency)

    def own_config(self) -> dict[str, Any]:
        return super().own_config() | {"consistency": self.consistency}

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        """A network soon has a small corpus by heart, unless each clip comes much changed."""
        usual = super().defaults(train, fine_tuning, imported)
        hours = train.tokens / TOKENS_A_SECOND / 3600
        if imported or hours >= AMPLE_HOURS:
            return usual
        ample = math.log(max(hours, 1), AMPLE_HOURS)
        fitted = usual | {
            name: round(most + ample * (usual.get(name, 0) - most), 2)
            for name, most in SCARCE.items()
        }
        if self.tokenizer.type == "char":  # They leave few frames to spare.
            fitted["stretch"] = min(fitted["stretch"], 0.1)
        if hours < 2:
            fitted |= {"consistency": 0.3, "frequency_masks": 3, "frequency_mask": 0.15}
        return fitted

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        super().adapt_to(dataset, train, config)
        self.consistency = config.consistency
        if self.bundled:
            log.warning("training leaves the model's bundle behind; run `s2s tune` on the result")

    @property
    def blank(self) -> int:
        return self.tokenizer.conventions.blank_id

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        sizes = super().sizes(rows)
        return replace(sizes, cost=2 * sizes.cost) if self.consistency else sizes

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        frames = self.network.encoded_lengths(self.frame_counts(rows))
        too_few = frames < frames_needed(rows["text_ids"]) - 1  # The last id is the end token.
        return too_few, "have too few frames for CTC to write their text"

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        versions = 2 if self.consistency and INPUTS in rows.schema.names else 1
        network, targets = (
            self.network,
            self.packed(pa.concat_arrays([rows["text_ids"]] * versions)),
        )
        network.dropout = dropout
        encoded = network.encode(self.frames(rows, versions))
        log_probs = network.log_probs(encoded)
        loss = plain = ctc_loss(log_probs, targets.without_last(), self.blank)
        if versions == 2:
            loss = loss + self.consistency * disagreement(*log_probs.values.chunk(2))
        if network.speller:
            network.speller.dropout = dropout
            previous = targets.shifted(self.tokenizer.bos_id)
            spelling = network.speller(encoded, previous, targets.values, smoothing)[0]
            loss = CTC_SHARE * loss + (1 - CTC_SHARE) * spelling
        return loss / versions, plain.detach() / versions

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        batch = pa.record_batch({name: rows[name] for name in (AUDIO, DURATION)})
        network, texts = self.network, np.empty(len(batch), object)
        for part in by_length(np.arange(len(batch)), self.sizes(batch), _VALID_PASS):
            found = network.log_probs(network.encode(self.frames(batch.take(part))))
            paths = [path.unique_consecutive() for path in found.split(found.values.argmax(1))]
            texts[part] = self.tokenizer.decode([p[p != self.blank].tolist() for p in paths])
        return (Output(text, 0.0) for text in texts)
