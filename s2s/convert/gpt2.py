"""GPT-2 (Radford et al. 2019): a decoder alone, and so a language model."""

from typing import Any, ClassVar

import numpy as np

from s2s.convert.family import ACTIVATIONS, Family, Names


class GPT2(Family):
    architectures = ("GPT2LMHeadModel", "GPT2Model")
    prefix = "transformer."
    embeddings = ("wte.weight",)
    ignorable = r"h\.\d+\.attn\.(masked_)?bias"  # The causal mask.
    defaults: ClassVar = {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256}
    tokenizer = "GPT2Tokenizer"

    def shape(self) -> dict[str, Any]:
        config = self.config
        config.require(
            scale_attn_weights=True,
            scale_attn_by_inverse_layer_idx=False,
            add_cross_attention=False,
        )
        width = config.size("n_embd", 768)
        return {
            "encoder_layers": 0,
            "decoder_layers": config.size("n_layer", 12),
            "width": width,
            "heads": config.size("n_head", 12),
            "feed_forward": config.size("n_inner", 4 * width),
            "activation": config.choice("activation_function", "gelu_new", ACTIVATIONS),
            "gated": False,
            "bias": True,
            "norm": "layer",
            "norm_place": "before",
            "norm_epsilon": config.get("layer_norm_epsilon", 1e-5),
            "embedding_norm": False,
            "scale_embedding": False,
            "positions": "learned",
            "max_positions": config.size("n_positions", 1024),
        }

    def names(self, stack: str) -> Names:
        return {
            "positions": "wpe",
            "norm": "ln_f",
            "layers.{n}.self_attention.norm": "h.{n}.ln_1",
            "layers.{n}.self_attention.input": "h.{n}.attn.c_attn",
            "layers.{n}.self_attention.output": "h.{n}.attn.c_proj",
            "layers.{n}.feed_forward.norm": "h.{n}.ln_2",
            "layers.{n}.feed_forward.input": "h.{n}.mlp.c_fc",
            "layers.{n}.feed_forward.output": "h.{n}.mlp.c_proj",
        }

    def adjust(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """Its projections are stored as [inputs, outputs]."""
        return tensor.T if ".c_" in name else tensor
