"""ConvS2S (Gehring et al. 2017): gated convolutions, with attention in every decoder layer.

A convolution is a projection of each token's window. Training and decoding differ only in where
they find those windows and the source, which the caller says with functions.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from s2s import ops
from s2s.models.cache import KeyValueCache
from s2s.models.network import Block
from s2s.models.seq2seq import Prediction, Seq2Seq, new_embedding
from s2s.ops import Packed
from s2s.store.settings import Settings

Windows = Callable[[int, Tensor], Tensor]
"""(layer number, [tokens, width]) -> [tokens, kernel * width], the earliest token first."""
Attention = Callable[[Tensor], Tensor]
"""Queries -> attended values."""


class ConvS2SConfig(Settings):
    encoder_layers: int = Field(ge=1)
    """Convolutions that read the source."""
    decoder_layers: int = Field(ge=1)
    """Causal convolutions that write the target, each followed by attention."""
    width: int = Field(ge=1)
    """The size of the embeddings, and the number of channels."""
    kernel: int = Field(3, ge=1)
    """How many tokens a convolution sees."""
    max_positions: int = Field(512, ge=1)
    """How many positions are learned. Later ones share the last one's vector."""


PRESETS = {"convs2s": {"encoder_layers": 4, "decoder_layers": 3, "width": 256}}


class Layer(Block):
    def __init__(self, config: ConvS2SConfig, reads_source: bool) -> None:
        super().__init__()
        width = config.width
        self.norm = nn.LayerNorm(width)
        # As two matrices, these cost Muon less than half of what they would as one.
        self.value = nn.Linear(config.kernel * width, width)
        self.gate = nn.Linear(config.kernel * width, width)
        if reads_source:
            self.query_norm = nn.LayerNorm(width)
            self.query, self.context = nn.Linear(width, width), nn.Linear(width, width)

    def compute(
        self, x: Tensor, embedded: Tensor, windows: Callable[[Tensor], Tensor], dropout: float,
        attend: Attention | None,
    ) -> Tensor:  # fmt: skip
        project, seen = ops.active().project, windows(self.norm(x))
        gate = project(seen, self.gate).sigmoid()
        x = x.addcmul(project(seen, self.value, dropout=dropout), gate)
        if attend:
            queries = project(x, self.query, norm=self.query_norm, residual=embedded)
            x = project(attend(queries), self.context, dropout=dropout, residual=x)
        return x


class Stack(nn.Module):
    """The encoder, or the decoder, which is causal."""

    def __init__(self, config: ConvS2SConfig, causal: bool) -> None:
        super().__init__()
        count = config.decoder_layers if causal else config.encoder_layers
        self.before = config.kernel - 1 if causal else config.kernel // 2
        self.kernel = config.kernel
        self.positions = nn.Embedding(config.max_positions, config.width)
        self.layers: Any = nn.ModuleList(Layer(config, causal) for _ in range(count))
        self.norm = nn.LayerNorm(config.width)
        nn.init.normal_(self.positions.weight, std=0.1)

    def windows(self, tokens: Packed) -> Windows:
        """Those of whole sequences, with zeros beyond each one's ends."""
        count, device = len(tokens.values), tokens.values.device
        shifts = torch.arange(self.kernel, device=device) - self.before
        places = tokens.positions()[:, None] + shifts
        lengths = tokens.lengths.repeat_interleave(tokens.lengths).to(device)
        inside = (places >= 0) & (places < lengths[:, None])
        rows = torch.where(inside, torch.arange(count, device=device)[:, None] + shifts, count)
        return lambda _, x: F.pad(x, (0, 0, 0, 1)).index_select(0, rows.flatten()).view(count, -1)

    def forward(
        self, embedded: Tensor, windows: Windows, dropout: float, attend: Attention | None = None
    ) -> Tensor:
        x = embedded
        for number, layer in enumerate(self.layers):
            x = layer(x, embedded, partial(windows, number), dropout, attend)
        return self.norm(x)


