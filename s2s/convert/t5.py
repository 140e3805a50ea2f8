"""T5 (Raffel et al. 2020), T5 v1.1 and Flan-T5."""

import re
from typing import Any, ClassVar

import numpy as np

from s2s.convert.family import ACTIVATIONS, Family, Names

_FEED_FORWARD = (
    ACTIVATIONS
    | {f"gated-{theirs}": ours for theirs, ours in ACTIVATIONS.items()}
    | {"gated-gelu": "gelu_tanh"}
)


class T5(Family):
    architectures = ("T5ForConditionalGeneration", "T5WithLMHeadModel", "T5Model")
    embeddings = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    ignorable = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"
    defaults: ClassVar = {
        "vocab_size": 32128,
        "pad_token_id": 0,
        "decoder_start_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = "T5Tokenizer"

    def shape(self) -> dict[str, Any]:
        config = self.config
        config.require(is_encoder_decoder=True)
        layers = config.size("num_layers", 6)
        activation = config.choice("feed_forward_proj", "relu", _FEED_FORWARD)
        gated = config.get("feed_forward_proj", "").startswith("gated-")
        buckets = config.size("relative_attention_num_buckets", 32)
        distance = config.size("relative_attention_max_distance", 128)
        if buckets < 4:
            raise config.refusal("relative_attention_num_buckets", "it must be 4 or more")
        if distance < 4 or distance <= buckets // 2:
            raise config.refusal(
                "relative_attention_max_distance", "it is too small for the buckets"
            )
        if config.get("dense_act_fn", ""):
            activation = config.choice("dense_act_fn", "", ACTIVATIONS)
        tied = config.get("tie_word_embeddings", True)
        return {
            "encoder_layers": layers,
            "decoder_layers": config.size("num_decoder_layers", layers),
            "width": config.size("d_model", 512),
            "heads": config.size("num_heads", 8),
            "head_size": config.size("d_kv", 64),
            "feed_forward": config.size("d_ff", 2048),
            "activation": activation,
            "gated": config.get("is_gated_act", gated),
            "bias": False,
            "norm": "rms",
            "norm_place": "before",
            "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
            "embedding_norm": False,
            "scale_embedding": False,
            "positions": "relative",
            "relative_buckets": buckets,
            "relative_distance": distance,
            "scale_output": config.get("scale_decoder_outputs", tied),
        }

    def names(self, stack: str) -> Names:
        block = f"{stack}.block.{{n}}.layer"
        own, cross = f"{block}.0.SelfAttention", f"{block}.1.EncDecAttention"
        last = f"{block}.{2 if stack == 'decoder' else 1}"
        inputs = ("wi_0", "wi_1") if self.model["gated"] else ("wi",)
        return {
            "positions": f"{own}.relative_attention_bias",
            "norm": f"{stack}.final_layer_norm",
            "layers.{n}.self_attention.norm": f"{block}.0.layer_norm",
            "layers.{n}.self_attention.input": (f"{own}.q", f"{own}.k", f"{own}.v"),
            "layers.{n}.self_attention.output": f"{own}.o",
            "layers.{n}.cross_attention.norm": f"{block}.1.layer_norm",
            "layers.{n}.cross_attention.input": f"{cross}.q",
            "layers.{n}.source": (f"{cross}.k", f"{cross}.v"),
            "layers.{n}.cross_attention.output": f"{cross}.o",
            "layers.{n}.feed_forward.norm": f"{last}.layer_norm",
            "layers.{n}.feed_forward.input": tuple(f"{last}.DenseReluDense.{w}" for w in inputs),
            "layers.{n}.feed_forward.output": f"{last}.DenseReluDense.wo",
        }

    def adjust(self, name: str, tensor: np.ndarray) -> np.ndarray:
        """Our attention divides by the root of the head size, and T5's does not."""
        return tensor * self.model["head_size"] ** 0.5 if name.endswith(".q.weight") else tensor

    def lengths(self) -> dict[str, int]:
        """Relative positions set no limit, so this is the length that it was trained on."""
        return {"source": self.config.size("n_positions", 512), "surplus": 256}

    def prompts(self) -> dict[tuple[str, str], str]:
        found = {}
        for task, prefix in self._prefixes().items():
            if pair := re.fullmatch(r"translation_([a-z]+)_to_([a-z]+)", task):
                found[pair[1], pair[2]] = prefix
        # With several source languages, a target language would not settle which prompt to use.
        return found if len({source for source, _ in found}) == 1 else {}

    def other_prompts(self) -> list[str]:
        return [text for text in self._prefixes().values() if text not in self.prompts().values()]

    def _prefixes(self) -> dict[str, str]:
        tasks = self.config.get("task_specific_params", dict[str, Any]())
        given = {task: its.get("prefix") for task, its in tasks.items() if isinstance(its, dict)}
        return {
            task: text for task, text in given.items() if isinstance(text, str) and text.strip()
        }
