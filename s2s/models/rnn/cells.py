"""A recurrent layer of any kind."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.models.seq2seq import Block
from s2s.ops.recurrence import ADVANCE, CellKind, State

# Each gate's first bias. An LSTM's forget gate starts open (Gers et al. 2000).
_GATE_BIASES = {"rnn": (0.0,), "gru": (0.0, 0.0, 0.0), "lstm": (0.0, 1.0, 0.0, 0.0)}


class Cell(Block):
    def __init__(
        self, kind: CellKind, width: int, reads_context: bool = False, inputs: int | None = None
    ) -> None:
        super().__init__()
        self.kind, self.advance = kind, ADVANCE[kind]
        self.parts = 2 if kind == "lstm" else 1
        """How many matrices its state has."""
        gates = len(_GATE_BIASES[kind]) * width
        self.input = nn.Linear(inputs or width, gates)
        self.hidden = nn.Linear(width, gates, bias=False)
        if reads_context:
            self.context = nn.Linear(width, gates, bias=False)
        for part, bias in zip(self.input.bias.data.split(width), _GATE_BIASES[kind], strict=True):
            nn.init.constant_(part, bias)

    def first_state(self, output: Tensor) -> State:
        return output, *(torch.zeros_like(output) for _ in range(self.parts - 1))

    def compute(
        self,
        x: Tensor,
        sizes: Sequence[int],
        state: State,
        context: Tensor | None = None,
        weight_dropout: float = 0.0,
    ) -> tuple[Tensor, State]:
        """The outputs for x, which is in the order of `Steps`, and each sequence's last state."""
        operations = ops.active()
        gates = operations.project(x, self.input)
        if context is not None:
            gates = operations.project(context, self.context, residual=gates)
        weight = self.hidden.weight
        weight = operations.dropout(weight, weight_dropout) if weight_dropout else weight
        return operations.recur(self.kind, gates, weight, sizes, state)
