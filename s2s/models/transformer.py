"""The Transformer (Vaswani et al. 2017), with norms before each sublayer and one tied embedding.

Every activation is a packed [tokens, width] matrix. The layers are written once: training and
decoding differ only in where attention finds its keys and values.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from s2s import ops
from s2s.models.cache import KeyValueCache
from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.store.settings import Settings

# (layer number, queries, keys and values of the same tokens) -> attended values
SelfAttention = Callable[[int, Tensor, Tensor], Tensor]
# (layer number, queries) -> attended values
CrossAttention = Callable[[int, Tensor], Tensor]


class TransformerConfig(Settings):
    encoder_layers: int = Field(ge=1)
    """Layers that read the source."""
    decoder_layers: int = Field(ge=1)
    """Layers that write the target."""
    width: int = Field(ge=2, multiple_of=2)
    """The size of each token's vector."""
    heads: int = Field(ge=1)
    """Attention heads, which must divide the width."""
    feed_forward: int = Field(ge=1)
    """The inner size of the feed-forward sublayers."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        return self


def _preset(layers: int, width: int, heads: int) -> dict[str, int]:
    depth = {"encoder_layers": layers, "decoder_layers": layers}
    return depth | {"width": width, "heads": heads, "feed_forward": 4 * width}


class Sublayer(nn.Module):
    """`x + output(inner(input(norm(x))))`, where the inner step is attention or ReLU."""

    def __init__(self, width: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.input = nn.Linear(width, inputs)
        self.output = nn.Linear(outputs, width)

    def forward(
        self, x: Tensor, attend: Callable[[Tensor], Tensor] | None, dropout: float
    ) -> Tensor:
        project = ops.active().project
        inner = project(x, self.input, norm=self.norm, activation=None if attend else "relu")
        return project(attend(inner) if attend else inner, self.output, dropout=dropout, residual=x)


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, reads_source: bool) -> None:
        super().__init__()
        width = config.width
        self.self_attention = Sublayer(width, 3 * width, width)
        if reads_source:
            self.cross_attention = Sublayer(width, width, width)
            self.source = nn.Linear(width, 2 * width)
        self.feed_forward = Sublayer(width, config.feed_forward, config.feed_forward)


class Stack(nn.Module):
    """The encoder or the decoder."""

    def __init__(self, config: TransformerConfig, layers: int, reads_source: bool) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(Layer(config, reads_source) for _ in range(layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self, x: Tensor, dropout: float, own: SelfAttention, source: CrossAttention | None = None
    ) -> Tensor:
        def attend(number: int, projected: Tensor) -> Tensor:
            return own(number, *projected.split([x.shape[1], 2 * x.shape[1]], dim=1))

        x = ops.active().dropout(x, dropout)
        for number, layer in enumerate(self.layers):
            x = layer.self_attention(x, partial(attend, number), dropout)
            if source:
                x = layer.cross_attention(x, partial(source, number), dropout)
            x = layer.feed_forward(x, None, dropout)
        return self.norm(x)


class Transformer(Seq2Seq):
    Config = TransformerConfig
    presets: ClassVar = {
        "transformer-tiny": _preset(layers=2, width=128, heads=4),
        "transformer-small": _preset(layers=3, width=256, heads=4),
        "transformer-base": _preset(layers=6, width=512, heads=8),
        "transformer-big": _preset(layers=6, width=1024, heads=16),
    }

    def __init__(self, config: TransformerConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.embedding = nn.Embedding(vocab_size, config.width)
        self.encoder = Stack(config, config.encoder_layers, reads_source=False)
        self.decoder = Stack(config, config.decoder_layers, reads_source=True)
        # At the usual scale, a tied embedding starts out sure that each token repeats itself.
        nn.init.normal_(self.embedding.weight, std=0.5 * config.width**-0.5)

    def forward(
        self, sources: Packed, previous: Packed, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        memories = self.encode(sources)

        def attend_source(number: int, queries: Tensor) -> Tensor:
            offsets = previous.offsets, sources.offsets
            return ops.active().attend(queries, memories[number], *offsets, self.config.heads)

        x = self._run(self.decoder, previous, attend_source)
        return ops.active().output_loss(x, self.embedding.weight, targets, smoothing)

    def start(self) -> "TransformerState":
        return TransformerState(self)

    def encode(self, sources: Packed) -> list[Tensor]:
        """The sources' keys and values, [tokens, 2 * width], for each decoder layer."""
        encoded = self._run(self.encoder, sources, None)
        return [ops.active().project(encoded, layer.source) for layer in self.decoder.layers]

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        half = self.config.width // 2
        rates = 10000 ** (-torch.arange(half, device=tokens.device) / half)
        angles = torch.arange(int(positions.max()) + 1, device=tokens.device)[:, None] * rates
        sinusoids = torch.cat([angles.sin(), angles.cos()], dim=1).index_select(0, positions)
        return sinusoids.add_(self.embedding(tokens), alpha=math.sqrt(self.config.width))

    def _run(self, stack: Stack, tokens: Packed, source: CrossAttention | None) -> Tensor:
        def attend_own(number: int, queries: Tensor, memory: Tensor) -> Tensor:
            offsets, causal = tokens.offsets, stack is self.decoder
            return ops.active().attend(queries, memory, offsets, offsets, self.config.heads, causal)

        x = self.embed(tokens.values, tokens.positions())
        return stack(x, self.dropout if self.training else 0.0, attend_own, source)


class TransformerState:
    """The `DecoderState` of a Transformer: the keys and values of the sources and the outputs."""

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._device = model.embedding.weight.device
        shape = model.config.decoder_layers, model.config.width, self._device
        self._sources, self._outputs = KeyValueCache(*shape), KeyValueCache(*shape)

    def admit(self, sources: Packed) -> None:
        lengths = sources.lengths.to(self._device)
        slots = self._sources.add_rows(lengths)
        for number, memory in enumerate(self._model.encode(sources.to(self._device))):
            self._sources.memory[number].index_copy_(0, slots, memory)
        self._outputs.add_rows(torch.zeros_like(lengths))

    def step(self, tokens: Tensor, k: int, banned: Tensor) -> tuple[Tensor, Tensor]:
        model = self._model
        x = model.embed(tokens.to(self._device), self._outputs.lengths)
        slots = self._outputs.extend()

        def attend_own(number: int, queries: Tensor, memory: Tensor) -> Tensor:
            self._outputs.memory[number].index_copy_(0, slots, memory)
            return self._attend(self._outputs, number, queries)

        x = model.decoder(x, 0.0, attend_own, partial(self._attend, self._sources))
        weight = model.embedding.weight
        return ops.active().output_top(x, weight, min(k, len(weight)), banned.to(self._device))

    def select(self, rows: Tensor) -> None:
        for cache in (self._sources, self._outputs):
            cache.select(rows.to(self._device))

    def _attend(self, cache: KeyValueCache, number: int, queries: Tensor) -> Tensor:
        memory, heads = cache.memory[number], self._model.config.heads
        return ops.active().attend_cached(queries, memory, cache.slots, cache.lengths, heads)
