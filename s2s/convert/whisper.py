"""Whisper (Radford et al. 2023), in any language or in English alone."""

from typing import Any, ClassVar

import numpy as np

from s2s.audio.settings import WHISPER_SECONDS
from s2s.convert.bart import Bart
from s2s.convert.checkpoint import Checkpoint
from s2s.convert.family import Names
from s2s.convert.generation import Generation
from s2s.convert.sources import Document, Source
from s2s.convert.speech import SpeechFamily
from s2s.convert.tokenizer import fitted
from s2s.convert.tokenizer_json import as_files, assemble
from s2s.corpora.languages import normalize
from s2s.errors import S2SError
from s2s.search.options import SearchOptions
from s2s.text.tokenizer import Conventions, Tokenizer

_FRAMES = 1500
_SMALLEST_MULTILINGUAL = 51865
# Our name for each control token, and theirs.
_CONTROLS = {
    "transcription": "transcribe",
    "translation": "translate",
    "previous": "startofprev",
    "no_speech": "nospeech",
    "no_timestamps": "notimestamps",
}


class Whisper(SpeechFamily):
    architectures = ("WhisperForConditionalGeneration", "WhisperModel")
    prefix, head = "model.", "proj_out.weight"
    embeddings = ("decoder.embed_tokens.weight",)
    defaults: ClassVar = {
        "vocab_size": 51865,
        "decoder_start_token_id": 50257,
        "eos_token_id": 50256,
    }
    tokenizer = "GPT2Tokenizer"
    network = "whisper"
    own_settings = ("begin_suppress_tokens", "forced_decoder_ids")

    def shape(self) -> dict[str, Any]:
        config = self.config
        config.require(scale_embedding=False, max_source_positions=_FRAMES)
        return Bart.layers(config, layers=4, width=384, heads=6) | {
            "norm_place": "before",
            "embedding_norm": False,
            "scale_embedding": False,
            "positions": "learned",
            "max_positions": config.size("max_target_positions", 448),
            "source_positions": _FRAMES,
        }

    def stack_shape(self, stack: str) -> dict[str, Any]:
        return self.model | ({"max_positions": _FRAMES} if stack == "encoder" else {})

    def names(self, stack: str) -> Names:
        return Bart.layer_names(stack) | {"norm": f"{stack}.layer_norm"}

    def take(self, checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.endswith("k_proj.bias") and name not in checkpoint:
            return np.zeros(shape, np.float32)
        return super().take(checkpoint, name, shape)

    def outer_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        width, bands = self.model["width"], self.model["bands"]
        return (
            super().outer_weights(checkpoint)
            | self.module(checkpoint, "front.first", "encoder.conv1", width, bands, 3)
            | self.module(checkpoint, "front.second", "encoder.conv2", width, width, 3)
        )

    def features(self, extractor: Document) -> dict[str, Any]:
        bands = self.config.size("num_mel_bins", 80)
        extractor.require(
            feature_size=bands, sampling_rate=16_000, hop_length=160, n_fft=400,
            chunk_length=WHISPER_SECONDS, dither=0,
        )  # fmt: skip
        return {"features": "whisper", "bands": bands}

    def text(self, source: Source, settings: Document) -> tuple[Tokenizer, dict[str, Any]]:
        generation = Generation(source, self)
        search, end = generation.search(), generation.eos_id
        if search.get("max_length", 0) >= self.model["max_positions"] - 1:
            del search["max_length"]
        SearchOptions.parse(search, f"{source.name}: its generation setting ")
        stored, _ = assemble(source, settings, self.tokenizer)
        added = {token["content"]: token["id"] for token in stored["added_tokens"]}
        controls = self._controls(source, generation, added)

        # Only text is left, and it begins with a space, as all did in training.
        stored |= {"added_tokens": [], "post_processor": None}
        stored["pre_tokenizer"]["add_prefix_space"] = True
        given = Conventions(self.vocab_size, generation.bos_id, end, generation.banned, [])
        conventions = fitted(source, given, stored["model"]["vocab"].values(), {end})
        tokenizer = Tokenizer("huggingface", as_files(stored), conventions=conventions)
        return tokenizer, {"search": search, "controls": controls}

    def _controls(
        self, source: Source, generation: Generation, added: dict[str, int]
    ) -> dict[str, Any]:
        """The fields of `Controls`."""
        settings = generation.settings
        settings.require(
            forced_bos_token_id=None, condition_on_prev_tokens=False, logprob_threshold=None,
            compression_ratio_threshold=None, no_speech_threshold=None,
        )  # fmt: skip
        ids = {name.strip("<|>").replace("nocaptions", "nospeech"): n for name, n in added.items()}
        if missing := set(_CONTROLS.values()) - ids.keys():
            raise S2SError(f"{source.name}: its tokenizer has no <|{min(missing)}|>")
        if min(ids.values()) != generation.eos_id or (
            self.vocab_size != ids["notimestamps"] + _FRAMES + 2
        ):
            raise S2SError(
                f"{source.name}: its ids are not text, the end token, the other controls and then "
                f"{_FRAMES + 1} timestamps, as Whisper's are; s2s takes no added tokens"
            )
        many = settings.get("is_multilingual", self.vocab_size >= _SMALLEST_MULTILINGUAL)
        between = range(generation.bos_id + 1, ids["translate"])
        languages = {name: id_ for name, id_ in ids.items() if many and id_ in between}
        return {
            **{ours: ids[theirs] for ours, theirs in _CONTROLS.items()},
            **_asked(settings, ids, languages),
            "languages": languages,
            "never_first": generation.ids("begin_suppress_tokens"),
            "latest_start": settings.get("max_initial_timestamp_index", _FRAMES),
            "timestamps": "always" if settings.get("return_timestamps", False) else "needed",
            "alignment_heads": self._alignment_heads(settings),
            "median_width": self.config.size("median_filter_width", 7) | 1,
        }

    def _alignment_heads(self, settings: Document) -> list[list[int]]:
        """By default, all those of the later layers. A distilled model may list its teacher's."""
        layers, heads = self.model["decoder_layers"], self.model["heads"]
        every = [[layer, head] for layer in range(layers) for head in range(heads)]
        listed = settings.get("alignment_heads", list[Any]())
        return [pair for pair in every if pair in listed] or every[layers // 2 * heads :]


def _asked(settings: Document, ids: dict[str, int], languages: dict[str, int]) -> dict[str, Any]:
    """The language and the task that the model takes by default."""
    tasks = {"transcribe": False, "translate": True}
    names = {id_: name for name, id_ in ids.items()}
    forced = []
    for pair in settings.get("forced_decoder_ids", list[Any]()):
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[1], int | None)):
            raise settings.refusal("forced_decoder_ids", "it must hold pairs of a place and an id")
        forced += [] if pair[1] is None else [names.get(pair[1], "")]
    if set(forced) - {*languages, *tasks, "notimestamps"}:
        raise settings.refusal("forced_decoder_ids", "s2s forces only a language and a task")
    language = settings.get("language", next((name for name in forced if name in languages), ""))
    language = normalize(language.strip("<|>"))
    if language not in ("", *(languages or ["en"])):
        raise settings.refusal("language", "s2s needs the code of one of the model's languages")
    task = "translate" if "translate" in forced else "transcribe"
    return {"language": language, "translate": settings.choice("task", task, tasks)}
