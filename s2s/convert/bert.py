"""BERT (Devlin et al. 2019) and its kin, which differ in little but the names of their weights."""

from typing import Any, ClassVar

import numpy as np

from s2s.convert.checkpoint import Checkpoint
from s2s.convert.encoder import CLASSIFIER, TAGGER, EncoderFamily
from s2s.convert.family import ACTIVATIONS, Names

_BUFFERS = r"embeddings\.(position|token_type)_ids"
_PARTS = (
    "self_attention.output",
    "self_attention.norm",
    "feed_forward.input",
    "feed_forward.output",
    "feed_forward.norm",
)


def _architectures(name: str) -> tuple[str, ...]:
    heads = "Model", "ForMaskedLM", "ForPreTraining", CLASSIFIER, TAGGER
    return tuple(name + head for head in heads)


class Bert(EncoderFamily):
    architectures: ClassVar[tuple[str, ...]] = _architectures("Bert")
    prefix = "bert."
    ignorable = rf"{_BUFFERS}|cls\..*"
    defaults: ClassVar[dict[str, int]] = {
        "vocab_size": 30522,
        "num_hidden_layers": 12,
        "hidden_size": 768,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
    }
    tokenizer = "BertTokenizer"
    network = "encoder"
    stacks = ("encoder",)
    pooler = "pooler.dense"

    spellings: ClassVar[dict[str, str]] = {}
    """Its own names for BERT's settings."""
    activation: ClassVar[str] = "gelu"
    pooling: ClassVar[str] = "tanh"
    token_types: ClassVar[bool] = True
    widening: ClassVar[str] = ""
    """The projection from narrower embeddings."""
    layer: ClassVar[str] = "encoder.layer.{n}"
    attention_inputs: ClassVar[tuple[str, ...]] = tuple(
        f"attention.self.{part}" for part in ("query", "key", "value")
    )
    parts: ClassVar[tuple[str, ...]] = (
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    )
    """In the order of `_PARTS`."""

    def size(self, key: str) -> int:
        return self.config.size(self.spellings.get(key, key), self.defaults[key])

    def first_position(self) -> int:
        """Its row of their table."""
        return 0

    def shape(self) -> dict[str, Any]:
        config = self.config
        config.require(
            position_embedding_type="absolute", is_decoder=False, add_cross_attention=False
        )
        activation = self.spellings.get("hidden_act", "hidden_act")
        return {
            "encoder_layers": self.size("num_hidden_layers"),
            "width": self.size("hidden_size"),
            "heads": self.size("num_attention_heads"),
            "feed_forward": self.size("intermediate_size"),
            "activation": config.choice(activation, self.activation, ACTIVATIONS),
            "gated": False,
            "bias": True,
            "norm": "layer",
            "norm_place": "after",
            "norm_epsilon": config.get("layer_norm_eps", 1e-12),
            "embedding_norm": True,
            "scale_embedding": False,
            "positions": "learned",
            "max_positions": self.size("max_position_embeddings") - self.first_position(),
            "pooling": self.pooling,
        }

    def stack_shape(self, stack: str) -> dict[str, Any]:
        layers = 1 if self.model.get("shared_layers") else self.model["encoder_layers"]
        return self.model | {"encoder_layers": layers, "embedding_norm": False, "positions": None}

    def names(self, stack: str) -> Names:
        inputs = tuple(f"{self.layer}.{part}" for part in self.attention_inputs)
        rest = zip(_PARTS, self.parts, strict=True)
        names: Names = {f"layers.{{n}}.{ours}": f"{self.layer}.{theirs}" for ours, theirs in rest}
        return names | {"layers.{n}.self_attention.input": inputs}

    def embedding_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        model = self.model
        width = model.get("embedding_width") or model["width"]

        def table(kind: str, rows: int) -> np.ndarray:
            return self.take(checkpoint, f"embeddings.{kind}_embeddings.weight", (rows, width))

        weights = {"embedding.weight": table("word", self.vocab_size)}
        positions = table("position", self.size("max_position_embeddings"))[self.first_position() :]
        if self.token_types:
            types = table("token_type", self.config.size("type_vocab_size", 2))
            model["segments"] = self.marks_second_text and len(types) > 1
            if model["segments"]:
                weights["segments.weight"] = types[:2]
            else:  # Every token is of the first type.
                positions = positions + types[0]
        weights["encoder.positions.weight"] = positions
        if "embedding_width" in model:
            names = "encoder.widening", self.widening
            weights |= self.module(checkpoint, *names, model["width"], width)
        norms = "encoder.embedding_norm", "embeddings.LayerNorm"
        return weights | self.module(checkpoint, *norms, width)


