"""The whole attention RNN. Decoding is the training pass, over one step."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s import ops
from s2s.models.rnn.attention import Memory
from s2s.models.rnn.cells import Cell
from s2s.models.rnn.config import PRESETS, RnnConfig
from s2s.models.rnn.steps import Steps, Stepwise
from s2s.models.seq2seq import Prediction, Seq2Seq, new_embedding
from s2s.ops import Packed
from s2s.ops.recurrence import State, first_rows

Watch = Callable[[Tensor], object]
"""Is shown each step's [rows, longest source] attention weights."""


class Encoder(nn.Module):
    def __init__(self, config: RnnConfig) -> None:
        super().__init__()
        cell, width = partial(Cell, config.cell), config.width
        self.forwards, self.backwards = cell(width), cell(width)
        self.merge = nn.Linear(2 * width, width)
        self.upper: Any = nn.ModuleList(cell(width) for _ in range(config.encoder_layers - 1))
        self.norm = nn.LayerNorm(width)

    def forward(self, embedded: Tensor, sources: Packed, dropout: float) -> Tensor:
        def read(cell: Cell, x: Tensor, steps: Steps) -> Tensor:
            state = cell.first_state(x.new_zeros(len(sources), x.shape[1]))
            return steps.restore(cell(steps.arrange(x), steps.sizes, state)[0])

        onwards, back = Steps.of(sources), Steps.of(sources, backwards=True)
        both = [read(self.forwards, embedded, onwards), read(self.backwards, embedded, back)]
        x = ops.active().project(torch.cat(both, dim=1), self.merge, dropout=dropout)
        for cell in self.upper:
            x = x + ops.active().dropout(read(cell, x, onwards), dropout)
        return self.norm(x)


class Decoder(nn.Module):
    """Its states are the last context, and then each layer's own."""

    def __init__(self, config: RnnConfig) -> None:
        super().__init__()
        self.config = config
        cell, width, inner = partial(Cell, config.cell), config.width, config.attention_width
        self.bridge = nn.Linear(width, width)
        self.keys, self.queries = nn.Linear(width, inner), nn.Linear(width, inner, bias=False)
        self.scorer = nn.Parameter(nn.init.normal_(torch.empty(inner), std=inner**-0.5))
        self.bottom = cell(width, reads_context=True)
        self.upper: Any = nn.ModuleList(cell(width, True) for _ in range(config.decoder_layers - 1))
        self.readout = nn.Linear(3 * width, width)
        self.norm = nn.LayerNorm(width)

    def begin(self, encoded: Tensor, sources: Packed) -> tuple[Memory, list[State]]:
        """What it takes to write an output for each source."""
        project, device = ops.active().project, encoded.device
        starts, lengths = sources.offsets[:-1].to(device), sources.lengths.to(device)
        summary = project(encoded[starts], self.bridge).tanh()
        zeros = torch.zeros_like(summary)
        states = [(zeros,), self.bottom.first_state(summary)]
        states += [cell.first_state(zeros) for cell in self.upper]
        return Memory(project(encoded, self.keys), encoded, starts, lengths), states

    def forward(
        self,
        embedded: Tensor,
        sizes: Sequence[int],
        memory: Memory,
        states: list[State],
        dropout: float = 0.0,
        watch: Watch | None = None,
    ) -> tuple[Tensor, list[State]]:
        """The output layer's inputs, in the order of `Steps`, and the last step's states."""
        x, contexts, after = self._attend(embedded, sizes, memory, states, watch)
        x = ops.active().dropout(x, dropout)
        for cell, state in zip(self.upper, states[2:], strict=True):
            outputs, state = cell(x, sizes, state, contexts)
            x = x + ops.active().dropout(outputs, dropout)
            after.append(state)
        mixed = ops.active().project(torch.cat([x, contexts, embedded], dim=1), self.readout)
        return self.norm(ops.active().dropout(mixed.tanh(), dropout)), after

    def _attend(
        self,
        embedded: Tensor,
        sizes: Sequence[int],
        memory: Memory,
        states: list[State],
        watch: Watch | None,
    ) -> tuple[Tensor, Tensor, list[State]]:
        """The bottom layer, whose state chooses a context, which feeds its next state."""
        cell, early = self.bottom, self.config.query == "previous"
        of_input = Stepwise(cell.context, sizes, ops.active().project(embedded, cell.input))
        of_hidden, queries = Stepwise(cell.hidden, sizes), Stepwise(self.queries, sizes)

        def attend(output: Tensor) -> Tensor:
            context, weights = memory.select(slice(len(output))).attend(
                queries(output), self.scorer
            )
            if watch:
                watch(weights)
            return context

        (context,), state, outputs, contexts = states[0], states[1], [], []
        for size in sizes:
            state = first_rows(state, size)
            context = attend(state[0]) if early else context[:size]
            state = cell.advance(state, of_input(context), of_hidden(state[0]))
            context = context if early else attend(state[0])
            outputs.append(state[0])
            contexts.append(context)
        return torch.cat(outputs), torch.cat(contexts), [(context,), state]


