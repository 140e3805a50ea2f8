"""The Transformer's settings and presets."""

from typing import Literal, Self

from pydantic import Field, model_validator

from s2s.ops.reference import Activation
from s2s.store.settings import Settings


class TransformerConfig(Settings):
    encoder_layers: int = Field(ge=0)
    """Layers that read the source. With none, the decoder reads it and then continues it."""
    decoder_layers: int = Field(ge=1)
    """Layers that write the target."""
    width: int = Field(ge=2, multiple_of=2)
    """The size of each token's vector."""
    heads: int = Field(ge=1)
    """Attention heads."""
    feed_forward: int = Field(ge=1)
    """The inner size of the feed-forward sublayers."""
    head_size: int | None = Field(None, ge=1)
    """The size of each head, if the heads do not simply divide the width."""
    activation: Activation = "relu"
    """The feed-forward sublayers' function."""
    gated: bool = False
    """Whether the activation gates a second projection (Shazeer 2020)."""
    bias: bool = True
    """Whether the projections have biases."""
    norm: Literal["layer", "rms"] = "layer"
    """An RMS norm subtracts no mean and adds no bias."""
    norm_place: Literal["before", "after"] = "before"
    """Before each sublayer and at the end of the stack, or after each residual sum."""
    norm_epsilon: float = Field(1e-5, gt=0)
    """Added to the variance."""
    embedding_norm: bool = False
    """Whether a norm follows the embeddings."""
    scale_embedding: bool = True
    """Whether embeddings are multiplied by the square root of the width."""
    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    """Vectors added to the embeddings, or a bias of attention by distance (Raffel et al. 2020)."""
    max_positions: int = Field(1024, ge=2)
    """How many positions are learned, if they are."""
    relative_buckets: int = Field(32, ge=4)
    """How many distances relative positions tell apart."""
    relative_distance: int = Field(128, ge=4)
    """Relative positions from this distance on are all alike."""
    tied_output: bool = True
    """Whether the output layer is the embedding."""
    scale_output: bool = False
    """Whether the output layer's input is divided by the square root of the width."""
    output_bias: bool = False
    """Whether the output layer has a bias."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.head_size and self.width % self.heads:
            raise ValueError(f"model.heads={self.heads} must divide model.width={self.width}")
        if self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must be over half of model.relative_buckets")
        return self

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size if self.head_size else self.width


def _preset(encoder: int, decoder: int, width: int, heads: int) -> dict[str, int]:
    depth = {"encoder_layers": encoder, "decoder_layers": decoder}
    return depth | {"width": width, "heads": heads, "feed_forward": 4 * width}


PRESETS = {
    "transformer-tiny": _preset(2, 2, width=128, heads=4),
    "transformer-small": _preset(3, 3, width=256, heads=4),
    "transformer-base": _preset(6, 6, width=512, heads=8),
    "transformer-big": _preset(6, 6, width=1024, heads=16),
    # The encoder runs once for each input, and the decoder once for each hypothesis (Kasai 2021).
    "transformer-student": _preset(4, 1, width=128, heads=4),
}
