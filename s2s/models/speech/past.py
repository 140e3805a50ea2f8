"""What streams remember of their earlier frames, in tensors that all of them share.

A pass has one row for each encoded frame. All that it knows of a row's stream is a few numbers on
the device, so its shapes depend only on how many rows there are, and it can be captured.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s import ops

_ZEROS, _DISCARDED, _NEW = range(3)


class Memories:
    """A matrix for each layer that looks back, made at its first use.

    It has a row of zeros, one that is never read, room for a pass's own frames, and then a ring of
    earlier frames for each slot. A stream reads only what it wrote, so no slot needs clearing.
    """

    def __init__(self, most_rows: int, slots: int) -> None:
        self.most_rows, self.slots = most_rows, slots
        self._held: dict[Hashable, tuple[Tensor, int]] = {}

    def of(self, layer: Hashable, like: Tensor, span: "_Span", dtype: torch.dtype) -> Tensor:
        if layer not in self._held:
            count = _NEW + self.most_rows * span.rate + self.slots * span.ring
            self._held[layer] = like.new_zeros((count, like.shape[1]), dtype=dtype), span.ring
        return self._held[layer][0]

    def grow(self, slots: int) -> None:
        """The matrices move, so any graph that used them is void."""
        for layer, (memory, ring) in self._held.items():
            self._held[layer] = F.pad(memory, (0, 0, 0, (slots - self.slots) * ring)), ring
        self.slots = slots


class Rows(NamedTuple):
    """A number for each frame of a pass. Those of a stream are together, and in order."""

    slots: Tensor
    positions: Tensor
    """From the start of its stream."""
    earlier: Tensor
    """How many frames of its stream come before it in this pass."""
    later: Tensor
    """And after it. A filler has FILLER here, which keeps it out of any ring, and 0 elsewhere."""


FILLER = 1 << 24


class _Span(NamedTuple):
    rate: int
    """A layer's frames for each encoded one."""
    ring: int
    """How many of them it remembers."""


def _once[M: Callable[..., Any]](method: M) -> M:
    """Layers of one shape share their indices."""

    @wraps(method)
    def remembered(self: "Past", *arguments: Hashable) -> Any:
        if (key := (method, *arguments)) not in self.indices:
            self.indices[key] = method(self, *arguments)
        return self.indices[key]

    return remembered  # type: ignore[return-value]


