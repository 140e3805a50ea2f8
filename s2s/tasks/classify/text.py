"""Classification of texts and pairs of texts. A long one's logits are the mean of its windows'."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from pydantic import PositiveInt
from torch import Tensor

from s2s.errors import S2SError
from s2s.ops import Packed
from s2s.ops.packed import moved
from s2s.schema import LABEL, TEXT, TEXT_PAIR, schema_of
from s2s.store.artifact import Artifact
from s2s.store.settings import Settings
from s2s.tasks.classify.labelling import PROBABILITIES, PROBABILITIES_TYPE, label_loss, ranked
from s2s.tasks.decoding import Rows
from s2s.tasks.encoding import EncoderTask, LabelDecoder
from s2s.training.config import TrainConfig
from s2s.training.task import Census, Output, Sizes

log = logging.getLogger(__name__)

_SCHEMA = schema_of("classify", TEXT)


class ClassifyOptions(Settings):
    for_scoring: ClassVar[tuple[str, ...]] = ()

    n_best: PositiveInt = 5
    """How many labels have their probabilities given."""
    confidence: bool = False
    """Print them, as JSON."""
    pairs: bool | None = None
    """Whether a line is two texts with a tab between. By default, as in training."""

    def more_columns(self) -> dict[str, pa.DataType]:
        return {PROBABILITIES: PROBABILITIES_TYPE}


class Window(NamedTuple):
    ids: list[int]
    first: int
    """How many of them come before a pair's second text."""
    row: int
    share: float
    """Of the row's tokens."""


@dataclass
class TextClassification(EncoderTask):
    pairs: bool | None = field(default=None, kw_only=True)
    """Whether it was trained on pairs, where that is known."""
    numbered: bool = field(default=True, kw_only=True)
    """Whether data may name its labels by their rows, as it may for an imported model."""

    name = "classify"
    schema = _SCHEMA
    Options = ClassifyOptions
    columns: ClassVar[tuple[str, ...]] = (*_SCHEMA.token_columns, LABEL)
    stored = ("pairs", "numbered")
    usual_head: ClassVar = {"crf": False}
    _said_numbers = False

    @staticmethod
    def default_preset(train_rows: int) -> str:
        return "cnn"

    def adapt_to(self, dataset: Artifact, train: pa.Table, config: TrainConfig) -> None:
        if self.network.config.crf:
            raise S2SError("model.crf is for tag; leave it out")
        labels = sorted(train[LABEL].unique().to_pylist())
        if len(labels) < 2:
            raise S2SError(f"{dataset}: every training text is {labels[0]!r}; add another class")
        self.labels, self.numbered = self.names_among(labels), False
        self.set_labels(labels)
        self.pairs = any(len(chunk.flatten()) for chunk in train[self.columns[1]].chunks)

    def names_among(self, references: Iterable[str]) -> list[str]:
        """Its labels as data with these references has them, which may be as numbers."""
        given, numbers = set(references) - {""}, list(map(str, range(len(self.labels))))
        if not (self.numbered and given and given <= set(numbers) - set(self.labels)):
            return self.labels
        if not self._said_numbers:
            meanings = ", ".join(map(" = ".join, zip(numbers[:8], self.labels, strict=False)))
            log.warning("the data's labels are taken as the model's numbers: %s", meanings)
            self._said_numbers = True
        return numbers

    def sizes(self, rows: pa.RecordBatch) -> Sizes:
        """A token is a row."""
        first, second = (rows[name].value_lengths().to_numpy() for name in _SCHEMA.token_columns)
        lengths = first + second + 2
        return Sizes(np.ones_like(lengths), lengths, lengths)

    def batch_in_words(self, tokens: int) -> str:
        return f"{tokens:,} texts"

    def usual_batch(self, train: Census, imported: bool) -> int:
        if imported:
            return 16 if train.rows < 5000 else 32
        # 64 for four thousand rows, and 256 for sixty thousand.
        return 2 ** min(max(round(6 + 0.5 * math.log2(train.rows / 4000)), 4), 9)

    def loss(self, rows: pa.RecordBatch, smoothing: float, dropout: float) -> tuple[Tensor, Tensor]:
        self.network.dropout = dropout
        windows = self.windows(*(rows[name].to_pylist() for name in _SCHEMA.token_columns))
        ids = self.label_ids
        labels = torch.tensor([ids.get(label, len(ids)) for label in rows[LABEL].to_pylist()])
        logits = averaged(self.window_logits(windows), windows, len(rows))
        return label_loss(logits, moved(labels, self.device), smoothing)

    def new_decoder(self, options: ClassifyOptions) -> "Classifier":
        return Classifier(self, options)

    def windows(self, firsts: Sequence[list[int]], seconds: Sequence[list[int]]) -> list[Window]:
        """Of a pair, a short text goes whole into each window of the other."""
        (start, end), room = self.around_input(), self.room()
        between, found = self.tokenizer.conventions.pair_separator, []
        for row, (first, second) in enumerate(zip(firsts, seconds, strict=True)):
            middle = between if second else []
            parts = _sharing(first, second, room - len(middle))
            total = sum(len(a) + len(b) + 1 for a, b in parts)
            for a, b in parts:
                ids, share = [*start, *a, *middle, *b, *end], (len(a) + len(b) + 1) / total
                before = len(start) + len(a) + len(middle) if second else len(ids)
                found.append(Window(ids, before, row, share))
        return found

    def window_logits(self, windows: Sequence[Window]) -> Tensor:
        tokens, segments = Packed.of([window.ids for window in windows]), None
        if any(window.first < len(window.ids) for window in windows):
            firsts = torch.tensor([it.first for it in windows]).repeat_interleave(tokens.lengths)
            segments = moved((tokens.positions() >= firsts).long(), self.device)
        return self.logits(self.network.summaries(tokens.to(self.device), segments))


