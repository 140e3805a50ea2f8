"""Classification of audio. The network labels frames, and a clip's logits are pooled from those."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s import ops
from s2s.audio.augment import augmented, draw_speed, stretched
from s2s.audio.features import Features
from s2s.errors import S2SError, unknown_name
from s2s.models import FAMILIES
from s2s.models.speech.acoustic import Acoustic
from s2s.ops import Packed
from s2s.schema import AUDIO, DURATION, schema_of
from s2s.store.artifact import Artifact
from s2s.store.model import read_config
from s2s.tasks.asr.decodable import DecodableAudio
from s2s.tasks.asr.options import AudioOptions
from s2s.tasks.classify.labelling import label_loss, relabelled
from s2s.tasks.classify.levels import levelled
from s2s.tasks.classify.scenes import UNSURE, Part, Scenes
from s2s.tasks.classify.spotting import Detector, Labeller, SpottingOptions, pooled, weighted
from s2s.tasks.classify.windows import Windows
from s2s.tasks.hearing import HearingTask
from s2s.text.labels import LabelMap
from s2s.text.tokenizer import Tokenizer, list_characters
from s2s.training.config import TrainConfig
from s2s.training.task import INPUTS, Census, Output, Sizes

log = logging.getLogger(__name__)

LONGEST_KEYWORD = 3.0
"""In seconds. Where the usual clip is longer, training makes no scenes, and nothing is detected."""
CONTEXT = 1.0
"""How many seconds longer than the usual clip a window or a scene is."""
SCENE_SHARE = 0.5
"""Of the clips in an update, this share bring a scene with them."""
FRAME_WEIGHT = 0.1
"""Of the loss of 40 ms, beside that of a clip."""

_IDS = "label_ids"


@dataclass
class Classification(HearingTask, DecodableAudio):
    network: Acoustic
    usual_seconds: float = field(default=0.0, kw_only=True)
    """Nine in ten of the clips that it was trained on are no longer."""

    name = "classify"
    Options = SpottingOptions
    schema = schema_of("classify")
    columns: ClassVar[tuple[str, ...]] = (AUDIO, DURATION, _IDS)

    @staticmethod
    def default_preset(train_rows: int) -> str:
        return "conformer-tiny" if train_rows < 200_000 else "conformer-small"

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        """A band's mean over one word is much of what tells it apart, so the mean stays."""
        return cls(**cls.new_parts(dataset, preset, {"normalize": "none", **shape}))

    @classmethod
    def load(cls, model: Artifact) -> Self:
        """A recogniser is loaded for its encoder, and has no labels until `adapt_to`."""
        if model.manifest.task != "asr":
            parts, config = cls.read_parts(model)
            return cls(**parts, usual_seconds=config["usual_seconds"])
        family = read_config(model).get("family", "")
        if not issubclass(FAMILIES.get(family, Acoustic), Acoustic):
            raise S2SError(f"{model}: a classifier cannot start from {family}; use a CTC model")
        parts = cls.read_parts(model, "asr")[0]
        network = parts["network"]
        if network.speller:
            network.speller = None
            network.config = network.config.model_copy(update={"decoder_layers": 0})
        return cls(parts["family"], network, parts["tokenizer"])

    def own_config(self) -> dict[str, Any]:
        return super().own_config() | {"usual_seconds": self.usual_seconds}

    def check_tokenizer(self, dataset: Artifact) -> None:
        """Labels are compared by name, so any dataset will do."""
        if isinstance(own := self.tokenizer, LabelMap) and "tokenizer" in dataset.manifest.details:
            known = set(own.names)
            if new := [name for name in _labels_of(dataset).names if name not in known]:
                log.warning("%s: has labels new to the model: %s", dataset, list_characters(new))

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        super().adapt_to(dataset, train, config)
        usual = np.quantile(train[DURATION].to_numpy(), 0.9)
        self.usual_seconds = min(round(float(usual), 2), self.longest_seconds or math.inf)
        network, labels = self.network, _labels_of(dataset)
        if labels.digest != self.tokenizer.digest:
            old, own = network.output, self.tokenizer
            known = [*own.names, None] if isinstance(own, LabelMap) else []
            output = nn.Linear(old.in_features, labels.vocab_size)
            network.output = relabelled(output, [*labels.names, None], old, known)
            network.vocab_size, self.tokenizer = labels.vocab_size, labels

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        """A token is a clip. Its cost allows for the silence and the scene that training adds."""
        audio = super().sizes(rows)
        return Sizes(np.ones_like(audio.tokens), 3 * audio.cost, audio.longest)

    def batch_in_words(self, tokens: int) -> str:
        return f"{tokens:,} clips"

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        # 32 for two thousand clips, and 128 for a hundred thousand.
        clips = 2 ** min(max(round(5 + 0.35 * math.log2(train.rows / 2000)), 4), 9)
        fitted = super().defaults(train, fine_tuning, imported) | {"batch_tokens": clips}
        if imported:
            return fitted
        fitted |= {"dropout": 0.1, "dropout_epochs": 0 if fine_tuning else 5}
        fitted |= {"speed": 0.1, "stretch": 0.2, "noise": 0.3}
        return fitted | {"frequency_masks": 2, "frequency_mask": 0.15, "time_masks": 1.0}

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        frames = self.network.encoded_lengths(self.frame_counts(rows))
        return frames < 1, "are shorter than one of the model's frames"

    @property
    def features(self) -> Features:
        return levelled(self.network.config)

    def inputs(
        self, rows: pa.RecordBatch, config: TrainConfig, draws: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        """A row's clip, then any scene. Each frame ends with its target, and 1 if in the scene."""
        scenes, labels, found = self._scenes, rows[_IDS].flatten().to_pylist(), []
        clips = [
            scenes.clip(self._clips.energies(audio.as_buffer(), draw_speed(config, r)).numpy(), id_)
            for audio, id_, r in zip(rows[AUDIO], labels, draws, strict=True)
        ]

        def marked(part: Part, place: int, random: np.random.Generator) -> np.ndarray:
            frames = augmented(config, self.features, torch.from_numpy(part.energies), random)
            targets = stretched(part.targets, len(frames))
            return np.column_stack([frames, targets, np.full(len(frames), place)])

        for clip, random in zip(clips, draws, strict=True):
            parts = [scenes.alone(clip, random)]
            if self.usual_seconds <= LONGEST_KEYWORD and random.random() < SCENE_SHARE:
                parts.append(scenes.scene(clips, self.usual_seconds + CONTEXT, random))
            tables = [marked(part, place, random) for place, part in enumerate(parts)]
            found.append(np.concatenate(tables, dtype=np.float32))
        return found

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        network, labels = self.network, self.packed(rows[_IDS]).values
        network.dropout = dropout
        if INPUTS not in rows.schema.names:
            return label_loss(_pool(self._logits(self.frames(rows))), labels, smoothing)
        parts = _parts(rows[INPUTS], network.config.frame_size)
        logits = self._logits(
            self.joined([torch.from_numpy(part[:, :-2].copy()) for part in parts])
        )
        loss, plain = label_loss(_pool(logits)[: len(rows)], labels, smoothing)
        targets = []
        for part, count in zip(parts, logits.lengths.tolist(), strict=True):
            middles = np.arange(count) * network.stride + network.stride // 2
            targets.append(part[:, -2].take(middles, mode="clip"))
        wanted = torch.from_numpy(np.concatenate(targets)).long().to(labels.device)
        of_frames = F.cross_entropy(logits.values, wanted, ignore_index=UNSURE, reduction="sum")
        seconds = network.frame_seconds / max(self.usual_seconds, 1)
        return loss + of_frames * (FRAME_WEIGHT * seconds / 0.04), plain

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        return self.decoder({}, {}).decode(rows, range(len(rows[AUDIO])))

    @property
    def sample_rate(self) -> int:
        return self.network.config.sample_rate

    def settle(self, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> AudioOptions:
        """Occurrences always come with their times."""
        return super().settle(
            defaults, {**choices, "times": True} if choices.get("detect") else choices
        )

    def recognizer(self, options: SpottingOptions) -> Labeller | Detector:
        labels, seconds = self.tokenizer, self.usual_seconds + CONTEXT
        assert isinstance(labels, LabelMap)
        windows = Windows(self._window_logits, seconds, self.network.frame_seconds)
        if not options.detect:
            return Labeller(windows, labels, options)
        if self.usual_seconds > LONGEST_KEYWORD:
            raise S2SError(
                f"--detect needs a model trained on clips of up to {LONGEST_KEYWORD:g} s, and this "
                f"one's were about {self.usual_seconds:g} s; leave it out to label whole recordings"
            )
        for name in options.detect:
            if name not in labels.names:
                raise unknown_name("label", name, labels.names)
        return Detector(windows, labels, options)

    @torch.no_grad()
    def _window_logits(self, windows: Sequence[Tensor]) -> Sequence[Tensor]:
        logits = self._logits(self.joined(list(map(self.features, windows))))
        return logits.split(logits.values.float().cpu())

    def _logits(self, frames: Packed) -> Packed:
        encoded = self.network.encode(frames)
        return Packed(ops.active().project(encoded.values, self.network.output), encoded.offsets)

    @cached_property
    def _scenes(self) -> Scenes:
        return Scenes(self.features, self.tokenizer.vocab_size - 1)


def _labels_of(dataset: Artifact) -> LabelMap:
    if not isinstance(labels := Tokenizer.load(dataset.path), LabelMap):
        raise S2SError(f"{dataset}: has no label map; run `s2s tokenize` on it without --like")
    return labels


def _parts(inputs: pa.Array, frame_size: int) -> list[np.ndarray]:
    """Every row's clip, and then the scenes."""
    tables = [row.values.to_numpy().reshape(-1, frame_size + 2) for row in inputs]
    pairs = [np.split(table, [np.searchsorted(table[:, -1], 1)]) for table in tables]
    return [part for parts in zip(*pairs, strict=True) for part in parts if len(part)]


def _pool(logits: Packed) -> Tensor:
    """[clips, labels] from [frames, label ids], of which the last is for "any other"."""
    frames = weighted(logits.values)
    clips = torch.arange(len(logits)).repeat_interleave(logits.lengths).to(frames.device)
    sums = frames.new_zeros(len(logits), frames.shape[1]).index_add(0, clips, frames)
    return pooled(sums)[:, :-1]
