"""A neural language model: a network with its tokenizer, its batches of ids and their loss."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pyarrow as pa
from torch import Tensor

from s2s.errors import S2SError
from s2s.models import PRESETS
from s2s.models.transformer.config import PRESETS as TRANSFORMERS
from s2s.schema import schema_of
from s2s.store.artifact import Artifact
from s2s.tasks.network import NetworkTask
from s2s.training.config import TrainConfig
from s2s.training.task import Sizes

# Gradients fade within a few dozen steps, and a carried state reaches further back at no cost.
RECURRENT_WINDOW = 32
ATTENTION_WINDOW = 256


@dataclass
class LanguageModel(NetworkTask):
    """Every line ends in the end token, which is also what the first line is read after."""

    window: int = 0
    """How many tokens of running text it was trained on at a time, or 0 for lines apart."""

    name = "lm"
    schema = schema_of("lm")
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
        parts, config = cls.read_parts(model)
        return cls(**parts, window=config["window"])

    def own_config(self) -> dict[str, Any]:
        return {"window": self.window}

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        self.window = config.window

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        lengths = rows["text_ids"].value_lengths().to_numpy()
        return Sizes(lengths, lengths, lengths)

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        lines = self.packed(rows["text_ids"])
        self.network.dropout = dropout
        previous, state = lines.shifted(self.tokenizer.eos_id), self.network.first_state(len(lines))
        return self.network.read_on(previous, state)[0].loss(lines.values, smoothing)

    def loss_onwards(
        self, rows: pa.RecordBatch, state: Tensor, smoothing: float, dropout: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        windows = self.packed(rows["text_ids"])
        self.network.dropout = dropout
        prediction, state = self.network.read_on(windows.without_last(), state)
        return *prediction.loss(windows.without_first().values, smoothing), state