class Classifier(LabelDecoder):
    task: TextClassification

    def decode(
        self, rows: Rows, numbers: Sequence[int], force_prefixes: Sequence[str]
    ) -> Iterator[Output]:
        task, (firsts, seconds) = self.task, self._texts(rows, numbers)
        filled = [row for row, text in enumerate(firsts) if (text + seconds[row]).strip()]
        texts = [[side[row] for row in filled] for side in (firsts, seconds)]
        ids = list(map(task.tokenizer.encode, texts))
        self.note_losses(list(chain(*texts)), list(chain(*ids)))
        found = {}
        if windows := task.windows(*ids):
            self.windowed += len({window.row for window in windows if window.share < 1})
            sizes = [len(window.ids) for window in windows]
            logits = task.in_batches(sizes, lambda part: task.window_logits(windows[part]))
            names = task.names_among(rows.get(LABEL, ()))
            best = ranked(averaged(logits, windows, len(filled)), names, self.options.n_best)
            found = dict(zip(filled, best, strict=True))
        for row in range(len(firsts)):
            label, score, more = found.get(row) or ("", 0.0, {PROBABILITIES: []})
            yield Output(label, score, log_prob=score, more=more)

    def _texts(self, rows: Rows, numbers: Sequence[int]) -> tuple[list[str], list[str]]:
        task, texts, asked = self.task, rows[TEXT], self.options.pairs
        # An imported model does not say, but only inference has this label.
        pairs = task.pairs if asked is None else asked
        wanted = any("entail" in it.lower() for it in task.labels) if pairs is None else pairs
        if TEXT_PAIR in rows:
            has = any(rows[TEXT_PAIR])
            if has != wanted and (pairs is not None or wanted):
                kinds = ("single texts", "pairs")
                raise S2SError(
                    f"the data has {kinds[has]}, and the model takes {kinds[wanted]}; "
                    f"to decode it anyway, give {'--pairs' if has else '--no-pairs'}"
                )
            return texts, rows[TEXT_PAIR]
        if not wanted:
            return texts, [""] * len(texts)
        for number, text in zip(numbers, texts, strict=True):
            if text.strip() and text.count("\t") != 1:
                raise S2SError(
                    f"line {number + 1}: this model takes two texts with one tab between them; "
                    "for single texts, give --no-pairs"
                )
        parts = [text.partition("\t") for text in texts]
        return [part[0] for part in parts], [part[2] for part in parts]


def averaged(logits: Tensor, windows: Sequence[Window], rows: int) -> Tensor:
    """[rows, labels] from [windows, labels]."""
    if len(windows) == rows:
        return logits
    owners = moved(torch.tensor([window.row for window in windows]), logits.device)
    shares = moved(torch.tensor([[window.share] for window in windows]), logits.device)
    return logits.new_zeros(rows, logits.shape[1]).index_add(0, owners, logits * shares)


def _sharing(first: list[int], second: list[int], room: int) -> list[tuple[list[int], list[int]]]:
    if len(first) + len(second) <= room:
        return [(first, second)]
    firsts = _evenly(first, max(room - len(second), room // 2))
    seconds = _evenly(second, max(room - len(first), room // 2))
    count = max(len(firsts), len(seconds))
    return [
        (firsts[n * len(firsts) // count], seconds[n * len(seconds) // count]) for n in range(count)
    ]


def _evenly(ids: list[int], room: int) -> list[list[int]]:
    count = max(math.ceil(len(ids) / room), 1)
    return [ids[a:b] for a, b in pairwise(n * len(ids) // count for n in range(count + 1))]
