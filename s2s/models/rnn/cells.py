"""Recurrent layers. Their gates are in the order of torch's `nn.GRU` and `nn.LSTM`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.models.rnn.steps import Stepwise

State = tuple[Tensor, ...]
"""[rows, width] matrices, of which the first is the layer's output."""


class Cell(nn.Module, ABC):
    gate_biases: ClassVar[tuple[float, ...]]
    """Each gate's first bias."""

    def __init__(self, width: int, reads_context: bool = False) -> None:
        super().__init__()
        gates = len(self.gate_biases) * width
        self.input = nn.Linear(width, gates)
        self.hidden = nn.Linear(width, gates, bias=False)
        if reads_context:
            self.context = nn.Linear(width, gates, bias=False)
        for part, bias in zip(self.input.bias.data.split(width), self.gate_biases, strict=True):
            nn.init.constant_(part, bias)

    @abstractmethod
    def first_state(self, output: Tensor) -> State: ...

    @abstractmethod
    def advance(self, state: State, of_input: Tensor, of_hidden: Tensor) -> State:
        """The next state, given the gates' terms from the input and from the last output."""

    def forward(
        self, x: Tensor, sizes: Sequence[int], state: State, context: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """The outputs for x, which is in the order of `Steps`, and the last step's state."""
        gates = ops.active().project(x, self.input)
        if context is not None:
            gates = ops.active().project(context, self.context, residual=gates)
        hidden, outputs = Stepwise(self.hidden, sizes), []
        for of_input in gates.split(list(sizes)):
            state = first_rows(state, len(of_input))
            state = self.advance(state, of_input, hidden(state[0]))
            outputs.append(state[0])
        return torch.cat(outputs), state


class Gru(Cell):
    """Cho et al. 2014, with the reset gate applied after the product, as in cuDNN."""

    gate_biases = (0.0, 0.0, 0.0)

    def first_state(self, output: Tensor) -> State:
        return (output,)

    def advance(self, state: State, of_input: Tensor, of_hidden: Tensor) -> State:
        parts = 2 * state[0].shape[1]
        (gates, new), (more_gates, more_new) = of_input.split(parts, 1), of_hidden.split(parts, 1)
        reset, update = (gates + more_gates).sigmoid_().chunk(2, dim=1)
        return (new.addcmul(reset, more_new).tanh_().lerp(state[0], update),)


class Lstm(Cell):
    """Hochreiter and Schmidhuber 1997. The forget gate starts open (Gers et al. 2000)."""

    gate_biases = (0.0, 1.0, 0.0, 0.0)

    def first_state(self, output: Tensor) -> State:
        return output, torch.zeros_like(output)

    def advance(self, state: State, of_input: Tensor, of_hidden: Tensor) -> State:
        write, forget, new, read = (of_input + of_hidden).chunk(4, dim=1)
        memory = (forget.sigmoid() * state[1]).addcmul(write.sigmoid(), new.tanh())
        return read.sigmoid() * memory.tanh(), memory


CELLS: dict[str, type[Cell]] = {"gru": Gru, "lstm": Lstm}


def first_rows(state: State, count: int) -> State:
    return state if count == len(state[0]) else tuple(part[:count] for part in state)