class ConvS2S(Seq2Seq):
    Config = ConvS2SConfig
    presets: ClassVar = PRESETS
    config: ConvS2SConfig

    def __init__(self, config: ConvS2SConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size)
        self.embedding = new_embedding(vocab_size, config.width)
        self.encoder, self.decoder = Stack(config, causal=False), Stack(config, causal=True)

    def predict(self, sources: Packed, previous: Packed) -> Prediction:
        return Prediction(self._read(sources, previous, lambda *_: None), self.embedding.weight)

    def align(self, sources: Packed, outputs: Packed) -> list[Tensor]:
        """The attention with which each token is written, averaged over the layers."""
        layers = []

        def watch(queries: Tensor, memory: Tensor) -> None:
            keys = memory.chunk(2, dim=1)[0] * self.config.width**-0.5
            pairs = zip(outputs.split(queries), sources.split(keys), strict=True)
            layers.append([(q[:-1] @ k.T).softmax(1) for q, k in pairs])

        self._read(sources, outputs, watch)
        return [torch.stack(weights).mean(0) for weights in zip(*layers, strict=True)]

    def start(self) -> "ConvS2SState":
        return ConvS2SState(self)

    def embed(self, stack: Stack, tokens: Tensor, positions: Tensor) -> Tensor:
        places = stack.positions(positions.clamp(max=self.config.max_positions - 1))
        embedded = places.add(self.embedding(tokens), alpha=math.sqrt(self.config.width))
        return ops.active().dropout(embedded, self.dropout_now)

    def encode(self, sources: Packed) -> Tensor:
        """Every decoder layer's keys and values, side by side. Values also hold the embeddings."""
        embedded = self.embed(self.encoder, sources.values, sources.positions())
        keys = self.encoder(embedded, self.encoder.windows(sources), self.dropout_now)
        return torch.cat([keys, keys + embedded], dim=1)

    def _read(
        self, sources: Packed, previous: Packed, watch: Callable[[Tensor, Tensor], None]
    ) -> Tensor:
        memory = self.encode(sources)

        def attend(queries: Tensor) -> Tensor:
            watch(queries, memory)
            return ops.active().attend(queries, memory, previous.offsets, sources.offsets, heads=1)

        embedded = self.embed(self.decoder, previous.values, previous.positions())
        return self.decoder(embedded, self.decoder.windows(previous), self.dropout_now, attend)


class ConvS2SState:
    """The `DecoderState` of ConvS2S: the encoded sources, and each layer's last few inputs."""

    def __init__(self, model: ConvS2S) -> None:
        self._model, config = model, model.config
        self._device = device = model.embedding.weight.device
        self._sources = KeyValueCache(1, config.width, device)
        self._positions = torch.zeros(0, dtype=torch.int64, device=device)
        past = torch.zeros(0, (config.kernel - 1) * config.width, device=device)
        self._pasts = [past] * config.decoder_layers

    def admit(self, sources: Packed) -> None:
        self._sources.add_rows(sources.lengths)
        self._sources.write(0, self._model.encode(sources.to(self._device)))
        self._positions = F.pad(self._positions, (0, len(sources)))
        self._pasts = [F.pad(past, (0, 0, 0, len(sources))) for past in self._pasts]

    def step(self, tokens: Tensor) -> Prediction:
        def windows(number: int, x: Tensor) -> Tensor:
            seen = torch.cat([self._pasts[number], x], dim=1)
            self._pasts[number] = seen[:, x.shape[1] :]
            return seen

        model = self._model
        embedded = model.embed(model.decoder, tokens.to(self._device), self._positions)
        self._positions = self._positions + 1
        x = model.decoder(embedded, windows, 0.0, lambda q: self._sources.attend(0, q, heads=1))
        return Prediction(x, model.embedding.weight)

    def select(self, rows: Tensor) -> None:
        rows = rows.to(self._device)
        self._sources.select(rows)
        self._positions = self._positions[rows]
        self._pasts = [past.index_select(0, rows) for past in self._pasts]
