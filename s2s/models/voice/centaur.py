"""Centaur: a synthesiser in which the one Transformer reads convolved text and writes frames."""

from typing import Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from s2s.models.transformer import Transformer
from s2s.models.transformer.config import TransformerConfig
from s2s.models.transformer.network import attention_weights
from s2s.models.voice.autoregressive import Autoregressive, AutoregressiveConfig
from s2s.ops import Packed

_SHARED = {"encoder_layers", "decoder_layers", "width", "heads", "feed_forward"}


class CentaurConfig(AutoregressiveConfig):
    encoder_layers: int = Field(ge=1)
    """Transformer layers, after the convolutions."""
    decoder_layers: int = Field(ge=1)
    """Those that write the frames."""
    heads: int = Field(ge=1)
    """Attention heads."""
    feed_forward: int = Field(ge=1)
    """The inner size of the feed-forward sublayers."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        return self


class FrameTransformer(Transformer):
    """Its sources are encoded already, and its tokens are the pre-net's vectors."""

    def __init__(self, config: CentaurConfig) -> None:
        shared = config.model_dump(include=_SHARED)
        super().__init__(TransformerConfig(**shared, scale_embedding=False), vocab_size=1)
        self.embedding: Any = nn.Linear(config.prenet, config.width)

    def read_source(self, sources: Packed) -> Tensor:
        return sources.values


class Centaur(Autoregressive):
    Config = CentaurConfig
    presets: ClassVar = {
        "centaur-tiny": {"width": 96, "convolutions": 2, "encoder_layers": 1, "decoder_layers": 2}
        | {"heads": 2, "feed_forward": 256, "prenet": 64, "postnet": 48, "postnet_layers": 2}
        | {"reduction": 4},
        "centaur-base": {"width": 256, "convolutions": 4, "encoder_layers": 3, "decoder_layers": 4}
        | {"heads": 2, "feed_forward": 1024, "prenet": 256, "postnet": 256, "reduction": 2},
    }
    config: CentaurConfig

    def __init__(self, config: CentaurConfig, vocab_size: int) -> None:
        super().__init__(config, vocab_size, config.width)
        self.transformer = FrameTransformer(config)

    def encode(self, tokens: Packed) -> Tensor:
        assert self.transformer.encoder
        return self.transformer.encoder.read(tokens, tokens.positions(), self.dropout_now)

    def follow(self, memory: Packed, inputs: Packed) -> tuple[Tensor, list[Tensor]]:
        """An alignment is the mean over all the layers and heads."""
        layers: dict[int, list[Tensor]] = {}

        def watch(number: int, queries: Tensor, keys_and_values: Tensor) -> None:
            pairs = zip(inputs.split(queries), memory.split(keys_and_values), strict=True)
            layers[number] = [attention_weights(*pair, self.config.heads) for pair in pairs]

        self.transformer.dropout = self.dropout
        features = self.transformer.read_output(memory, inputs, watch)
        return features, [torch.cat(heads).mean(0) for heads in zip(*layers.values(), strict=True)]

    def start(self, memory: Packed) -> "CentaurState":
        return CentaurState(self.transformer, memory)


class CentaurState:
    def __init__(self, transformer: FrameTransformer, memory: Packed) -> None:
        self._state = transformer.start()
        self._state.admit(memory)

    def step(self, inputs: Tensor) -> Tensor:
        return self._state.step(inputs).features

    def select(self, rows: Tensor) -> None:
        self._state.select(rows)
