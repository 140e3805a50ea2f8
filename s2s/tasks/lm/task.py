"""A neural language model: a network with its tokenizer, its batches of ids and their loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pyarrow as pa
from torch import Tensor

from s2s.errors import S2SError
from s2s.models import PRESETS
from s2s.models.seq2seq import Seq2Seq
from s2s.models.transformer.config import PRESETS as TRANSFORMERS
from s2s.ops import Packed
from s2s.search.ngram import is_ngram
from s2s.store.artifact import Artifact
from s2s.tasks.lm.decodable import DecodableLm, Scorer
from s2s.tasks.lm.scoring import NetworkScorer
from s2s.tasks.network import NetworkTask, on_host
from s2s.training.config import TrainConfig
from s2s.training.streams import STREAM
from s2s.training.task import Sizes

# Gradients fade within a few dozen steps, and a carried state reaches further back at no cost.
RECURRENT_WINDOW = 32
ATTENTION_WINDOW = 256
UNTRAINED_REACH = 1024
"""The window of a Transformer that was trained on lines apart, if it has no learnt positions."""


@dataclass
class LanguageModel(NetworkTask, DecodableLm):
    """Every line ends in the end token, which is also what the first line is read after."""

    network: Seq2Seq
    window: int = 0
    imported: bool = False
    """Whether it has not been trained here, and so begins a text as its tokenizer does."""

    name = "lm"
    columns: ClassVar[tuple[str, ...]] = ("text_ids",)

    @staticmethod
    def default_preset(train_rows: int) -> str:
        return "lstm" if train_rows < 1_000_000 else "transformer-base"

    @classmethod
    def create(cls, dataset: Artifact, preset: str, shape: Mapping[str, Any]) -> Self:
        """An untrained model. A Transformer has all its preset's layers in the decoder."""
        if depths := TRANSFORMERS.get(preset):
            layers = depths["encoder_layers"] + depths["decoder_layers"]
            shape = {"encoder_layers": 0, "decoder_layers": layers, **shape}
        parts = cls.new_parts(dataset, preset, shape)
        if parts["network"].reads_source:
            cause = "with an encoder" if PRESETS[preset] == "transformer" else "that translates"
            raise S2SError(f"{preset} is a model {cause}; for a language model, try lstm")
        window = RECURRENT_WINDOW if parts["network"].state_size else ATTENTION_WINDOW
        return cls(**parts, window=window)

    @classmethod
    def load(cls, model: Artifact) -> Self:
        if is_ngram(model):
            raise S2SError(
                f"{model}: an n-gram model cannot be trained further; "
                "run `s2s train --model ngram` on all of the text"
            )
        parts, config = cls.read_parts(model)
        return cls(**parts, window=config["window"], imported=config.get("imported", False))

    def own_config(self) -> dict[str, Any]:
        return {"window": self.window}

    @property
    def searchable(self) -> Seq2Seq:
        return self.network

    @property
    def start_id(self) -> int:
        return self.tokenizer.bos_id if self.imported else self.tokenizer.eos_id

    @property
    def reach(self) -> int | None:
        if self.network.state_size:
            return None
        limits = (self.window, self.network.longest_output(1))
        return min(filter(None, limits), default=UNTRAINED_REACH)

    def prompts(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer.encode_source(texts) if self.imported else super().prompts(texts)

    def around_input(self) -> tuple[list[int], list[int]]:
        return super().around_input() if self.imported else (self.prompts([""])[0], [])

    def scorer(self, running: bool) -> Scorer:
        return NetworkScorer(self.network, self.reach, running)

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        self.window = config.window

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        lengths = rows["text_ids"].value_lengths().to_numpy()
        return Sizes(lengths, lengths, lengths)

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        return self.loss_of(self.on_device(self.sequences(rows)), smoothing, dropout)

    def sequences(self, rows: pa.RecordBatch) -> list[Packed]:
        """What is read and what is predicted, of lines or of windows of running text."""
        text = on_host(rows["text_ids"])
        if STREAM in rows.schema.names:
            return [text.without_last(), text.without_first()]
        return [text.shifted(self.tokenizer.eos_id), text]

    def loss_of(
        self, sequences: Sequence[Packed], smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor]:
        state = self.network.first_state(len(sequences[0]))
        return self._loss_after(state, sequences, smoothing, dropout)[:2]

    def loss_onwards(
        self, rows: pa.RecordBatch, state: Tensor, smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        return self._loss_after(state, self.on_device(self.sequences(rows)), smoothing, dropout)

    def _loss_after(
        self, state: Tensor, sequences: Sequence[Packed], smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        (previous, targets), self.network.dropout = sequences, dropout
        prediction, state = self.network.read_on(previous, state)
        return *prediction.loss(targets.values, smoothing, self.network.candidates), state