class Roberta(Bert):
    """Liu et al. 2019. Its classifier has a dense layer of its own, and leaves the pooler out."""

    architectures = _architectures("Roberta")
    prefix = "roberta."
    ignorable = rf"{_BUFFERS}|(lm_head|pooler)\..*"
    defaults: ClassVar = Bert.defaults | {"vocab_size": 50265}
    tokenizer = "RobertaTokenizer"
    pooler, classifier = "classifier.dense", "classifier.out_proj"

    def first_position(self) -> int:
        return self.config.get("pad_token_id", 1) + 1


class XlmRoberta(Roberta):
    """Conneau et al. 2020."""

    architectures = _architectures("XLMRoberta")
    defaults: ClassVar = Bert.defaults
    tokenizer = "XLMRobertaTokenizer"


class DistilBert(Bert):
    """Sanh et al. 2019."""

    architectures = _architectures("DistilBert")
    prefix = "distilbert."
    ignorable = rf"{_BUFFERS}|vocab_.*"
    defaults: ClassVar = Bert.defaults | {"num_hidden_layers": 6}
    pooler, pooling = "pre_classifier", "relu"
    token_types = False
    spellings: ClassVar = {
        "num_hidden_layers": "n_layers",
        "hidden_size": "dim",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
    }
    layer = "transformer.layer.{n}"
    attention_inputs = tuple(f"attention.{part}_lin" for part in "qkv")
    parts = "attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"

    def shape(self) -> dict[str, Any]:
        return super().shape() | {"norm_epsilon": 1e-12}


class Albert(Bert):
    """Lan et al. 2020: one layer, many times."""

    architectures = _architectures("Albert")
    prefix = "albert."
    ignorable = rf"{_BUFFERS}|(predictions|sop_classifier)\..*"
    defaults: ClassVar = Bert.defaults | {
        "vocab_size": 30000,
        "embedding_size": 128,
        "hidden_size": 4096,
        "num_attention_heads": 64,
        "intermediate_size": 16384,
    }
    tokenizer = "AlbertTokenizer"
    pooler, activation = "pooler", "gelu_new"
    widening = "encoder.embedding_hidden_mapping_in"
    layer = "encoder.albert_layer_groups.0.albert_layers.0"
    attention_inputs = "attention.query", "attention.key", "attention.value"
    parts = "attention.dense", "attention.LayerNorm", "ffn", "ffn_output", "full_layer_layer_norm"

    def shape(self) -> dict[str, Any]:
        self.config.require(num_hidden_groups=1, inner_group_num=1)
        own = {"embedding_width": self.size("embedding_size"), "shared_layers": True}
        return super().shape() | own


class Electra(Bert):
    """Clark et al. 2020."""

    architectures = _architectures("Electra")
    prefix = "electra."
    ignorable = rf"{_BUFFERS}|(discriminator|generator)_.*"
    defaults: ClassVar = Bert.defaults | {
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    }
    pooler, classifier, pooling = "classifier.dense", "classifier.out_proj", "gelu"
    widening = "embeddings_project"

    def shape(self) -> dict[str, Any]:
        shape, width = super().shape(), self.size("embedding_size")
        return shape if width == shape["width"] else shape | {"embedding_width": width}
