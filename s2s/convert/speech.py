"""What the families that hear have in common."""

from abc import abstractmethod
from typing import Any

import numpy as np

from s2s.audio.settings import FeatureSettings
from s2s.convert.checkpoint import Checkpoint
from s2s.convert.family import Family
from s2s.convert.sources import Document, Source
from s2s.errors import S2SError
from s2s.text.tokenizer import Tokenizer


class SpeechFamily(Family):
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

    def module(
        self, checkpoint: Checkpoint, ours: str, theirs: str, *shape: int, bias: bool = True
    ) -> dict[str, np.ndarray]:
        """A norm, a projection, or a convolution."""
        weight = self.take(checkpoint, f"{theirs}.weight", shape)
        tensors = {f"{ours}.weight": as_projection(weight) if weight.ndim == 3 else weight}
        if bias:
            tensors[f"{ours}.bias"] = self.take(checkpoint, f"{theirs}.bias", shape[:1])
        return tensors


def as_projection(filters: np.ndarray) -> np.ndarray:
    """[outputs, inputs, taps] as the matrix for a window of frames, earliest first."""
    return np.ascontiguousarray(filters.transpose(0, 2, 1).reshape(len(filters), -1))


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
