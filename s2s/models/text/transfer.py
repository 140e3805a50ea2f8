"""A language model as the body of a classifier or a tagger (Howard and Ruder 2018)."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from s2s import ops
from s2s.errors import unknown_name
from s2s.models import FAMILIES
from s2s.models.encoder import EncoderConfig, TextEncoder, pooled
from s2s.models.seq2seq import Seq2Seq
from s2s.ops import Packed
from s2s.ops.packed import moved


class LmEncoderConfig(EncoderConfig):
    family: str
    """That of the language model."""
    body: dict[str, Any]
    """Its settings."""


class LmEncoder(TextEncoder):
    """The body sees nothing ahead, so each state comes with the next one and the last."""

    Config = LmEncoderConfig
    presets: ClassVar = {}

    def __init__(self, config: LmEncoderConfig, vocab_size: int, body: Any = None) -> None:
        super().__init__(config, vocab_size)
        if config.family not in FAMILIES:
            raise unknown_name("model family", config.family, FAMILIES)
        family = FAMILIES[config.family]
        body = body or family(family.Config.parse(config.body), vocab_size)
        body.output = body.output_bias = None
        self.body: Any = body
        self.longest = body.longest_output(1)
        self.norm = nn.LayerNorm(body.config.width)
        self.set_head(3 * body.config.width)

    @classmethod
    def around(cls, family: str, body: Seq2Seq) -> Self:
        config = LmEncoderConfig.parse({"family": family, "body": body.config.model_dump()})
        return cls(config, body.vocab_size, body)

    def states(self, tokens: Packed) -> Tensor:
        x, lasts = self._read(tokens), (tokens.offsets[1:] - 1).repeat_interleave(tokens.lengths)
        following = (torch.arange(len(x)) + 1).minimum(lasts)
        return torch.cat([x, x[moved(following, x.device)], x[moved(lasts, x.device)]], dim=1)

    def summaries(self, tokens: Packed, segments: Tensor | None) -> Tensor:
        x = self._read(tokens)
        last = x[moved(tokens.offsets[1:] - 1, x.device)]
        return torch.cat([last, pooled(x, tokens, "mean"), pooled(x, tokens, "max")], dim=1)

    def stacked_weights(self) -> dict[Tensor, int]:
        return self.body.stacked_weights()

    def _read(self, tokens: Packed) -> Tensor:
        self.body.dropout = self.dropout
        prediction = self.body.read_on(tokens, self.body.first_state(len(tokens)))[0]
        return ops.active().normalize(prediction.features, self.norm)
