"""One step of each kind of recurrent cell, in plain torch.

The gates are in the order of torch's `nn.GRU` and `nn.LSTM`. Each function takes the state, and
the gates' terms from the input and from the last output.
"""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

CellKind = Literal["rnn", "gru", "lstm"]
State = tuple[Tensor, ...]
"""[rows, width] matrices, of which the first is the layer's output."""


def _simple(state: State, of_input: Tensor, of_hidden: Tensor) -> State:
    """Elman 1990."""
    return ((of_input + of_hidden).tanh(),)


def _gru(state: State, of_input: Tensor, of_hidden: Tensor) -> State:
    """Cho et al. 2014, with the reset gate applied after the product, as in cuDNN."""
    parts = 2 * state[0].shape[1]
    (gates, new), (more_gates, more_new) = of_input.split(parts, 1), of_hidden.split(parts, 1)
    reset, update = (gates + more_gates).sigmoid_().chunk(2, dim=1)
    return (new.addcmul(reset, more_new).tanh_().lerp(state[0], update),)


def _lstm(state: State, of_input: Tensor, of_hidden: Tensor) -> State:
    """Hochreiter and Schmidhuber 1997."""
    write, forget, new, read = (of_input + of_hidden).chunk(4, dim=1)
    memory = (forget.sigmoid() * state[1]).addcmul(write.sigmoid(), new.tanh())
    return read.sigmoid() * memory.tanh(), memory


ADVANCE: dict[CellKind, Callable[[State, Tensor, Tensor], State]] = {
    "rnn": _simple,
    "gru": _gru,
    "lstm": _lstm,
}


def first_rows(state: State, count: int) -> State:
    return state if count == len(state[0]) else tuple(part[:count] for part in state)
