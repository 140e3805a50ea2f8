"""BART (Lewis et al. 2020)."""

from typing import Any, ClassVar

import numpy as np

from s2s.convert.checkpoint import Checkpoint
from s2s.convert.encoder import CLASSIFIER, EncoderFamily
from s2s.convert.family import ACTIVATIONS, Family, Names
from s2s.convert.sources import Document

POSITION_OFFSET = 2
"""The first position's row: fairseq kept those before it for padding."""


class Bart(Family):
    architectures: ClassVar[tuple[str, ...]] = ("BartForConditionalGeneration", "BartModel")
    prefix = "model."
    embeddings = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    ignorable = r"(en|de)coder\.version"
    defaults: ClassVar = {
        "vocab_size": 50265,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "decoder_start_token_id": 2,
        "eos_token_id": 2,
    }
    tokenizer = "BartTokenizer"
    positions = "learned"

    def shape(self) -> dict[str, Any]:
        config, learned = self.config, self.positions == "learned"
        config.require(
            normalize_before=False,
            add_final_layer_norm=False,
            normalize_embedding=learned,
            static_position_embeddings=not learned,
        )
        if learned:
            config.require(extra_pos_embeddings=POSITION_OFFSET)
        return self.layers(config, layers=12, width=1024, heads=16) | {
            "norm_place": "after",
            "embedding_norm": learned,
            "scale_embedding": config.get("scale_embedding", False),
            "positions": self.positions,
            "max_positions": config.size("max_position_embeddings", 1024),
        }

    @staticmethod
    def layers(config: Document, layers: int, width: int, heads: int) -> dict[str, Any]:
        """The settings that Whisper spells alike, given their defaults."""
        sizes = {"attention_heads": heads, "ffn_dim": 4 * width}
        for key, default in sizes.items():
            sizes[key] = config.size(f"encoder_{key}", default)
            if config.size(f"decoder_{key}", default) != sizes[key]:
                raise config.refusal(f"decoder_{key}", f"s2s needs it to equal encoder_{key}")
        config.require(is_encoder_decoder=True)
        return {
            "encoder_layers": config.size("encoder_layers", layers),
            "decoder_layers": config.size("decoder_layers", layers),
            "width": config.size("d_model", width),
            "heads": sizes["attention_heads"],
            "feed_forward": sizes["ffn_dim"],
            "activation": config.choice("activation_function", "gelu", ACTIVATIONS),
            "gated": False,
            "bias": True,
            "norm": "layer",
        }

    def names(self, stack: str) -> Names:
        return self.layer_names(stack) | {"embedding_norm": f"{stack}.layernorm_embedding"}

    @staticmethod
    def layer_names(stack: str) -> Names:
        layer = f"{stack}.layers.{{n}}"
        own, cross = f"{layer}.self_attn", f"{layer}.encoder_attn"
        return {
            "positions": f"{stack}.embed_positions",
            "layers.{n}.self_attention.input": (f"{own}.q_proj", f"{own}.k_proj", f"{own}.v_proj"),
            "layers.{n}.self_attention.output": f"{own}.out_proj",
            "layers.{n}.self_attention.norm": f"{own}_layer_norm",
            "layers.{n}.cross_attention.input": f"{cross}.q_proj",
            "layers.{n}.source": (f"{cross}.k_proj", f"{cross}.v_proj"),
            "layers.{n}.cross_attention.output": f"{cross}.out_proj",
            "layers.{n}.cross_attention.norm": f"{cross}_layer_norm",
            "layers.{n}.feed_forward.input": f"{layer}.fc1",
            "layers.{n}.feed_forward.output": f"{layer}.fc2",
            "layers.{n}.feed_forward.norm": f"{layer}.final_layer_norm",
        }

    def adjust(self, name: str, tensor: np.ndarray) -> np.ndarray:
        return tensor[POSITION_OFFSET:] if name.endswith("embed_positions.weight") else tensor


class BartClassifier(EncoderFamily, Bart):
    architectures = (f"Bart{CLASSIFIER}",)
    network = "bart-classifier"
    pooler, classifier = "classification_head.dense", "classification_head.out_proj"

    def shape(self) -> dict[str, Any]:
        start = self.config.get("decoder_start_token_id", self.defaults["decoder_start_token_id"])
        return super().shape() | {"pooling": "tanh", "start_id": start}

    def embedding_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        return {"embedding.weight": self.embedding(checkpoint)}
