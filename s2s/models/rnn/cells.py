"""A recurrent layer of any kind."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.models.network import Block
from s2s.models.rnn.steps import Steps
from s2s.ops.recurrence import ADVANCE, CellKind, State

# Each gate's first bias. An LSTM's forget gate starts open (Gers et al. 2000).
_GATE_BIASES = {"rnn": (0.0,), "gru": (0.0, 0.0, 0.0), "lstm": (0.0, 1.0, 0.0, 0.0)}


class Cell(Block):
    def __init__(
        self,
        kind: CellKind,
        width: int,
        reads_context: bool = False,
        inputs: int | None = None,
        projection: int = 0,
    ) -> None:
        super().__init__()
        self.kind, self.width, self.advance = kind, width, ADVANCE[kind]
        self.parts = 2 if kind == "lstm" else 1
        """How many matrices its state has."""
        gates = len(_GATE_BIASES[kind]) * width
        self.input = nn.Linear(inputs or width, gates)
        self.hidden = nn.Linear(projection or width, gates, bias=False)
        self.projection = nn.Linear(width, projection, bias=False) if projection else None
        self._through: tuple[object, Tensor] | None = None
        if reads_context:
            self.context = nn.Linear(width, gates, bias=False)
        for part, bias in zip(self.input.bias.data.split(width), _GATE_BIASES[kind], strict=True):
            nn.init.constant_(part, bias)

    def gate_weights(self) -> dict[Tensor, int]:
        """Each gate is a matrix, which learns faster and shares out evenly among processes."""
        return dict.fromkeys([self.input.weight, self.hidden.weight], len(_GATE_BIASES[self.kind]))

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
        weight = (
            self._through_projection(self.projection) if self.projection else self.hidden.weight
        )
        weight = operations.dropout(weight, weight_dropout) if weight_dropout else weight
        outputs, state = operations.recur(self.kind, gates, weight, sizes, state)
        return operations.project(outputs, self.projection) if self.projection else outputs, state

    def _through_projection(self, projection: nn.Linear) -> Tensor:
        """One matrix for the way back. Decoding keeps it for as long as the operations do."""
        if torch.is_grad_enabled():
            return self.hidden.weight @ projection.weight
        if not self._through or self._through[0] is not ops.active():
            self._through = ops.active(), self.hidden.weight @ projection.weight
        return self._through[1]


def read_each_way(cells: Sequence[Cell], ways: Sequence[Steps], x: Tensor) -> list[Tensor]:
    """Each cell's outputs for packed rows, which it reads in its own order, starting at zero."""
    zeros = x.new_zeros(len(ways[0].sequences), cells[0].width)
    return [
        steps.restore(cell(steps.arrange(x), steps.sizes, cell.first_state(zeros))[0])
        for cell, steps in zip(cells, ways, strict=True)
    ]
