"""Tacotron 2 (Shen et al. 2018): two LSTMs, with attention that knows where it has been.

Layer norm stands in for batch norm, so that no clip's result depends on another, and dropout for
zoneout. Only the first LSTM steers attention, so in training the second takes all steps at once.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from s2s import ops
from s2s.models.rnn.cells import Cell
from s2s.models.rnn.steps import Steps, Stepwise
from s2s.models.voice.autoregressive import Autoregressive, AutoregressiveConfig
from s2s.ops import Packed
from s2s.ops.recurrence import ADVANCE, State


class TacotronConfig(AutoregressiveConfig):
    hidden: int = Field(ge=1)
    """The size of each of the decoder's LSTMs."""
    attention: int = Field(ge=1)
    """The size of the layer that scores each token."""
    location_reach: int = Field(15, ge=0)
    """A token's score sees the attention that was paid this many tokens to either side."""


class Tacotron(Autoregressive):
    Config = TacotronConfig
    presets: ClassVar = {
        "tacotron-tiny": {"width": 96, "convolutions": 2, "prenet": 64, "hidden": 160}
        | {"attention": 48, "location_reach": 5, "postnet": 48, "postnet_layers": 2}
        | {"reduction": 4},
        "tacotron2": {"width": 512, "prenet": 256, "hidden": 1024, "attention": 128}
        | {"postnet": 512, "reduction": 1},
    }
    config: TacotronConfig

    def __init__(self, config: TacotronConfig, vocab_size: int) -> None:
        width, hidden = config.width, config.hidden
        super().__init__(config, vocab_size, hidden + width)
        self.encoder: Any = nn.ModuleList(Cell("lstm", width // 2, inputs=width) for _ in range(2))
        # The gates of the first LSTM, from the pre-net and from its last output and context.
        self.input = nn.Linear(config.prenet, 4 * hidden)
        self.feedback = nn.Linear(hidden + width, 4 * hidden, bias=False)
        self.query = nn.Linear(hidden, config.attention, bias=False)
        self.keys = nn.Linear(width, config.attention)
        # The paper's filters and the projection of them, which together are one linear map.
        self.location = nn.Linear(2 * (2 * config.location_reach + 1), config.attention, bias=False)
        self.scorer = nn.Parameter(torch.empty(config.attention))
        nn.init.normal_(self.scorer, std=2 * config.attention**-0.5)
        self.decoder = Cell("lstm", hidden, inputs=hidden + width)

    def encode(self, tokens: Packed) -> Tensor:
        ways = [Steps.of(tokens, backwards) for backwards in (False, True)]
        return torch.cat(
            [
                steps.restore(_through(cell, steps.arrange(tokens.values), steps.sizes)[0])
                for cell, steps in zip(self.encoder, ways, strict=True)
            ],
            dim=1,
        )

    def follow(self, memory: Packed, inputs: Packed) -> tuple[Tensor, list[Tensor]]:
        steps, state = Steps.of(inputs), self.start(memory)
        gates = ops.active().project(steps.arrange(inputs.values), self.input)
        feedback = Stepwise(self.feedback, steps.sizes, gates)
        state.select(steps.sequences)
        attended, weights = [], []
        for size in steps.sizes:
            if size < len(state.attended):
                state.select(slice(size))
            state.attend(feedback)
            attended.append(state.attended)
            weights.append(state.weights)
        features = steps.restore(state.decode(torch.cat(attended), steps.sizes, None))
        padded = inputs.split(steps.restore(torch.cat(weights)))
        return features, [w[:, :n] for w, n in zip(padded, memory.lengths.tolist(), strict=True)]

    def start(self, memory: Packed) -> "TacotronState":
        return TacotronState(self, memory)

    def stacked_weights(self) -> dict[Tensor, int]:
        stacked: dict[Tensor, int] = {self.input.weight: 4, self.feedback.weight: 4}
        for cell in (*self.encoder, self.decoder):
            stacked |= cell.gate_weights()
        return stacked


class TacotronState:
    """Its texts are padded, as a row of weights must be for the location filters."""

    def __init__(self, model: Tacotron, memory: Packed) -> None:
        self._model, self._hidden = model, model.config.hidden

        def padded(rows: Tensor, value: float = 0.0) -> Tensor:
            return pad_sequence(list(memory.split(rows)), batch_first=True, padding_value=value)

        values, zeros = memory.values, memory.values.new_zeros
        self._values, self._keys = padded(values), padded(ops.active().project(values, model.keys))
        self._padding = padded(zeros(len(values)), -math.inf)
        self._cell = zeros(len(memory), self._hidden)
        self._second: State = ()
        self.attended = zeros(len(memory), self._hidden + values.shape[1])
        """The first LSTM's output, and the context."""
        self.weights = self._total = torch.zeros_like(self._padding)

    def attend(self, gates_of: Callable[[Tensor], Tensor]) -> None:
        """A step of the first LSTM, and of location-sensitive attention (Chorowski 2015)."""
        model, reach, gates = (
            self._model,
            self._model.config.location_reach,
            gates_of(self.attended),
        )
        output, self._cell = ADVANCE["lstm"]((self._cell, self._cell), gates, gates.new_zeros(()))
        past = F.pad(torch.stack([self.weights, self._total], dim=2), (0, 0, reach, reach))
        location = F.linear(past.unfold(1, 2 * reach + 1, 1).flatten(2), model.location.weight)
        query = F.linear(output, model.query.weight)
        scores = (location + self._keys).add_(query[:, None]).tanh_() @ model.scorer
        self.weights = (scores + self._padding).softmax(1)
        self._total = self._total + self.weights
        self.attended = torch.cat([output, (self.weights[:, None] @ self._values)[:, 0]], dim=1)

    def decode(self, attended: Tensor, sizes: list[int], state: State | None) -> Tensor:
        """The second LSTM's output and the context, for steps of so many rows."""
        dropout, rate = ops.active().dropout, self._model.dropout_now
        output, self._second = _through(self._model.decoder, dropout(attended, rate), sizes, state)
        return torch.cat([dropout(output, rate), attended[:, self._hidden :]], dim=1)

    def step(self, inputs: Tensor) -> Tensor:
        model, project = self._model, ops.active().project
        self.attend(partial(project, linear=model.feedback, residual=project(inputs, model.input)))
        return self.decode(self.attended, [len(inputs)], self._second)

    def select(self, rows: Tensor | slice) -> None:
        self._values, self._keys = self._values[rows], self._keys[rows]
        self._padding, self._total = self._padding[rows], self._total[rows]
        self.attended, self.weights = self.attended[rows], self.weights[rows]
        self._cell, self._second = self._cell[rows], tuple(part[rows] for part in self._second)


def _through(
    cell: Cell, x: Tensor, sizes: list[int], state: State | None = None
) -> tuple[Tensor, State]:
    return cell(x, sizes, state or cell.first_state(x.new_zeros(sizes[0], cell.hidden.in_features)))
