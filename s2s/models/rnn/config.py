"""The attention RNN's settings and presets."""

from typing import Any, Literal

from pydantic import Field

from s2s.store.settings import Settings


class RnnConfig(Settings):
    cell: Literal["gru", "lstm"]
    """The recurrent unit of every layer."""
    encoder_layers: int = Field(ge=1)
    """The first reads the source both ways. Any others read it forwards, and are residual."""
    decoder_layers: int = Field(ge=1)
    """The first attends to the source. Any others are given its context, and are residual."""
    width: int = Field(ge=1)
    """The size of the embeddings, of each cell's state and of the context."""
    attention_width: int = Field(ge=1)
    """The hidden size of the network that scores each source token."""
    query: Literal["previous", "current"]
    """Which state attends: that from before the last token was read, or that from after."""


def _preset(cell: str, layers: int, width: int, query: str) -> dict[str, Any]:
    depth = {"encoder_layers": layers, "decoder_layers": layers}
    return depth | {"cell": cell, "width": width, "attention_width": width // 2, "query": query}


PRESETS = {
    "rnnsearch": _preset("gru", 1, width=256, query="previous"),
    "gnmt": _preset("lstm", 4, width=512, query="current"),
}
