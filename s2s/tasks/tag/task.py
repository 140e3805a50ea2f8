"""Tagging. A word's scores are read at its first piece, and a CRF joins those of a text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from s2s.ops import Packed
from s2s.ops.packed import moved
from s2s.schema import TAGS, TEXT, WORD_SIZES, schema_of
from s2s.search.crf import path_log_probs
from s2s.store.artifact import Artifact
from s2s.tasks.encoding import EncoderTask
from s2s.tasks.tag.decoder import Tagger, TagOptions
from s2s.tasks.tag.words import Splitting, allowed_moves, every_tag, splitting_of
from s2s.text.entities import PLAIN, entities, scheme_of, tags_of
from s2s.training.config import TrainConfig
from s2s.training.task import Census, Sizes

_IDS = "text_ids"
_SAMPLED_ROWS = 2000


class Window(NamedTuple):
    ids: list[int]
    places: np.ndarray
    """Those of the first pieces of the words that are read in this window."""


@dataclass
class Tagging(EncoderTask):
    splitting: Splitting = field(default="words", kw_only=True)

    name = "tag"
    schema = schema_of("tag")
    Options = TagOptions
    columns: ClassVar[tuple[str, ...]] = (_IDS, WORD_SIZES, TAGS)
    stored = ("splitting",)
    usual_head: ClassVar = {"crf": True}

    @staticmethod
    def default_preset(train_rows: int) -> str:
        return "bilstm"

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        seen: set[str] = set()
        for chunk in train[TAGS].chunks:
            seen.update(" ".join(chunk.to_pylist()).split())
        scheme = scheme_of(seen)
        types = {it.type for tag in seen for it in entities([tag], scheme == PLAIN)}
        labels = sorted(seen) if scheme == PLAIN else every_tag(types, scheme)
        self.set_labels(labels)
        spaced = np.linspace(0, len(train) - 1, min(len(train), _SAMPLED_ROWS)).astype(np.int64)
        self.splitting = splitting_of(" ".join(train[TEXT].take(spaced).to_pylist()).split())

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        """A token is a word."""
        pieces = rows[_IDS].value_lengths().to_numpy() + 2
        return Sizes(rows[WORD_SIZES].value_lengths().to_numpy(), pieces, pieces)

    def batch_in_words(self, tokens: int) -> str:
        return f"{tokens:,} words"

    def usual_batch(self, train: Census, imported: bool) -> int:
        # 1,024 for a hundred thousand words.
        words = 2 ** min(max(round(10 + 0.4 * math.log2(train.tokens / 1e5)), 7), 13)
        return min(words, 512) if imported else words

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        self.network.dropout = dropout
        pairs = zip(rows[_IDS].to_pylist(), rows[WORD_SIZES].to_pylist(), strict=True)
        scores = self.word_scores([window for pair in pairs for window in self.windows(*pair)])
        tags = Packed.of(list(map(self._tag_ids, rows[TAGS].to_pylist()))).to(self.device)
        plain = -path_log_probs(scores, self.transitions(), tags).sum()
        even = -scores.log_softmax(1).mean(1).sum() if smoothing else 0.0
        return (1 - smoothing) * plain + smoothing * even, plain.detach()

    def new_decoder(self, options: TagOptions) -> Tagger:
        return Tagger(self, options)

    def windows(self, ids: list[int], word_sizes: Sequence[int]) -> list[Window]:
        """They overlap, so that a word has an eighth of a window or more on each side of it."""
        (start, end), room = self.around_input(), self.room()
        firsts = np.cumsum([0, *word_sizes[:-1]])
        if len(ids) <= room:
            return [Window([*start, *ids, *end], firsts + len(start))]
        margin, found = room // 8, []
        for own in range(0, len(ids), step := room - 2 * margin):
            first = min(max(own - margin, 0), len(ids) - room)
            places = firsts[slice(*firsts.searchsorted([own, own + step]))] - first + len(start)
            if len(places):
                found.append(Window([*start, *ids[first : first + room], *end], places))
        return found

    def word_scores(self, windows: Sequence[Window]) -> Tensor:
        """[words, tags]."""
        tokens = Packed.of([window.ids for window in windows])
        starts = tokens.offsets.tolist()
        places = np.concatenate([it.places + at for it, at in zip(windows, starts, strict=False)])
        states = self.network.states(tokens.to(self.device))
        return self.logits(states.index_select(0, moved(torch.from_numpy(places), self.device)))

    def transitions(self) -> Tensor:
        """With a CRF, only well-formed tags are possible. Without, each word is tagged alone."""
        if (learnt := self.network.transitions) is None:
            return torch.zeros(self._barred.shape, device=self.device)
        return learnt[:, 0].masked_fill(moved(self._barred, self.device), -math.inf)

    @cached_property
    def scheme(self) -> str:
        return scheme_of(self.labels)

    @cached_property
    def _barred(self) -> Tensor:
        return torch.from_numpy(~allowed_moves(self.labels, self.scheme))

    def _tag_ids(self, text: str) -> list[int]:
        """Well-formed, in the model's scheme. A type that training never saw gets the first tag."""
        tags = text.split()
        if self.scheme != PLAIN:
            tags = tags_of(entities(tags), len(tags), self.scheme)
        return [self.label_ids.get(tag, 0) for tag in tags]
