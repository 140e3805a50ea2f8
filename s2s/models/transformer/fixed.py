"""A Transformer's decoding state in tensors that never move or change shape, for CUDA graphs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from s2s import ops
from s2s.models.seq2seq import Prediction, Room
from s2s.ops import Packed

if TYPE_CHECKING:
    from s2s.models.transformer.network import Transformer


@dataclass(frozen=True)
class _View:
    """Stands in for a `KeyValueCache` during one step."""

    memory: Tensor
    slots: Tensor
    lengths: Tensor

    def attend(
        self,
        layer: int,
        queries: Tensor,
        heads: int,
        bias: Tensor | None = None,
        newest: Tensor | None = None,
    ) -> Tensor:
        cache = self.memory[layer], self.slots, self.lengths
        return ops.active().attend_cached(queries, *cache, heads, bias, newest)


class FixedTransformerState:
    """Each source has a run of slots, with one for each of its rows at each position.

    A row writes to its own slots and lists those of its past, so selecting copies only the lists.
    """

    def __init__(self, model: "Transformer", room: Room) -> None:
        config, device = model.config, model.embedding.weight.device
        self._model, self._beam, self._bias = model, room.beam, model.decoder.distance_bias()
        self._source_memory, self._output_memory = (
            torch.empty(
                (config.decoder_layers, slots, 2 * config.attention_width),
                dtype=ops.active().cache_dtype,
                device=device,
            )
            for slots in (room.source_tokens, (room.output_tokens + 1) * room.beam)
        )
        rows = room.sources * room.beam
        self._source_slots, self._output_slots = (
            torch.zeros(rows, length, dtype=torch.int32, device=device)
            for length in (room.longest_source, room.longest_output)
        )
        self._source_lengths = torch.ones(rows, dtype=torch.int64, device=device)
        self._first_slots = torch.zeros_like(self._source_lengths)

    def begin(self, sources: Packed, limits: np.ndarray) -> None:
        device, beam, count = self._first_slots.device, self._beam, len(sources)
        for layer, memory in enumerate(self._model.encode(sources.to(device))):
            self._source_memory[layer, : len(memory)] = memory
        # The rows to spare see the first source token, and write to the first slots.
        table = np.zeros((3, len(self._first_slots) // beam), np.int64)
        table[:, :count] = sources.offsets[:-1], sources.lengths, limits.cumsum() - limits + 1
        starts, lengths, runs = torch.from_numpy(table).to(device).repeat_interleave(beam, 1)
        places = torch.arange(self._source_slots.shape[1], device=device)
        self._source_slots.copy_(starts[:, None] + places)
        self._source_lengths.copy_(lengths.clamp(min=1))
        self._first_slots.copy_(runs * beam + torch.arange(len(runs), device=device) % beam)

    def step(self, tokens: Tensor, positions: Tensor) -> Prediction:
        rows = slice(len(tokens))
        slots, newest = self._output_slots[rows], self._first_slots[rows] + positions * self._beam
        slots.scatter_(1, positions[:, None], newest.int()[:, None])
        outputs = _View(self._output_memory, slots, positions + 1)
        sources = _View(self._source_memory, self._source_slots[rows], self._source_lengths[rows])
        return self._model.step(tokens, positions, self._bias, outputs, sources)

    def follow(self, parents: Tensor) -> None:
        self._output_slots[: len(parents)] = self._output_slots[parents]

    def keep(self, rows: Tensor) -> None:
        self.follow(rows)
        for each in (self._source_slots, self._source_lengths, self._first_slots):
            each[: len(rows)] = each[rows]
