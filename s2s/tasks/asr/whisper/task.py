"""Whisper as a task: its network with its control tokens, and its loss."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s import ops
from s2s.audio.settings import WHISPER_SECONDS
from s2s.errors import S2SError
from s2s.models.speech.whisper import Whisper
from s2s.ops import Packed
from s2s.schema import AUDIO, DURATION, schema_of
from s2s.store.artifact import Artifact
from s2s.tasks.asr.decodable import DecodableAudio
from s2s.tasks.asr.options import AudioOptions
from s2s.tasks.asr.whisper.controls import Controls, WhisperOptions
from s2s.tasks.asr.whisper.recognizer import WhisperRecognizer
from s2s.tasks.asr.whisper.rules import OutputLayer
from s2s.tasks.hearing import HearingTask
from s2s.training.config import TrainConfig
from s2s.training.task import Census, Output

LANGUAGE_COLUMNS = ("language", "locale")
"""The second is Common Voice's. With neither, each clip's language is detected."""


@dataclass
class WhisperTask(HearingTask, DecodableAudio):
    network: Whisper
    controls: Controls
    _layer: OutputLayer | None = field(default=None, init=False)

    name = "asr"
    Options = WhisperOptions
    schema = schema_of("asr")
    columns: ClassVar[tuple[str, ...]] = (AUDIO, DURATION, "text_ids")

    @classmethod
    def load(cls, model: Artifact) -> Self:
        parts, config = cls.read_parts(model)
        return cls(**parts, controls=Controls.parse(config.get("controls", {}), "controls."))

    def own_config(self) -> dict[str, Any]:
        return super().own_config() | {"controls": self.controls.model_dump()}

    @property
    def sample_rate(self) -> int:
        return self.network.config.sample_rate

    @cached_property
    def spellings(self) -> list[bytes]:
        return self.tokenizer.spellings()

    def output_layer(self) -> OutputLayer:
        """The same one until the weights move, as the operations pack each tensor once."""
        weight, end = (self.network.output or self.network.embedding).weight, self.tokenizer.eos_id
        if not self._layer or self._layer.text.data_ptr() != weight.data_ptr():
            banned = torch.tensor([i for i in self.tokenizer.never_output if i < end]).long()
            self._layer = OutputLayer(weight.detach()[:end], weight.detach()[end:], banned)
        return self._layer

    def settle(self, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> AudioOptions:
        own = self.controls.model_dump(include={"language", "translate"})
        return super().settle({**defaults, **own}, choices)

    def recognizer(self, options: WhisperOptions) -> WhisperRecognizer:
        return WhisperRecognizer(self, options)

    def defaults(self, train: Census, fine_tuning: bool, imported: bool) -> dict[str, Any]:
        """It was trained with no dropout."""
        return super().defaults(train, fine_tuning, imported) | {"dropout": 0.0}

    def unfit(self, rows: pa.RecordBatch) -> tuple[np.ndarray, str]:
        most = self.network.config.max_positions - 3 * bool(self.controls.languages) - 1
        long_text = rows["text_ids"].value_lengths().to_numpy() > most
        long_audio = rows[DURATION].to_numpy() > WHISPER_SECONDS
        return long_audio | long_text, f"last over {WHISPER_SECONDS} s or have over {most} tokens"

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        super().adapt_to(dataset, train, config)
        if config.stretch or self.longest_seconds > WHISPER_SECONDS * (1 - config.speed):
            raise S2SError(
                f"Whisper takes exactly {WHISPER_SECONDS} s of frames, which stretch or speed "
                "would change; leave those settings out"
            )
        changes = {"timestamps": "never"}
        if column := _language_column(train):
            vars(self)["columns"] = (*type(self).columns, column)
            names = train[column].unique().to_pylist()
            try:
                codes = {self.controls.code(str(name or "")) for name in names}
            except S2SError as error:
                raise S2SError(f"{dataset}: in its {column} column, {error}") from None
            if codes - {"", self.controls.language}:
                changes["language"] = ""
        self.controls = self.controls.model_copy(update=changes)

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        network, controls = self.network, self.controls
        network.dropout = dropout
        encoded, outputs = network.listen(self.frames(rows)), []
        for code, ids in zip(
            self._languages(rows, encoded), rows["text_ids"].to_pylist(), strict=True
        ):
            # A text whose first piece is a lone space could never be written.
            lone_space = len(ids) > 1 and ids[0] in controls.never_first
            outputs.append(controls.opening(code, controls.translate, False) + ids[lone_space:])
        targets = Packed.of(outputs).to(encoded.values.device)
        return network(encoded, targets.shifted(self.start_id), targets.values, smoothing)

    def greedy(self, rows: dict[str, list[Any]]) -> Iterator[Output]:
        return self.decoder({}, {"beam": 1}).decode(rows, range(len(rows[AUDIO])))

    @torch.no_grad()
    def _languages(self, rows: pa.RecordBatch, encoded: Packed) -> list[str]:
        """All are detected, even those that are known, so that every process does the same work."""
        network, controls, device = self.network, self.controls, encoded.values.device
        if not controls.languages:
            return ["en"] * len(rows)
        # The tuned operations would pack every weight for this one use.
        with ops.using(ops.Operations(torch.float32)):
            first = network.predict(encoded, Packed.of([[self.start_id]] * len(rows)).to(device))
        logits = first.features @ first.weight[list(controls.languages.values())].T
        named = rows[column].to_pylist() if (column := _language_column(rows)) else [""] * len(rows)
        return [
            controls.code(name or controls.language) or list(controls.languages)[best]
            for name, best in zip(named, logits.argmax(1).tolist(), strict=True)
        ]


def _language_column(rows: pa.Table | pa.RecordBatch) -> str | None:
    return next((name for name in LANGUAGE_COLUMNS if name in rows.schema.names), None)
