"""What the families that hear have in common."""

from abc import abstractmethod
from typing import Any

from s2s.audio.settings import FeatureSettings
from s2s.convert.family import Family
from s2s.convert.sources import Document, Source
from s2s.errors import S2SError
from s2s.text.tokenizer import Tokenizer


class SpeechFamily(Family):
    task = "asr"

    def read_task(self, source: Source, settings: Document) -> tuple[Tokenizer, dict[str, Any]]:
        """The tokenizer, and the task's part of `config.json`. This adds features to `model`."""
        extractor = _extractor(source)
        extractor.require(auto_map=None, padding_value=0)
        settings.require(auto_map=None)
        features = self.features(extractor)
        FeatureSettings.parse(features, f"{extractor.name}: ")
        self.model |= features
        return self.text(source, settings)

    @abstractmethod
    def features(self, extractor: Document) -> dict[str, Any]:
        """The fields of `FeatureSettings`."""

    @abstractmethod
    def text(self, source: Source, settings: Document) -> tuple[Tokenizer, dict[str, Any]]:
        """As `read_task`. `settings` is the model's tokenizer_config.json."""


def _extractor(source: Source) -> Document:
    """transformers 5 keeps a processor's parts in one file, and prefers that to their own."""
    whole = source.document("processor_config.json")
    for key in ("feature_extractor", "audio_processor"):
        if values := whole.get(key, dict[str, Any]()):
            return Document(whole.name, values)
    if not source.find("preprocessor_config.json"):
        raise S2SError(
            f"{source.name}: has no preprocessor_config.json, which says how it hears; "
            "`save_pretrained` its processor into the folder"
        )
    return source.document("preprocessor_config.json")
