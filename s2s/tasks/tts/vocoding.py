"""Training a vocoder on a dataset's audio, and passing clips through one: copy synthesis."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import Tensor

from s2s.audio.augment import draw_speed
from s2s.audio.clips import Clips
from s2s.audio.features import features_of
from s2s.audio.settings import Augmentation, FeatureSettings
from s2s.errors import S2SError
from s2s.models import FAMILIES
from s2s.models.vocoders.trained import MARGIN, TrainedVocoder
from s2s.ops import Packed
from s2s.schema import AUDIO, DURATION, schema_of
from s2s.store.artifact import Artifact
from s2s.store.model import read_config
from s2s.store.settings import Settings
from s2s.tasks.decoding import Rows
from s2s.tasks.network import NetworkTask
from s2s.tasks.tts.speech import Speech
from s2s.training.config import TrainConfig
from s2s.training.task import INPUTS, Census, Sizes

GAINS = 0.3, 1.5
"""Training plays each excerpt at a level between these."""
VALID_EXCERPTS = 4
"""From each clip, evenly spaced."""
BATCH_FRAMES = 10_000
"""About two minutes of speech, which is made at once."""


class CopyOptions(Settings):
    for_scoring: ClassVar[tuple[str, ...]] = ()

    seed: int = Field(0, ge=0, lt=1 << 63)
    """Fixes whatever the vocoder draws."""


@dataclass
class Vocoding(NetworkTask):
    """A token is one excerpt, which each clip gives once in an epoch. The text is not read."""

    network: TrainedVocoder

    made_for = TrainedVocoder.made_for
    name = "tts"
    schema = schema_of("tts")
    columns: ClassVar[tuple[str, ...]] = (AUDIO, DURATION)
    Options: ClassVar[Any] = CopyOptions

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        return cls(**cls.new_parts(dataset, preset, shape))

    @classmethod
    def load(cls, model: Artifact) -> Self:
        return cls(**cls.read_parts(model)[0])

    def own_config(self) -> dict[str, Any]:
        return {}

    def check_tokenizer(self, dataset: Artifact) -> None:
        """Any will do."""

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        fitted = {"batch_tokens": self.network.excerpts, "weight_decay": 0.05, "valid_rows": 100}
        # Other pitches, which a small corpus lacks. Only there do all three versions fit in memory.
        fitted |= {"speed": 0.1 * (train.rows < 500), "valid_every": 500}
        return fitted | {"label_smoothing": 0.0, "dropout": 0.0, "dropout_epochs": 0}

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        names = {*Augmentation.model_fields, "max_length", "sort_by_length"} - {"speed"}
        if unused := config.changed(*sorted(names)):
            raise S2SError(f"{unused[0]} does nothing for a vocoder; leave it out")

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        ones = np.ones(len(rows), np.int64)
        return Sizes(ones, ones * self.network.excerpt_cost, ones)

    def batch_in_words(self, tokens: int) -> str:
        return f"{tokens:,} excerpts of {self.network.excerpt} frames"

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        return np.zeros(len(rows), bool), ""

    def inputs(
        self, rows: pa.RecordBatch, config: TrainConfig, draws: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        found = []
        for audio, random in zip(rows[AUDIO], draws, strict=True):
            excerpt = self._excerpts(audio, [random.random()], draw_speed(config, random))[0]
            gain = np.exp(random.uniform(*np.log(GAINS)))
            found.append(excerpt * float(gain / max(gain * np.abs(excerpt).max(), 1)))
        return found

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        self.network.dropout = dropout
        if INPUTS in rows.schema.names:
            excerpts = rows[INPUTS].flatten().to_numpy().reshape(len(rows), 1, -1)
        else:
            places = (np.arange(VALID_EXCERPTS) + 0.5) / VALID_EXCERPTS
            excerpts = np.array([self._excerpts(audio, places.tolist()) for audio in rows[AUDIO]])
        loss, plain = self.network(torch.tensor(excerpts, device=self.device).flatten(0, 1))
        return loss / excerpts.shape[1], plain / excerpts.shape[1]

    def rows_of(self, inputs: list[str], target_lang: str | None) -> Rows:
        raise S2SError(
            "a vocoder reads no text; use `s2s decode VOICE --vocoder MODEL`, "
            "or give --data to pass a dataset's clips through it"
        )

    def decoder(
        self, defaults: Mapping[str, Any], choices: Mapping[str, Any], others: Sequence[Any] = ()
    ) -> "Copier":
        if others:
            raise S2SError("--ensemble does not apply to a vocoder")
        return Copier(self.network, CopyOptions.parse({**defaults, **choices}))

    def _excerpts(self, audio: pa.Scalar, places: list[float], speed: float = 1.0) -> list[Any]:
        """`places` are from 0 to 1. Silence lies around a clip, as it does when it is spoken."""
        samples, hop = self._clips.energies(audio.as_buffer(), speed)[:, 0], self.network.config.hop
        size, margin = self.network.excerpt * hop, MARGIN * hop
        padded = np.pad(samples.numpy(), (margin, margin + max(size - len(samples), 0)))
        starts = [round(place * max(len(samples) - size, 0)) for place in places]
        return [padded[start : start + size + 2 * margin] for start in starts]

    @cached_property
    def _clips(self) -> Clips:
        rate = self.network.config.sample_rate
        samples = features_of(FeatureSettings.parse({"features": "waveform", "sample_rate": rate}))
        return Clips(samples)


@dataclass
class Copier:
    """A `Decoder`, which makes frames of each row's own audio, and samples of those."""

    vocoder: TrainedVocoder
    options: CopyOptions

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str] = ()
    ) -> Iterator[Speech]:
        if not all(rows.get(AUDIO, [None])):
            raise S2SError("a vocoder needs each row's audio; prepare the dataset with its clips")
        mel, waiting = self.vocoder.mel, []
        for count, (audio, text) in enumerate(zip(rows[AUDIO], rows["text"], strict=True), 1):
            waiting.append((text, mel(mel.read(audio).to(mel.window.device))))
            if count == len(numbers) or sum(len(each) for _, each in waiting) >= BATCH_FRAMES:
                yield from self._copies(waiting)
                waiting = []

    def score(self, rows: Rows, numbers: Sequence[int]) -> Iterator[Speech]:
        raise S2SError("a vocoder scores nothing; leave out --targets and --references")

    def report(self) -> None:
        pass

    def _copies(self, clips: list[tuple[str, Tensor]]) -> Iterator[Speech]:
        made = self.vocoder.waveforms(Packed.joining([mel for _, mel in clips]), self.options.seed)
        for (text, mel), samples in zip(clips, made, strict=True):
            yield Speech(
                text,
                0.0,
                samples=samples.clamp(-1, 1).cpu().numpy(),
                sample_rate=self.vocoder.settings.sample_rate,
                mel=mel.cpu().numpy(),
                alignment_matrix=np.empty((0, 0), np.float32),
            )


def load_vocoder(model: Artifact) -> TrainedVocoder:
    family = read_config(model).get("family", "")
    if family not in FAMILIES or not issubclass(FAMILIES[family], TrainedVocoder):
        raise S2SError(f"{model}: is no vocoder; train one with --model vocoder-small")
    return Vocoding.load(model).network
