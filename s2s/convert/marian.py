"""Marian (Junczys-Dowmunt et al. 2018), as OPUS-MT has it: BART's layers, with sinusoids."""

from typing import Any, ClassVar

import numpy as np

from s2s.convert.bart import Bart
from s2s.convert.checkpoint import Checkpoint
from s2s.errors import S2SError

SENTENCE_TOKENS = 128
"""These models learnt from sentences, and leave some out of a longer text."""


class Marian(Bart):
    architectures = ("MarianMTModel", "MarianModel")
    defaults: ClassVar = {
        "vocab_size": 58101,
        "pad_token_id": 58100,
        "decoder_start_token_id": 58100,
        "eos_token_id": 0,
    }
    tokenizer = "MarianTokenizer"
    splits = True
    positions = "sinusoidal"

    def shape(self) -> dict[str, Any]:
        self.config.require(
            share_encoder_decoder_embeddings=True, decoder_vocab_size=self.vocab_size
        )
        return super().shape()

    def lengths(self) -> dict[str, int]:
        return {"source": min(SENTENCE_TOKENS, self.model["max_positions"] // 2), "surplus": 20}

    def weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        """Some checkpoints store the sinusoids, which we compute."""
        width = self.model["width"]
        for name in ("encoder.embed_positions.weight", "decoder.embed_positions.weight"):
            if name in checkpoint:
                stored = checkpoint.take(name)
                angles = np.outer(range(len(stored)), 1e4 ** (-np.arange(0, width, 2) / width))
                ours = np.hstack([np.sin(angles), np.cos(angles)])
                if stored.shape != ours.shape or not np.allclose(stored, ours, atol=0.01):
                    raise S2SError(f"{checkpoint.name}: {name} is not Marian's table of sinusoids")
        return super().weights(checkpoint)