class AttentionRnn(Seq2Seq):
    Config = RnnConfig
    presets: ClassVar = PRESETS
    config: RnnConfig

    def __init__(self, config: RnnConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.embedding = new_embedding(vocab_size, config.width)
        self.encoder, self.decoder = Encoder(config), Decoder(config)

    def predict(self, sources: Packed, previous: Packed) -> Prediction:
        steps = Steps.of(previous)
        return Prediction(
            steps.restore(self._read(sources, previous, steps)), self.embedding.weight
        )

    def align(self, sources: Packed, outputs: Packed) -> list[Tensor]:
        """The attention with which each token is written."""
        steps, longest, found = Steps.of(outputs), int(sources.lengths.max()), []

        def watch(weights: Tensor) -> None:
            found.append(F.pad(weights, (0, longest - weights.shape[1])))

        self._read(sources, outputs, steps, watch)
        each = zip(outputs.split(steps.restore(torch.cat(found))), sources.lengths, strict=True)
        return [weights[:-1, :length] for weights, length in each]

    def start(self) -> "RnnState":
        return RnnState(self)

    def embed(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(tokens) * math.sqrt(self.config.width)
        return ops.active().dropout(embedded, self.dropout_now)

    def encode(self, sources: Packed) -> tuple[Memory, list[State]]:
        encoded = self.encoder(self.embed(sources.values), sources, self.dropout_now)
        return self.decoder.begin(encoded, sources)

    def _read(
        self, sources: Packed, previous: Packed, steps: Steps, watch: Watch | None = None
    ) -> Tensor:
        memory, states = _select(*self.encode(sources), steps.sequences)
        embedded = self.embed(steps.arrange(previous.values))
        return self.decoder(embedded, steps.sizes, memory, states, self.dropout_now, watch)[0]


class RnnState:
    """The `DecoderState` of an attention RNN: the encoded sources, and each row's states."""

    def __init__(self, model: AttentionRnn) -> None:
        self._model, self._device = model, model.embedding.weight.device
        self._memory: Memory | None = None
        self._states: list[State] = []

    def admit(self, sources: Packed) -> None:
        memory, states = self._model.encode(sources.to(self._device))
        if self._memory:
            memory = self._memory.followed_by(memory)
            states = [
                tuple(torch.cat(parts) for parts in zip(old, new, strict=True))
                for old, new in zip(self._states, states, strict=True)
            ]
        self._memory, self._states = memory, states

    def step(self, tokens: Tensor) -> Prediction:
        model = self._model
        embedded = model.embed(tokens.to(self._device))
        features, self._states = model.decoder(embedded, [len(tokens)], self._memory, self._states)
        return Prediction(features, model.embedding.weight)

    def select(self, rows: Tensor) -> None:
        if self._memory:
            self._memory, self._states = _select(self._memory, self._states, rows.to(self._device))


def _select(memory: Memory, states: list[State], rows: Tensor) -> tuple[Memory, list[State]]:
    chosen = [tuple(part.index_select(0, rows) for part in state) for state in states]
    return memory.select(rows), chosen
