"""Synthesis: a voice with its tokenizer and its speakers' names, and how to train it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s.audio.clips import Clips
from s2s.audio.mel import Mel, mel_of
from s2s.audio.settings import Augmentation
from s2s.errors import S2SError
from s2s.models.voice.voice import Voice
from s2s.ops import Packed
from s2s.schema import AUDIO, DURATION, schema_of
from s2s.store.artifact import Artifact
from s2s.tasks.decoding import Rows
from s2s.tasks.network import NetworkTask
from s2s.tasks.tts.decoder import SpeechDecoder
from s2s.tasks.tts.options import SpeechOptions
from s2s.text.front_end import FrontEnd
from s2s.training.config import TOKENS_A_SECOND, TrainConfig
from s2s.training.task import INPUTS, Census, Sizes

LONGEST_SECONDS = 30


@dataclass
class Synthesis(NetworkTask):
    network: Voice
    tokenizer: FrontEnd
    speakers: list[str] = field(default_factory=list)
    """The name of each of the network's."""
    main_speaker: str = ""
    """The one who says most in the data that it was last trained on."""
    longest_text: int = 0
    """The most ids in a text that it was trained on."""

    made_for = Voice.made_for
    name = "tts"
    schema = schema_of("tts")
    columns: ClassVar[tuple[str, ...]] = (AUDIO, DURATION, "text_ids", "speaker")
    max_length = LONGEST_SECONDS * TOKENS_A_SECOND
    Options: ClassVar[Any] = SpeechOptions

    @staticmethod
    def default_preset(train_rows: int) -> str:
        return "voice-small"

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        return cls(**cls.new_parts(dataset, preset, {**shape, "speakers": 1}))

    @classmethod
    def load(cls, model: Artifact) -> Self:
        parts, config = cls.read_parts(model)
        return cls(**parts, **config["voice"])

    def own_config(self) -> dict[str, Any]:
        names = ("speakers", "main_speaker", "longest_text")
        return {"voice": {name: getattr(self, name) for name in names}}

    @property
    def mel(self) -> Mel:
        return mel_of(self.network.config.mel)

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        hours = train.tokens / TOKENS_A_SECOND / 3600
        seconds = 2 ** min(max(round(5.5 + 0.45 * math.log2(hours)), 4), 9)
        fitted = {"batch_tokens": seconds * TOKENS_A_SECOND, "label_smoothing": 0.0}
        return fitted | {"dropout": 0.1, "dropout_epochs": 0 if fine_tuning else 5}

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        if unused := config.changed(*Augmentation.model_fields):
            raise S2SError(
                f"{unused[0]} is for a model that hears; a voice learns clips as they are"
            )
        if config.label_smoothing:
            raise S2SError("label_smoothing does nothing for a voice; leave it out")
        spoken = train.group_by("speaker").aggregate([(DURATION, "sum")])
        order = [(f"{DURATION}_sum", "descending"), ("speaker", "ascending")]
        names = [name or "" for name in spoken.sort_by(order)["speaker"].to_pylist()]
        self.speakers = list(dict.fromkeys([*self.speakers, *names]))
        self.main_speaker = names[0]
        self.network.add_speakers(len(self.speakers) - self.network.config.speakers)
        for rows in train.to_batches():
            kept = _id_counts(rows)[self.sizes(rows).longest <= config.max_length]
            self.longest_text = int(kept.max(initial=self.longest_text))

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        tokens = np.ceil(rows[DURATION].to_numpy() * TOKENS_A_SECOND).astype(np.int64).clip(1)
        return Sizes(tokens, tokens + _id_counts(rows), tokens)

    def length_in_words(self, tokens: int) -> str:
        return f"{tokens / TOKENS_A_SECOND:g} s of audio ({tokens:,} tokens)"

    def batch_in_words(self, tokens: int) -> str:
        return self.length_in_words(tokens)

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        frames = self.network.config.frame_counts(rows[DURATION].to_numpy())
        needed = self.network.frames_needed(_id_counts(rows)) + 1  # A duration is rounded.
        return frames < needed, "are too short for their text"

    def inputs(
        self, rows: pa.RecordBatch, config: TrainConfig, draws: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        return [frames.numpy() for frames in self._frames(rows)]

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        config, self.network.dropout = self.network.config, dropout
        if INPUTS in rows.schema.names:
            values = torch.from_numpy(rows[INPUTS].flatten().to_numpy().copy())
            counts = rows[INPUTS].value_lengths().to_numpy() // config.bands
            mels = Packed.joining(values.view(-1, config.bands).split(counts.tolist()))
        else:
            mels = Packed.joining(self._frames(rows))
        speakers = self.speaker_numbers(rows["speaker"].to_pylist())
        loss, plain = self.network(self.packed(rows["text_ids"]), mels.to(self.device), speakers)
        tokens_a_frame = TOKENS_A_SECOND * config.hop / config.sample_rate
        return loss * tokens_a_frame, plain * tokens_a_frame

    def speaker_numbers(self, names: Sequence[str | None]) -> Tensor:
        """On the network's device. The main speaker stands in for any that it does not know."""
        numbers = {name: number for number, name in enumerate(self.speakers)}
        main = numbers[self.main_speaker]
        return torch.tensor([numbers.get(name or "", main) for name in names], device=self.device)

    def rows_of(self, inputs: list[str], target_lang: str | None) -> Rows:
        return {"text": inputs}

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> SpeechDecoder:
        if others:
            raise S2SError(
                "--ensemble does not apply to a voice; `s2s average` joins checkpoints of one run"
            )
        return SpeechDecoder(self, SpeechOptions.parse({**defaults, **choices}))

    def _frames(self, rows: pa.RecordBatch) -> list[Tensor]:
        return [self.mel.frames(self._clips.energies(audio.as_buffer())) for audio in rows[AUDIO]]

    @cached_property
    def _clips(self) -> Clips:
        return Clips(self.mel)


def _id_counts(rows: pa.RecordBatch) -> np.ndarray:
    return rows["text_ids"].value_lengths().to_numpy().astype(np.int64)