class Past:
    """Causal operations for one pass, outside autograd. Before a stream's start are zeros."""

    def __init__(self, memories: Memories, rows: Rows, captured: bool = False) -> None:
        self._memories, self._rows, self._captured = memories, rows, captured
        self.indices: dict[Hashable, Any] = {}

    def windows(self, layer: Hashable, frames: Tensor, size: int, stride: int) -> Tensor:
        """As `frames.windows`. Each ends with the last of its own `stride` frames."""
        memory, span = self._joined(layer, frames, size - stride)
        taken = memory.index_select(0, self._windows(span, size, stride).flatten())
        self._remember(memory, span, frames)
        return taken.view(-1, size * frames.shape[1])

    def convolve(self, layer: Hashable, frames: Tensor, weight: Tensor) -> Tensor:
        """As `Operations.convolve`, whose last tap is a frame's own."""
        if self._captured:
            taken = self.windows(layer, frames, len(weight), 1)
            return (taken.view(-1, *weight.shape) * weight).sum(1)
        memory, span = self._joined(layer, frames, len(weight) - 1)
        places, offsets, own = self._sequences(span, len(weight))
        y = ops.active().convolve(memory.index_select(0, places), offsets, weight, len(weight) - 1)
        self._remember(memory, span, frames)
        return y.index_select(0, own)

    def attend(
        self, layer: Hashable, queries: Tensor, new: Tensor, context: int, heads: int, bias: Tensor
    ) -> Tensor:
        """Of each frame to itself and the `context` before it. `new` has their keys and values."""
        memory, span = self._joined(layer, new, context, ops.active().cache_dtype)
        out = ops.active().attend_cached(queries, memory, *self._visible(span), heads, bias)
        self._remember(memory, span, new)
        return out

    def running_mean(self, layer: Hashable, frames: Tensor, count: int) -> Tensor:
        """Of the last `count` frames up to each. They must be finite, as all share one sum."""
        span = self._span(frames, count)
        memory, rows = self._memories.of(layer, frames, span, torch.float64), self._at(span.rate)
        sums = memory[_NEW : _NEW + len(frames)]
        sums.copy_(frames.T.cumsum(1, dtype=torch.float64).T)
        # Each stream's sums are shifted to go on from its own last one.
        firsts = (self._range(len(frames)) - rows.earlier)[:: span.rate].contiguous()
        lasts = self._places(span, rows.earlier[:, None] + 1)[:: span.rate, 0].contiguous()
        shifts = memory.index_select(0, lasts) - sums.index_select(0, firsts)
        shifts += frames.index_select(0, firsts)
        sums.unflatten(0, (-1, span.rate)).add_(shifts[:, None])
        means = sums - memory.index_select(0, self._places(span, count)[:, 0])
        memory.index_copy_(0, self._kept(span), sums.clone())
        return means.float().div_((rows.positions[:, None] + 1).clamp(max=count).float())

    def _span(self, frames: Tensor, ring: int) -> _Span:
        return _Span(len(frames) // len(self._rows.slots), max(ring, 1))

    def _joined(
        self, layer: Hashable, frames: Tensor, ring: int, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, _Span]:
        memory = self._memories.of(layer, frames, span := self._span(frames, ring), dtype)
        memory[_NEW : _NEW + len(frames)] = frames
        return memory, span

    def _remember(self, memory: Tensor, span: _Span, frames: Tensor) -> None:
        ops.active().write_cached(memory, self._kept(span), frames)

    def _places(self, span: _Span, back: Tensor | int) -> Tensor:
        """[frames, n]: where in a memory the frames are that come so long before each."""
        slots, positions, earlier, _ = (each[:, None] for each in self._at(span.rate))
        new = self._range(len(slots))[:, None] + _NEW - back
        places = new.where(earlier >= back, self._in_ring(span, slots, positions - back))
        return places.masked_fill_(positions < back, _ZEROS)

    def _in_ring(self, span: _Span, slots: Tensor, positions: Tensor) -> Tensor:
        first = _NEW + self._memories.most_rows * span.rate
        return first + slots * span.ring + positions % span.ring

    @_once
    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._rows.slots.device)

    @_once
    def _at(self, rate: int) -> Rows:
        if rate == 1:
            return self._rows
        (slots, positions, earlier, later), own = (
            (n[:, None] for n in self._rows),
            self._range(rate),
        )
        numbers = positions * rate + own, earlier * rate + own, later * rate + (rate - 1) - own
        return Rows(*(each.flatten() for each in (slots.expand(-1, rate), *numbers)))

    @_once
    def _kept(self, span: _Span) -> Tensor:
        rows = self._at(span.rate)
        places = self._in_ring(span, rows.slots, rows.positions)
        return places.masked_fill_(rows.later >= span.ring, _DISCARDED)

    @_once
    def _windows(self, span: _Span, size: int, stride: int) -> Tensor:
        return self._places(span, size - 1 - self._range(size))[stride - 1 :: stride].contiguous()

    @_once
    def _visible(self, span: _Span) -> tuple[Tensor, Tensor]:
        before = self._rows.positions.clamp(max=span.ring)
        back = (before[:, None] - self._range(span.ring + 1)).clamp_(min=0)
        return self._places(span, back), before + 1

    @_once
    def _sequences(self, span: _Span, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each stream's frames after its past: their places and offsets, and which are new."""
        firsts, ends = self._rows.earlier == 0, self._rows.later == 0
        wanted = firsts[:, None] | (self._range(size) == size - 1)
        stops = wanted.sum(1).cumsum(0)
        return self._windows(span, size, 1)[wanted], F.pad(stops[ends], (1, 0)).cpu(), stops - 1
