"""The whole Transformer: over complete sequences, and a token at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.errors import S2SError
from s2s.models.cache import KeyValueCache
from s2s.models.seq2seq import (
    Prediction,
    Room,
    Seq2Seq,
    continuations,
    new_embedding,
    with_prompt_ends,
)
from s2s.models.transformer.config import PRESETS, TransformerConfig
from s2s.models.transformer.fixed import FixedTransformerState
from s2s.models.transformer.layers import Attention, Stack
from s2s.ops import Packed
from s2s.ops.reference import WIDEST_HEAD


class Transformer(Seq2Seq):
    """With no encoder, a source is a prompt, whose last token stands in for the start token."""

    Config: ClassVar[type[TransformerConfig]] = TransformerConfig
    presets: ClassVar = PRESETS
    config: TransformerConfig

    def __init__(self, config: TransformerConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.reads_source = config.encoder_layers > 0
        self.embedding = new_embedding(vocab_size, config.width)
        self.encoder = self.new_encoder()
        self.decoder = Stack(config, causal=True)
        self.output = None if config.tied_output else new_embedding(vocab_size, config.width)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size)) if config.output_bias else None

    def predict(self, sources: Packed, previous: Packed) -> Prediction:
        if not self.reads_source:
            whole, wanted = continuations(sources, previous)
            return self.prediction(self.read(self.decoder, whole)[wanted])
        return self.prediction(self.read_output(sources, previous, lambda *_: None))

    def read_on(self, tokens: Packed, state: Tensor) -> tuple[Prediction, Tensor]:
        return self.prediction(self.read(self.decoder, tokens)), state

    def align(self, sources: Packed, outputs: Packed) -> list[Tensor]:
        """The mean over heads of a middle layer's attention, as it predicts each token."""
        if not self.reads_source:
            raise S2SError("a model with no encoder gives no alignments")
        heads, found = self.config.heads, []

        def watch(number: int, queries: Tensor, memory: Tensor) -> None:
            if number == self.config.decoder_layers // 2:
                for q, own in zip(outputs.split(queries), sources.split(memory), strict=True):
                    found.append(attention_weights(q[:-1], own, heads).mean(0))

        self.read_output(sources, outputs, watch)
        return found

    def start(self) -> "TransformerState":
        return TransformerState(self)

    def start_fixed(self, room: Room) -> FixedTransformerState:
        return FixedTransformerState(self, room)

    @property
    def takes_filler(self) -> bool:
        """The plain form of attention, which does not, serves these two cases."""
        wide = self.config.attention_width > self.config.heads * WIDEST_HEAD
        return self.config.positions != "relative" and not wide

    def longest_output(self, source_length: int) -> int | None:
        if self.config.positions != "learned":
            return None
        limit = self.config.max_positions
        return limit if self.reads_source and source_length <= limit else limit + 1 - source_length

    def new_encoder(self) -> Stack | None:
        return Stack(self.config, causal=False) if self.reads_source else None

    def read_source(self, sources: Packed) -> Tensor:
        """What the decoder attends to: a row for each of the sources' values."""
        assert self.encoder
        return self.read(self.encoder, sources)

    def encode(self, sources: Packed) -> list[Tensor]:
        """The sources' keys and values, side by side, for each decoder layer."""
        encoded = self.read_source(sources)
        return [
            ops.active().project(encoded, layer.source, rounded=True)
            for layer in self.decoder.layers
        ]

    def read(
        self,
        stack: Stack,
        tokens: Packed,
        source: Attention | None = None,
        keep: Callable[[int, Tensor], object] | None = None,
    ) -> Tensor:
        """Run a stack over whole sequences. `keep` is shown each layer's keys and values."""
        embedded = Packed(self.embedding(tokens.values), tokens.offsets)
        return stack.read(embedded, tokens.positions(), self.dropout_now, source, keep)

    def step(
        self, tokens: Tensor, positions: Tensor, bias: Tensor | None, outputs: Any, sources: Any
    ) -> Prediction:
        """One token for each row. The last two `attend` as a `KeyValueCache` does."""
        inner, heads = self.config.attention_width, self.config.heads

        def attend_own(number: int, projected: Tensor) -> Tensor:
            queries, newest = projected.split_with_sizes([inner, 2 * inner], dim=1)
            return outputs.attend(number, queries, heads, bias, newest)

        attend_source = partial(sources.attend, heads=heads) if sources else None
        x = self.decoder(self.embedding(tokens), positions, 0.0, attend_own, attend_source)
        return self.prediction(x)

    def prediction(self, x: Tensor) -> Prediction:
        features = x * self.config.width**-0.5 if self.config.scale_output else x
        return Prediction(features, (self.output or self.embedding).weight, self.output_bias)

    def read_output(
        self, sources: Packed, previous: Packed, watch: Callable[[int, Tensor, Tensor], None]
    ) -> Tensor:
        """`watch` is shown each layer's queries, and the sources' keys and values."""
        memories = self.encode(sources)

        def attend_source(number: int, queries: Tensor) -> Tensor:
            watch(number, queries, memories[number])
            offsets = previous.offsets, sources.offsets
            return ops.active().attend(queries, memories[number], *offsets, self.config.heads)

        return self.read(self.decoder, previous, attend_source)


def attention_weights(queries: Tensor, memory: Tensor, heads: int) -> Tensor:
    """[heads, queries, keys], for one sequence."""
    keys = memory.chunk(2, dim=1)[0]
    q, k = (part.float().unflatten(1, (heads, -1)).transpose(0, 1) for part in (queries, keys))
    return (q @ k.mT * q.shape[2] ** -0.5).softmax(-1)


class TransformerState:
    """The `DecoderState` of a Transformer: the keys and values of the sources and the outputs."""

    def __init__(self, model: Transformer) -> None:
        self._model, config = model, model.config
        self._device = model.embedding.weight.device
        shape = config.decoder_layers, config.attention_width, self._device
        self._outputs = KeyValueCache(*shape)
        self._sources = KeyValueCache(*shape) if model.reads_source else None
        self._bias = model.decoder.distance_bias()
        self._prompt_ends: list[Tensor] = []

    def admit(self, sources: Packed) -> None:
        model, sources = self._model, sources.to(self._device)
        if self._sources:
            self._outputs.add_rows(torch.zeros_like(sources.lengths))
            self._sources.add_rows(sources.lengths)
            for number, memory in enumerate(model.encode(sources)):
                self._sources.write(number, memory)
            return
        self._prompt_ends.append(sources.values[sources.offsets[1:] - 1])
        prompts = sources.without_last()
        self._outputs.add_rows(prompts.lengths)
        if len(prompts.values):
            model.read(model.decoder, prompts, keep=self._outputs.write)

    def admit_apart(self, sources: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Give a new state all its rows, in the least memory, for sources that are long.

        Each is its distinct values, and which of them is at each of its places.
        """
        assert self._sources
        self._sources.reserve(sum(len(values) for values, _ in sources))
        for values, places in sources:
            self.admit(Packed(values, torch.tensor([0, len(values)])))
            self._sources.spread_last(places)

    def rewind(self) -> None:
        """Forget the outputs, and keep the sources."""
        self._outputs.clear()

    def step(self, tokens: Tensor) -> Prediction:
        tokens = with_prompt_ends(tokens.to(self._device), self._prompt_ends)
        positions = self._outputs.lengths
        self._outputs.extend()
        return self._model.step(tokens, positions, self._bias, self._outputs, self._sources)

    def select(self, rows: Tensor) -> None:
        for cache in filter(None, [self._sources, self._outputs]):
            cache.select(rows)
