"""What the families that classify or tag text have in common: their labels and their heads."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from s2s.convert.checkpoint import Checkpoint
from s2s.convert.family import Family
from s2s.convert.sources import Document, Source
from s2s.convert.tokenizer import import_encoder_tokenizer
from s2s.schema import TEXT
from s2s.text.tokenizer import Tokenizer

CLASSIFIER, TAGGER = "ForSequenceClassification", "ForTokenClassification"
"""How the names of the architectures with a head end."""


class EncoderFamily(Family):
    pooler: ClassVar[str]
    """Their dense layer between the encoder and a classifier's last layer."""
    classifier: ClassVar[str] = "classifier"
    """That last layer."""

    def __init__(self, config: Document) -> None:
        super().__init__(config)
        named = "".join(config.get("architectures", list[str]())[:1])
        self.task = "tag" if named.endswith(TAGGER) else "classify"
        self.input = TEXT if self.task == "classify" else None
        self.labels = _labels(config) if named.endswith((CLASSIFIER, TAGGER)) else []
        self.model["labels"] = len(self.labels)
        self.marks_second_text = False
        """Whether its tokenizer gives the second text of a pair another token type."""

    def read_task(self, source: Source, settings: Document) -> tuple[Tokenizer, dict[str, Any]]:
        """The tokenizer, and the task's part of `config.json`."""
        tokenizer, self.marks_second_text = import_encoder_tokenizer(source, settings, self)
        return tokenizer, {"labels": self.labels}

    @abstractmethod
    def embedding_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        """What comes before the layers."""

    def outer_weights(self, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        weights, width = self.embedding_weights(checkpoint), self.model["width"]
        if f"{self.pooler}.weight" in checkpoint or (self.labels and self.task == "classify"):
            weights |= self.module(checkpoint, "pooler", self.pooler, width, width)
        else:  # For fine-tuning, which starts it as BERT's own training did.
            drawn = np.random.default_rng(0).standard_normal((width, width), np.float32)
            weights |= {"pooler.weight": 0.02 * drawn, "pooler.bias": np.zeros(width, np.float32)}
        if self.labels:
            theirs = self.classifier if self.task == "classify" else "classifier"
            weights |= self.module(checkpoint, "output", theirs, len(self.labels), width)
        return weights


def _labels(config: Document) -> list[str]:
    config.require(problem_type="single_label_classification")
    names = config.get("id2label", dict[str, Any]())
    count = len(names) or config.size("num_labels", 2)
    if count == 1:
        key = "id2label" if names else "num_labels"
        raise config.refusal(key, "one output is a regression, and s2s chooses among labels")
    labels = [names.get(str(id_)) if names else f"LABEL_{id_}" for id_ in range(count)]
    distinct = list(dict.fromkeys(str(name) for name in labels if name not in (None, "")))
    if len(distinct) < count:
        raise config.refusal("id2label", f"s2s needs a distinct name for each id below {count}")
    return distinct
