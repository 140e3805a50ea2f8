"""Recurrent language models, regularised as in Merity et al. 2018."""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.errors import S2SError
from s2s.models.rnn.cells import Cell
from s2s.models.rnn.steps import Steps
from s2s.models.seq2seq import (
    Prediction,
    Seq2Seq,
    continuations,
    new_embedding,
    with_prompt_ends,
)
from s2s.ops import Packed
from s2s.ops.recurrence import CellKind
from s2s.store.settings import Settings

_HIGHEST_DROPOUT = 0.9
_OUTPUT_GAIN = 2.0


class RecurrentLmConfig(Settings):
    cell: CellKind
    """The recurrent unit of every layer."""
    layers: int = Field(ge=1)
    """Those after the first are residual."""
    width: int = Field(ge=1)
    """The size of the embeddings."""
    hidden: int = Field(ge=1)
    """The size of each layer's state."""
    tied_output: bool = True
    """Whether the output layer is the embedding."""
    weight_dropout: float = Field(1.0, ge=0)
    """The rate for the weights between one step and the next, as a multiple of `dropout`."""
    word_dropout: float = Field(0.25, ge=0)
    """The rate for whole input tokens, as a multiple of `dropout`."""


class RecurrentLm(Seq2Seq):
    """A source is a prompt, whose last token stands in for the start token."""

    Config = RecurrentLmConfig
    presets: ClassVar = {
        cell: {"cell": cell, "layers": 1, "width": 256, "hidden": 512}
        for cell in ("lstm", "gru", "rnn")
    }
    config: RecurrentLmConfig
    reads_source = False

    def __init__(self, config: RecurrentLmConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.embedding = new_embedding(vocab_size, config.width)
        sizes = [config.width] + [config.hidden] * (config.layers - 1)
        cells = [Cell(config.cell, config.hidden, inputs=size) for size in sizes]
        self.layers: Any = nn.ModuleList(cells)
        self.readout = nn.Linear(config.hidden, config.width)
        self.output = None if config.tied_output else new_embedding(vocab_size, config.width)
        self.state_size = sum(cell.parts for cell in cells) * config.hidden

    def read_on(self, tokens: Packed, state: Tensor) -> tuple[Prediction, Tensor]:
        config, operations, steps = self.config, ops.active(), Steps.of(tokens)
        rate = self.dropout_now
        of_weights, of_words = (
            min(rate * multiple, _HIGHEST_DROPOUT)
            for multiple in (config.weight_dropout, config.word_dropout)
        )
        scales = state.new_full((len(tokens.values), 1), math.sqrt(config.width))
        x = self.embedding(steps.arrange(tokens.values)) * operations.dropout(scales, of_words)
        x = operations.dropout(x, rate)
        parts = iter(state.index_select(0, steps.sequences).split(config.hidden, dim=1))
        after: list[Tensor] = []
        for number, cell in enumerate(self.layers):
            before = tuple(next(parts) for _ in range(cell.parts))
            outputs, last = cell(x, steps.sizes, before, None, of_weights)
            outputs = operations.dropout(outputs, rate)
            x = x + outputs if number else outputs
            after += last
        # A norm here would scale for dropout's noise, and so be too sure once that is gone.
        features = operations.project(x, self.readout) * _OUTPUT_GAIN
        state = torch.cat(after, dim=1).detach().index_select(0, steps.sequences.argsort())
        return Prediction(steps.restore(features), (self.output or self.embedding).weight), state

    def stacked_weights(self) -> dict[Tensor, int]:
        return {w: count for cell in self.layers for w, count in cell.gate_weights().items()}

    def predict(self, sources: Packed, previous: Packed) -> Prediction:
        whole, wanted = continuations(sources, previous)
        return self.read_on(whole, self.first_state(len(whole)))[0][wanted]

    def align(self, sources: Packed, outputs: Packed) -> list[Tensor]:
        raise S2SError("a model with no encoder gives no alignments")

    def start(self) -> "RecurrentLmState":
        return RecurrentLmState(self)


class RecurrentLmState:
    """The `DecoderState` of a recurrent language model: a vector for each row."""

    def __init__(self, model: RecurrentLm) -> None:
        self._model, self._state = model, model.first_state(0)
        self._prompt_ends: list[Tensor] = []

    def admit(self, sources: Packed) -> None:
        sources, state = sources.to(self._state.device), self._model.first_state(len(sources))
        self._prompt_ends.append(sources.values[sources.offsets[1:] - 1])
        if len((prompts := sources.without_last()).values):
            state = self._model.read_on(prompts, state)[1]
        self._state = torch.cat([self._state, state])

    def step(self, tokens: Tensor) -> Prediction:
        tokens = with_prompt_ends(tokens.to(self._state.device), self._prompt_ends)
        each = Packed(tokens, torch.arange(len(tokens) + 1))
        prediction, self._state = self._model.read_on(each, self._state)
        return prediction

    def select(self, rows: Tensor) -> None:
        self._state = self._state.index_select(0, rows.to(self._state.device))
