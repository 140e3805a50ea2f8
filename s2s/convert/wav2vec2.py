"""wav2vec 2.0 (Baevski et al. 2020) and HuBERT (Hsu et al. 2021), with their CTC layers."""

import json
from typing import Any, ClassVar

import numpy as np

from s2s.convert.checkpoint import Checkpoint
from s2s.convert.family import ACTIVATIONS, Names, as_projection
from s2s.convert.sources import Document, Source
from s2s.convert.speech import SpeechFamily
from s2s.convert.tokenizer import fitted
from s2s.convert.tokenizer_json import token_text
from s2s.errors import S2SError
from s2s.text.imported import Alphabet
from s2s.text.tokenizer import Conventions, Tokenizer

_ROLES = {"pad": "<pad>", "unk": "<unk>", "bos": "<s>", "eos": "</s>", "word_delimiter": "|"}
_POSITIONS = "encoder.pos_conv_embed.conv"


class Wav2Vec2(SpeechFamily):
    architectures: ClassVar[tuple[str, ...]] = ("Wav2Vec2ForCTC",)
    prefix = "wav2vec2."
    ignorable = "masked_spec_embed"
    defaults: ClassVar = {"vocab_size": 32}
    tokenizer = "Wav2Vec2CTCTokenizer"
    network, stacks = "wav2vec2", ("encoder",)

    def __init__(self, config: Document) -> None:
        named = config.get("architectures", list[str]())
        if any(str(name).endswith(("ForPreTraining", "Model")) for name in named):
            raise config.refusal(
                "architectures", "it has no CTC layer and no alphabet; take one fine-tuned for CTC"
            )
        super().__init__(config)

    def shape(self) -> dict[str, Any]:
        config = self.config
        config.require(add_adapter=False, adapter_attn_dim=None, conv_pos_batch_norm=False)
        channels = config.sizes("conv_dim", [512] * 7)
        kernels = config.sizes("conv_kernel", [10, 3, 3, 3, 3, 2, 2])
        strides = config.sizes("conv_stride", [5, 2, 2, 2, 2, 2, 2])
        if not len(channels) == len(kernels) == len(strides):
            raise config.refusal("conv_dim", "it must be as long as conv_kernel and conv_stride")
        norms = {"group": "group", "layer": "layer"}
        return {
            "layers": config.size("num_hidden_layers", 12),
            "width": config.size("hidden_size", 768),
            "heads": config.size("num_attention_heads", 12),
            "feed_forward": config.size("intermediate_size", 3072),
            "activation": config.choice("hidden_act", "gelu", ACTIVATIONS),
            "norm_place": "before" if config.get("do_stable_layer_norm", False) else "after",
            "norm_epsilon": config.get("layer_norm_eps", 1e-5),
            "channels": channels,
            "kernels": kernels,
            "strides": strides,
            "front_activation": config.choice("feat_extract_activation", "gelu", ACTIVATIONS),
            "front_bias": config.get("conv_bias", False),
            "front_norm": config.choice("feat_extract_norm", "group", norms),
            "input_norm": True,
            "position_kernel": config.size("num_conv_pos_embeddings", 128),
            "position_groups": config.size("num_conv_pos_embedding_groups", 16),
        }

    def stack_shape(self, stack: str) -> dict[str, Any]:
        model = self.model
        own = {"encoder_layers": model["layers"], "embedding_norm": model["norm_place"] == "after"}
        return model | own | {"gated": False, "bias": True, "norm": "layer", "positions": None}

    def names(self, stack: str) -> Names:
        layer = "encoder.layers.{n}"
        own, inner = f"{layer}.attention", f"{layer}.feed_forward"
        return {
            "norm": "encoder.layer_norm",
            "embedding_norm": "encoder.layer_norm",
            "layers.{n}.self_attention.input": (f"{own}.q_proj", f"{own}.k_proj", f"{own}.v_proj"),
            "layers.{n}.self_attention.output": f"{own}.out_proj",
            "layers.{n}.self_attention.norm": f"{layer}.layer_norm",
            "layers.{n}.feed_forward.input": f"{inner}.intermediate_dense",
            "layers.{n}.feed_forward.output": f"{inner}.output_dense",
            "layers.{n}.feed_forward.norm": f"{layer}.final_layer_norm",
        }

    def outer_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        model, width, inputs = self.model, self.model["width"], 1
        weights = self.module(checkpoint, "output", "lm_head", self.vocab_size, width)
        for n, (size, taps) in enumerate(zip(model["channels"], model["kernels"], strict=True)):
            theirs = f"feature_extractor.conv_layers.{n}"
            names = f"front.filters.{n}", f"{theirs}.conv"
            weights |= self.module(checkpoint, *names, size, inputs, taps, bias=model["front_bias"])
            if n == 0 or model["front_norm"] == "layer":
                weights |= self.module(checkpoint, f"front.norms.{n}", f"{theirs}.layer_norm", size)
            inputs = size
        if model["input_norm"]:
            weights |= self.module(
                checkpoint, "input_norm", "feature_projection.layer_norm", inputs
            )
        weights |= self.module(checkpoint, "input", "feature_projection.projection", width, inputs)
        return weights | self._positions(checkpoint)

    def features(self, extractor: Document) -> dict[str, Any]:
        extractor.require(feature_size=1, feature_extractor_type="Wav2Vec2FeatureExtractor")
        return {
            "features": "waveform",
            "sample_rate": extractor.size("sampling_rate", 16_000),
            "normalize": "utterance" if extractor.get("do_normalize", True) else "none",
        }

    def text(self, source: Source, settings: Document) -> tuple[Tokenizer, dict[str, Any]]:
        kind = settings.get("tokenizer_class", self.config.get("tokenizer_class", self.tokenizer))
        if kind not in (self.tokenizer, "Wav2Vec2Tokenizer"):
            raise S2SError(f"{source.name}: has a {kind}; s2s imports a {self.tokenizer}")
        settings.require(target_lang=None, replace_word_delimiter_char=" ")
        source.path("vocab.json")
        ids: dict[str, int] = {}
        for document in map(source.document, ("added_tokens.json", "vocab.json")):
            if any(type(id_) is not int or id_ < 0 for id_ in document.values.values()):
                raise S2SError(f"{document.name}: s2s needs one table from letters to ids")
            ids |= document.values
        given = {**source.document("special_tokens_map.json").values, **settings.values}
        named = {role: token_text(given.get(f"{role}_token")) or _ROLES[role] for role in _ROLES}
        # Tokens that were added after the output layer was made can never be output.
        special = {role: ids.pop(named[role], self.vocab_size) for role in ("bos", "eos")}
        special = {role: id_ for role, id_ in special.items() if id_ < self.vocab_size}
        for role in ("pad", "unk"):
            if named[role] not in ids:
                raise S2SError(f"{source.name}/vocab.json: has no {named[role]}")
        blank, unknown = ids[named["pad"]], ids[named["unk"]]
        case = str.lower if settings.get("do_lower_case", False) else str
        letters = {
            id_: " " if letter == named["word_delimiter"] else case(letter)
            for letter, id_ in ids.items()
            if id_ not in (blank, unknown)
        }
        start, end = special.get("bos", blank), special.get("eos", blank)
        silent = {start, end, blank, unknown}
        conventions = Conventions(
            self.vocab_size, start, end, [], [], unknown_id=unknown, blank_id=blank
        )
        conventions = fitted(source, conventions, [*letters, *silent], silent)
        stored = json.dumps({"letters": sorted(letters.items()), "unknown": unknown}).encode()
        return Tokenizer("alphabet", {Alphabet.FILES[0]: stored}, conventions=conventions), {}

    def _positions(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        """Each tap is stored as a length and a direction (Salimans and Kingma 2016)."""
        width, taps = self.model["width"], self.model["position_kernel"]
        if width % (groups := self.model["position_groups"]):
            raise self.config.refusal("num_conv_pos_embedding_groups", "it must divide the width")
        names = [f"{_POSITIONS}.weight_{part}" for part in "gv"]
        if names[0] not in checkpoint:
            names = [f"{_POSITIONS}.parametrizations.weight.original{n}" for n in (0, 1)]
        lengths = self.take(checkpoint, names[0], (1, 1, taps))
        directions = self.take(checkpoint, names[1], (width, width // groups, taps)).astype(
            np.float64
        )
        weight = directions * lengths / np.sqrt(np.square(directions).sum((0, 1)))
        tensors = {
            "weight": as_projection(weight.astype(np.float32)),
            "bias": self.take(checkpoint, f"{_POSITIONS}.bias", (width,)),
        }
        return {
            f"positions.groups.{n}.{kind}": part
            for kind, tensor in tensors.items()
            for n, part in enumerate(np.split(tensor, groups))
        }


class Hubert(Wav2Vec2):
    architectures = ("HubertForCTC",)
    prefix = "hubert."

    def shape(self) -> dict[str, Any]:
        return super().shape() | {"input_norm": self.config.get("feat_proj_layer_norm", True)}
