"""A stack of Transformer layers. Every activation is a packed [tokens, width] matrix.

The layers are written once: training and decoding differ only in where attention finds its keys
and values, which the caller says with a function.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from s2s import ops
from s2s.models.network import Block
from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.positions import relative_buckets, sinusoids
from s2s.ops import Packed

Attention = Callable[[int, Tensor], Tensor]
"""(layer number, what the sublayer has projected) -> attended values. Self-attention projects
queries, keys and values side by side, and cross-attention only queries."""


def _norm(config: TransformerConfig, width: int | None = None) -> nn.Module:
    kind = nn.RMSNorm if config.norm == "rms" else nn.LayerNorm
    return kind(width or config.width, config.norm_epsilon)


class Sublayer(Block):
    """`x + output(inner(input(x)))` and a norm, where the inner step is attention or pointwise."""

    def __init__(self, config: TransformerConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.config = config
        self.norm = _norm(config)
        self.input = nn.Linear(config.width, inputs, config.bias)
        self.output = nn.Linear(outputs, config.width, config.bias)
        self._parts = self.norm, self.input, self.output  # A module finds its children slowly.

    def compute(
        self,
        x: Tensor,
        attend: Callable[[Tensor], Tensor] | None,
        dropout: float,
        rows: Tensor | None = None,
    ) -> Tensor:
        """If `attend` answers only for some `rows`, so does this."""
        config, project = self.config, ops.active().project
        norm, input, output = self._parts
        first = norm if config.norm_place == "before" else None
        if attend:
            inner = attend(project(x, input, norm=first, rounded=True))
        else:
            inner = project(
                x, input, norm=first, activation=config.activation, gated=config.gated, rounded=True
            )
        x = x if rows is None else x.index_select(0, rows)
        mostly_zero = not attend and config.activation == "relu"
        x = project(inner, output, dropout=dropout, residual=x, mostly_zero=mostly_zero)
        return x if first else ops.active().normalize(x, norm)


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, reads_source: bool) -> None:
        super().__init__()
        inner, hidden = config.attention_width, config.feed_forward
        self.self_attention = Sublayer(config, 3 * inner, inner)
        if reads_source:
            self.cross_attention = Sublayer(config, inner, inner)
            self.source = nn.Linear(config.width, 2 * inner, config.bias)
        self.feed_forward = Sublayer(config, hidden * (1 + config.gated), hidden)


class Stack(nn.Module):
    """The encoder, or the decoder, which is causal."""

    def __init__(
        self,
        config: TransformerConfig,
        causal: bool,
        embedding_width: int | None = None,
        shared: bool = False,
    ) -> None:
        """Embeddings with a width of their own are projected. `shared` layers are all one."""
        super().__init__()
        self.config, self.causal = config, causal
        count = config.decoder_layers if causal else config.encoder_layers
        reads_source = causal and config.encoder_layers > 0
        distinct, repeats = (1, count) if shared else (count, 1)
        self.layers: Any = nn.ModuleList(Layer(config, reads_source) for _ in range(distinct))
        self._sublayers: list[Any] = [
            (layer.self_attention, getattr(layer, "cross_attention", None), layer.feed_forward)
            for layer in self.layers
        ] * repeats
        self.norm = _norm(config) if config.norm_place == "before" else None
        self.embedding_norm = _norm(config, embedding_width) if config.embedding_norm else None
        self.widening = nn.Linear(embedding_width, config.width) if embedding_width else None
        if config.positions == "learned":
            self.positions = nn.Embedding(config.max_positions, embedding_width or config.width)
        elif config.positions == "relative":
            self.positions = nn.Embedding(config.relative_buckets, config.heads)
        if config.positions != "sinusoidal":
            nn.init.normal_(self.positions.weight, std=0.02)

    def distance_bias(self) -> Tensor | None:
        """The `bias` of every layer's self-attention."""
        config = self.config
        if config.positions != "relative":
            return None
        buckets = relative_buckets(config.relative_buckets, config.relative_distance, self.causal)
        return self.positions(buckets.to(self.positions.weight.device)).T.contiguous()

    def forward(
        self,
        embedded: Tensor,
        positions: Tensor | None,
        dropout: float,
        own: Attention,
        source: Attention | None = None,
        rows: Tensor | None = None,
    ) -> Tensor:
        """With no `positions`, what is `embedded` must tell them already.

        If only some `rows` are wanted, `own` answers for those alone in the last layer.
        """
        x = embedded if positions is None else self._place(embedded, positions)
        if self.embedding_norm:
            x = ops.active().normalize(x, self.embedding_norm)
        x = ops.active().dropout(x, dropout)
        if self.widening:
            x = ops.active().project(x, self.widening)
        last = len(self._sublayers) - 1
        for number, (attend_own, attend_source, feed_forward) in enumerate(self._sublayers):
            x = attend_own(x, partial(own, number), dropout, rows if number == last else None)
            if source:
                x = attend_source(x, partial(source, number), dropout)
            x = feed_forward(x, None, dropout)
        return ops.active().normalize(x, self.norm) if self.norm else x

    def read(
        self,
        embedded: Packed,
        positions: Tensor | None,
        dropout: float,
        source: Attention | None = None,
        keep: Callable[[int, Tensor], object] | None = None,
        only: Packed | None = None,
    ) -> Tensor:
        """Over whole sequences. `keep` is shown each layer's keys and values.

        `only` has the rows that are wanted of each sequence; the last layer skips the others.
        """
        inner, heads, bias = self.config.attention_width, self.config.heads, self.distance_bias()

        def attend(number: int, projected: Tensor) -> Tensor:
            queries, memory = projected.split([inner, 2 * inner], dim=1)
            if keep:
                keep(number, memory)
            offsets = embedded.offsets, embedded.offsets
            if only and number == len(self._sublayers) - 1:
                queries = queries.index_select(0, only.values)
                offsets = only.offsets, embedded.offsets
            return ops.active().attend(queries, memory, *offsets, heads, self.causal, bias)

        return self(
            embedded.values, positions, dropout, attend, source, only.values if only else None
        )

    def _place(self, x: Tensor, positions: Tensor) -> Tensor:
        config, width = self.config, x.shape[1]
        scale = math.sqrt(width) if config.scale_embedding else 1
        if config.positions == "sinusoidal":
            return sinusoids(positions, width).add(x, alpha=scale)
        if config.positions == "learned":
            return self.positions(positions).add(x, alpha=scale)
        return x * scale
